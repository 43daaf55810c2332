const FIRST_MS = 250;
const LONGEST_MS = 10_000;

/** Milliseconds to wait after so many failures, jittered so that clients don't return as a herd. */
export function backoff(failures: number): number {
  const ceiling = Math.min(LONGEST_MS, FIRST_MS * 2 ** failures);
  return (ceiling * (1 + Math.random())) / 2;
}
