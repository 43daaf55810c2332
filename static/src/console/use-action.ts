import { useEffect, useRef, useState } from "react";
import { type Client, hasEnded, type Protocol, Refusal } from "runwire";
import { useClient } from "runwire/react";
import { routeOf } from "./route";

/**
 * Runs one command at a time for a control, and keeps its refusal for the control to show. The
 * refusal goes when its cause does, or when `about`, which names what the control acts on, changes.
 */
export function useAction(about?: unknown) {
  const client = useClient();
  const [busy, setBusy] = useState(false);
  const [refused, setRefused] = useState<{ refusal: Refusal; about: unknown }>();
  // A second click can come before React has drawn the disabled button.
  const running = useRef(false);

  useEffect(
    () => refused && whenPast(client, refused.refusal, () => setRefused(undefined)),
    [client, refused],
  );

  /** Resolves to whether the server took the command. */
  async function run(command: () => Promise<unknown>): Promise<boolean> {
    if (running.current) return false;
    running.current = true;
    setBusy(true);
    setRefused(undefined);
    try {
      await command();
      return true;
    } catch (refusal) {
      if (!(refusal instanceof Refusal)) throw refusal;
      setRefused({ refusal, about });
      return false;
    } finally {
      running.current = false;
      setBusy(false);
    }
  }

  return { busy, refusal: refused?.about === about ? refused?.refusal : undefined, run };
}

/** Calls `past` once a refusal's cause has gone, if it can go. Returns how to stop looking. */
function whenPast(client: Client, { code }: Refusal, past: () => void): (() => void) | undefined {
  if (code === "unavailable") {
    const then = client.connection.get();
    return client.connection.subscribe((now) => now !== then && now.status === "open" && past());
  }
  if (code !== "thread_busy") return undefined;
  const route = routeOf(location.hash);
  const thread_id = "thread" in route ? route.thread : undefined;
  return client
    .watch({ thread_id })
    .subscribe(({ runs }) => runs && !runs.some(isInTheWay) && past());
}

/** A run that is delayed, or waits for an answer, keeps no branch from starting. */
function isInTheWay({ status, due_at }: Protocol.RunSummary): boolean {
  return !hasEnded(status) && status !== "waiting" && !due_at;
}
