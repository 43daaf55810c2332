import { useSyncExternalStore } from "react";

const TICK_MS = 10_000;
const UNITS = [
  ["day", 86_400],
  ["hour", 3_600],
  ["minute", 60],
] as const;

const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

/** "5m ago" or "in 2h", kept current, with the exact time as its title. */
export function Time({ at }: { at: string }) {
  const words = useSyncExternalStore(everyTick, () => fromNow(at));
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {words}
    </time>
  );
}

function fromNow(at: string): string {
  const seconds = (Date.parse(at) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit && size) return relative.format(Math.round(seconds / size), unit);
  return seconds > 5 ? "in under a minute" : "just now";
}

function everyTick(listener: () => void): () => void {
  const timer = setInterval(listener, TICK_MS);
  return () => clearInterval(timer);
}
