import { readdirSync, readFileSync } from "node:fs";
import { fold, type Protocol, type RunAction, type RunState, reduce } from "runwire";
import { describe, expect, test } from "vitest";

interface Vector {
  events: Protocol.LoggedEvent[];
  snapshot: Protocol.Snapshot;
}

const VECTORS = new URL("../../protocol/vectors/", import.meta.url);
const IDLE: RunState = { phase: "idle" };

/** Frozen throughout, so that a fold that changed its arguments would throw. */
function frozen<T>(json: string): T {
  return JSON.parse(json, (_, value) => Object.freeze(value));
}

function vector(name: string): Vector {
  return frozen(readFileSync(new URL(name, VECTORS), "utf8"));
}

describe.each(readdirSync(VECTORS).filter((name) => name.endsWith(".json")))("%s", (name) => {
  const { events, snapshot } = vector(name);

  test("folds to its snapshot", () => {
    expect(events.reduce(reduce, IDLE).snapshot).toStrictEqual(snapshot);
  });

  test("folds to the same from a snapshot of any beginning, with every event sent again", () => {
    for (let cut = 1; cut <= events.length; cut++) {
      const partial = events.slice(0, cut).reduce(fold, undefined);
      const stored = frozen<Protocol.Snapshot>(JSON.stringify(partial));
      expect(events.reduce(fold, stored)).toStrictEqual(snapshot);
    }
  });

  test("is not moved by its events coming again, backward", () => {
    const state = events.reduce(reduce, IDLE);
    expect(events.toReversed().reduce(reduce, state)).toBe(state);
  });
});

describe("phases", () => {
  const at = "2026-01-01T00:00:00Z";
  const logged = (seq: number, event: string, data: object) =>
    ({ event, run_id: "r", seq, data: { at, ...data } }) as RunAction;
  const created = logged(1, "created", { thread_id: "t", graph: "g" });
  const status = (seq: number, status: string) => logged(seq, "status", { status });

  function phases(...actions: RunAction[]): string[] {
    return actions.map((_, index) => actions.slice(0, index + 1).reduce(reduce, IDLE).phase);
  }

  test("a turn with an approval goes from submitting to completed", () => {
    expect(
      phases(
        { event: "submitting" },
        created,
        status(2, "running"),
        status(3, "waiting"),
        status(4, "queued"),
        logged(5, "done", {}),
      ),
    ).toEqual(["submitting", "running", "running", "waiting_for_approval", "running", "completed"]);
  });

  test("a retry is retrying until it runs", () => {
    expect(
      phases({ event: "retrying" }, created, status(2, "running"), logged(3, "error", {})),
    ).toEqual(["retrying", "retrying", "running", "failed"]);
  });

  test("a run is cancelled only when the server says so, and then for good", () => {
    expect(
      phases(
        created,
        status(2, "cancelling"),
        logged(3, "cancelled", {}),
        { event: "submitting" },
        status(4, "running"),
      ),
    ).toEqual(["running", "running", "cancelled", "cancelled", "cancelled"]);
  });

  test("a refused start has failed", () => {
    const data: Protocol.Nack = { code: "thread_busy", message: "Busy.", retryable: false };
    expect(reduce({ phase: "submitting" }, { event: "nack", data })).toEqual({
      phase: "failed",
      refusal: data,
    });
  });

  test("a snapshot replaces what was there, even with a lower seq", () => {
    const early = reduce(IDLE, created).snapshot as Protocol.Snapshot;
    const late = [created, status(9, "waiting")].reduce(reduce, IDLE);
    expect(reduce(late, { event: "snapshot", data: early })).toEqual({
      phase: "running",
      snapshot: early,
    });
  });
});
