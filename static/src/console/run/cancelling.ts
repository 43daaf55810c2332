// What a run's row and its page both ask before they cancel it.

import type { Protocol } from "runwire";
import { titlesOf } from "../approvals/question";

interface Run extends Partial<Pick<Protocol.RunSummary, "owner" | "due_at">> {
  /** The open ones. */
  approvals: Protocol.Interrupt[];
}

/** `asksFirst` unless the run is the person's own, is under way and has no open approval. */
export function cancelling({ owner, due_at, approvals }: Run, identity: string | undefined) {
  const isOwn = owner === identity;
  return {
    asksFirst: !isOwn || approvals.length > 0 || Boolean(due_at),
    title: isOwn || !owner ? "Cancel this run?" : `Cancel ${owner}’s run?`,
    effect: withdrawal(approvals) || "It can’t be resumed.",
  };
}

/** Empty if there are none. */
export function withdrawal(open: Protocol.Interrupt[]): string {
  if (open.length === 0) return "";
  return `This withdraws the ${open.length > 1 ? "approvals" : "approval"} ${titlesOf(open)}.`;
}
