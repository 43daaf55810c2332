import { LoaderCircle } from "lucide-react";
import type { Protocol } from "runwire";
import { reportOf, type Step } from "./steps";

export function progressWords({ progress }: Protocol.Snapshot): string | undefined {
  return reportOf(progress).words;
}

interface Props {
  run: Protocol.Snapshot;
  steps: Step[];
  retrying: boolean;
}

/** What an unfinished run is doing, whenever its text and its steps aren't showing that already. */
export function Activity({ run, steps, retrying }: Props) {
  const words = retrying ? "Retrying…" : doing(run, steps);
  if (!words) return null;
  return (
    <p className="activity">
      <LoaderCircle className="spin" /> {words}
    </p>
  );
}

function doing(run: Protocol.Snapshot, steps: Step[]): string | undefined {
  if (run.status === "waiting") return undefined;
  if (run.status === "queued") return "Queued…";
  if (run.status === "cancelling") return "Stopping…";
  const open = run.messages.filter(({ streaming }) => streaming);
  if (open.some(({ reasoning, text }) => reasoning && !text)) return "Thinking…";
  const evident =
    open.length > 0 ||
    run.tools.some(({ status }) => status === "running") ||
    steps.some(({ status }) => status === "started");
  // A graph that a node streams by itself reports in no step's name.
  const unattributed = !run.nodes.some(({ progress }) => progress) && progressWords(run);
  return unattributed || (evident ? undefined : "Working…");
}
