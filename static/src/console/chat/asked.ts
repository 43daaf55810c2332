import type { Protocol, Turn } from "runwire";
import { isRecord } from "../format";

/** A run's log doesn't hold its input, so the console notes it in the run's metadata. */
export function notes(input: unknown): Record<string, unknown> {
  // As a number, a large integer would come back rounded.
  const exact = (_: string, value: unknown) => (typeof value === "bigint" ? `${value}` : value);
  return JSON.parse(JSON.stringify({ input }, exact));
}

/** The input, with a replay's `edits`. None, if the person may not see what was changed. */
export function inputOf(run: Protocol.Snapshot, edits?: Turn["edits"]): Turn["edits"] {
  const input = run.metadata?.input;
  if (edits && Object.keys(edits).length === 0) return undefined;
  return isRecord(input) ? { ...input, ...edits } : edits;
}

/** The message that began the run. One that an answer's `update` added later is not it. */
export function openingOf(run: Protocol.Snapshot): Protocol.MessageItem | undefined {
  return run.messages.find(({ seq, role }) => seq === 1 && role === "user");
}

/** What the run was asked, as one line. */
export function askedIn(run: Protocol.Snapshot): string | undefined {
  const texts = Object.values(inputOf(run) ?? {}).filter((value) => typeof value === "string");
  return openingOf(run)?.text ?? texts[0];
}
