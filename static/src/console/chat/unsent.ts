// Each new turn is kept, with its run's id, from the moment that it is sent until the server has it.
// So it outlives a reload or signing in again, and the server takes it once however often it comes.
// It is given to the client only while there is a connection, and until then can be taken back.

import { useLayoutEffect } from "react";
import { newId, type Protocol, Refusal } from "runwire";
import { useClient, useConnection } from "runwire/react";
import { useKept } from "../kept";
import { navigate, routeOf } from "../route";

type Start = Protocol.Start & { thread_id: string; run_id: string };

export interface Unsent {
  start: Start;
  /** Whether it begins its thread. */
  opens?: boolean;
  /** Whether the server may have it. */
  left?: boolean;
  refusal?: Protocol.Nack;
}

const NONE: Unsent[] = [];
/** The threads that have a turn on its way. The next one waits, so that they arrive in order. */
const sending = new Set<string>();

export function useUnsent() {
  const [all, set] = useKept("unsent", NONE);
  const same = (a: Unsent, b: Unsent) => a.start.run_id === b.start.run_id;
  return {
    all,
    add: (start: Omit<Start, "run_id">, more?: Pick<Unsent, "opens">) =>
      set((now) => [...now, { start: { ...start, run_id: newId() }, ...more }]),
    change: (unsent: Unsent, changes: Partial<Unsent>) =>
      set((now) => now.map((each) => (same(each, unsent) ? { ...each, ...changes } : each))),
    remove: (unsent: Unsent) =>
      set((now) =>
        now.filter((each) => !same(each, unsent)).map((each) => inPlaceOf(unsent, each)),
      ),
  };
}

/** A turn that was to follow one which is taken back follows what that one would have. */
function inPlaceOf(removed: Unsent, each: Unsent): Unsent {
  const { run_id, after_run_id } = removed.start;
  if (removed.left || each.start.after_run_id !== run_id) return each;
  return { ...each, start: { ...each.start, after_run_id } };
}

/** Sends the turns that `takes` picks, whenever there is a connection. */
export function useDelivery(
  takes: (start: Start) => boolean,
  send: (start: Start) => Promise<unknown>,
): void {
  const client = useClient();
  const { identity } = useConnection();
  const { all, change, remove } = useUnsent();

  async function deliver(unsent: Unsent) {
    const { thread_id } = unsent.start;
    sending.add(thread_id);
    change(unsent, { left: true });
    try {
      await send(unsent.start);
      remove({ ...unsent, left: true });
      if (unsent.opens && routeOf(location.hash).view === "new")
        navigate({ view: "chat", thread: thread_id });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const { code, message, retryable } = error;
      // Then it is the connection that was refused. The turn waits for its sender to sign in.
      if (code === "unauthenticated") return;
      change(unsent, { left: false, refusal: { code, message, retryable } });
    } finally {
      sending.delete(thread_id);
    }
  }

  // A plain effect may run after the server has replied, and send the turns as they were before.
  useLayoutEffect(() => {
    // What is drawn may be a beat behind the client, whose cookie may now be another user's.
    const now = client.connection.get();
    if (now.status !== "open" || now.identity !== identity) return;
    for (const unsent of all) {
      const isDue = !unsent.refusal && !sending.has(unsent.start.thread_id);
      if (isDue && takes(unsent.start)) void deliver(unsent);
    }
  });
}
