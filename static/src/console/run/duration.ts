const UNITS = [
  [86_400, "d"],
  [3_600, "h"],
  [60, "min"],
  [1, "s"],
] as const;

/** "12 ms", "1.25 s", "42.5 s", "3 min 5 s" or "2 d 4 h". */
export function duration(milliseconds: number): string {
  const whole = Math.max(0, Math.round(milliseconds));
  if (whole < 1000) return whole === 0 ? "<1 ms" : `${whole} ms`;
  if (whole < 59_950) return `${Number((whole / 1000).toPrecision(3))} s`;
  let seconds = Math.round(whole / 1000);
  const parts = UNITS.filter(([size]) => size <= seconds)
    .slice(0, 2)
    .map(([size, unit]) => {
      const amount = Math.floor(seconds / size);
      seconds %= size;
      return amount > 0 ? `${amount} ${unit}` : "";
    });
  return parts.join(" ").trim();
}
