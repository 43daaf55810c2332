// A plot's intervals begin at round times of the reader's own clock. A day is therefore 23 or 25
// hours long when that clock changes.

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;
const MOST_INTERVALS = 36;

interface Step {
  /** About how long it is. */
  ms: number;
  /** The nth round time, counted from one at or before `from`. */
  nth(from: Date, n: number): number;
}

function elapsed(ms: number): Step {
  return { ms, nth: (from, n) => new Date(from).setHours(0, 0, 0, 0) + n * ms };
}

function clockHours(hours: number): Step {
  return { ms: hours * HOUR_MS, nth: (from, n) => new Date(from).setHours(n * hours, 0, 0, 0) };
}

function months(count: number): Step {
  return { ms: count * 30 * DAY_MS, nth: (from, n) => +new Date(from.getFullYear(), n * count) };
}

const STEPS = [
  ...[2 * MINUTE_MS, 15 * MINUTE_MS, HOUR_MS].map(elapsed),
  ...[6, 24, 7 * 24].map(clockHours),
  months(1),
];

/** When each interval begins. The first begins at `since`, and the last is the one of `now`. */
export function intervalsOf(since: number, now: number): number[] {
  const step = STEPS.find(({ ms }) => now - since <= MOST_INTERVALS * ms) ?? months(12);
  const beginnings = [since];
  for (let n = 0, time = since; time <= now; time = step.nth(new Date(since), ++n)) {
    if (time > since) beginnings.push(time);
  }
  return beginnings;
}

/** Names times with as much of the date, or of the clock, as a plot of this length needs. */
export function formatFor(length: number): Intl.DateTimeFormat {
  const clock = { hour: "numeric", minute: "2-digit" } as const;
  const date = { month: "short", day: "numeric" } as const;
  if (length < 12 * HOUR_MS) return new Intl.DateTimeFormat(undefined, clock);
  if (length <= 9 * DAY_MS) return new Intl.DateTimeFormat(undefined, { ...date, ...clock });
  return new Intl.DateTimeFormat(undefined, length < 300 * DAY_MS ? date : { dateStyle: "medium" });
}
