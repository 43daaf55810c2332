import { useEffect, useState } from "react";

const TICK_MS = 250;

/** The time, kept current for as long as `ticking`. */
export function useNow(ticking: boolean): number {
  const [, setTick] = useState(0);
  useEffect(() => {
    if (!ticking) return;
    const timer = setInterval(() => setTick((tick) => tick + 1), TICK_MS);
    return () => clearInterval(timer);
  }, [ticking]);
  return Date.now();
}
