import { useSyncExternalStore } from "react";

const TICK_MS = 250;

/** Ticks fall on the same moments for everyone, so that two clocks on a page agree. */
function lastTick(): number {
  return Math.floor(Date.now() / TICK_MS) * TICK_MS;
}

function everyTick(listener: () => void): () => void {
  const timer = setInterval(listener, TICK_MS / 5);
  return () => clearInterval(timer);
}

const never = () => () => {};

/** The time, kept current for as long as `ticking`. */
export function useNow(ticking: boolean): number {
  return useSyncExternalStore(ticking ? everyTick : never, lastTick);
}
