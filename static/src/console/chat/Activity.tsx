import { LoaderCircle } from "lucide-react";
import type { Protocol } from "runwire";
import * as z from "zod/mini";
import { lenient } from "../forms/fields";

const Progress = z.object({
  message: lenient(z.string()),
  status: lenient(z.string()),
  value: lenient(z.union([z.string(), z.number()])),
  current: lenient(z.number()),
  total: lenient(z.number()),
});

/** A progress report is the graph's own object. These are the keys that have words in them. */
export function progressWords({ progress }: Protocol.Snapshot): string | undefined {
  const { message, status, value } = Progress.parse(progress ?? {});
  return message ?? status ?? value?.toString();
}

/** What an unfinished run is doing, whenever its text isn't showing that already. */
export function Activity({ run, retrying }: { run: Protocol.Snapshot; retrying: boolean }) {
  const words = retrying ? "Retrying…" : doing(run);
  if (!words) return null;
  const { current, total } = Progress.parse(run.progress ?? {});
  return (
    <p className="activity">
      <LoaderCircle className="spin" /> {words}
      {current !== undefined && total !== undefined && (
        <progress aria-label="Progress" value={current} max={total} />
      )}
    </p>
  );
}

function doing(run: Protocol.Snapshot): string | undefined {
  if (run.status === "waiting") return undefined;
  if (run.status === "queued") return "Queued…";
  if (run.status === "cancelling") return "Stopping…";
  const open = run.messages.filter(({ streaming }) => streaming);
  if (open.some(({ reasoning, text }) => reasoning && !text)) return "Thinking…";
  const evident = open.length > 0 || run.tools.some(({ status }) => status === "running");
  return progressWords(run) ?? (evident ? undefined : "Working…");
}
