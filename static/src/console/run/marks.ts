import { Ban, Check, Hand, LoaderCircle, type LucideIcon, X } from "lucide-react";
import type { Protocol } from "runwire";
import type { Tone } from "../parts/Badge";

export type NodeStatus = Protocol.Node["status"];

export interface Mark {
  label: string;
  tone: Tone;
  icon: LucideIcon;
}

/** Each has a shape of its own, for those who can't tell the colours apart. */
export const MARKS: Record<NodeStatus, Mark> = {
  started: { label: "Running", tone: "busy", icon: LoaderCircle },
  waiting: { label: "Paused", tone: "waiting", icon: Hand },
  failed: { label: "Failed", tone: "bad", icon: X },
  cancelled: { label: "Cut off", tone: "neutral", icon: Ban },
  done: { label: "Done", tone: "good", icon: Check },
};
