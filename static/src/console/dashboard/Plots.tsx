import "./plots.css";

import { memo, type PointerEvent, useMemo, useState } from "react";
import type { Protocol } from "runwire";
import { duration } from "../run/duration";
import { formatFor } from "./intervals";
import type { Stats } from "./stats";

type Totals = Protocol.RunTotals;

interface Measure {
  title: string;
  /** The parts of a bar, from the bottom up, by their classes. */
  parts(totals: Totals): Record<string, number>;
  /** The figure in large type, and the words beside it. */
  words(totals: Totals): [string, string];
  amount(value: number): string;
  /** What its two shades stand for. */
  legend?: { main: string; pale: string };
}

const whole = new Intl.NumberFormat().format;
const compact = new Intl.NumberFormat(undefined, { notation: "compact" }).format;
const percent = new Intl.NumberFormat(undefined, {
  style: "percent",
  maximumSignificantDigits: 3,
}).format;
const ended = ({ completed, failed, cancelled }: Totals) => completed + failed + cancelled;

const MEASURES: Measure[] = [
  {
    title: "Runs ended",
    parts: ({ completed, cancelled, failed }) => ({ main: completed, cancelled, failed }),
    words: (totals) => [whole(ended(totals)), `${whole(totals.completed)} completed`],
    amount: compact,
  },
  {
    title: "Failures",
    parts: ({ failed }) => ({ failed }),
    words: (totals) => [
      whole(totals.failed),
      totals.failed ? `${percent(totals.failed / ended(totals))} of runs` : "",
    ],
    amount: compact,
  },
  {
    title: "Time to first token",
    parts: ({ first_token_ms: { p50, p95 } = { p50: 0, p95: 0 } }) => ({
      main: p50,
      pale: p95 - p50,
    }),
    words: ({ first_token_ms: ms }) =>
      ms ? [duration(ms.p50), `median, p95 ${duration(ms.p95)}`] : ["None", ""],
    amount: duration,
    legend: { main: "p50", pale: "p95" },
  },
  {
    title: "Tokens",
    parts: (totals) => ({ main: totals.output_tokens, pale: totals.input_tokens }),
    words: ({ input_tokens, output_tokens }) => [
      compact(input_tokens + output_tokens),
      `${compact(input_tokens)} in, ${compact(output_tokens)} out`,
    ],
    amount: compact,
    legend: { main: "out", pale: "in" },
  },
];

export const Plots = memo(function Plots({ stats }: { stats: Stats | undefined }) {
  return (
    <section className="plots" aria-label="Plots">
      {MEASURES.map((measure) => (
        <figure key={measure.title} className="card plot">
          <figcaption>
            <span>{measure.title}</span>
            {Object.entries(measure.legend ?? {}).map(([shade, name]) => (
              <small key={shade} aria-hidden="true">
                <span className={`dot ${shade}`} /> {name}
              </small>
            ))}
          </figcaption>
          {stats && <Plot measure={measure} stats={stats} />}
        </figure>
      ))}
    </section>
  );
});

/** An unseen slider lies over the bars, so that keys, a finger and a screen reader can read each. */
function Plot({ measure, stats }: { measure: Measure; stats: Stats }) {
  const { beginnings, intervals, total } = stats;
  const last = intervals.length - 1;
  // By its time, so that the chosen interval stays chosen as the period moves on.
  const [chosenAt, setChosenAt] = useState<number>();
  const chosen = beginnings.findLastIndex((time) => time <= (chosenAt ?? -Infinity));
  const slider = chosen < 0 ? last : chosen;
  const choose = (index: number) => setChosenAt(beginnings[Math.max(0, Math.min(index, last))]);

  function point({ clientX, currentTarget }: PointerEvent) {
    const { left, width } = currentTarget.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * intervals.length));
  }

  const format = useMemo(() => formatFor(Date.now() - (beginnings[0] ?? 0)), [beginnings]);
  const [from = 0, to] = beginnings.slice(slider);
  const during = to ? format.formatRange(from, to - 1) : `Since ${format.format(from)}`;
  const [figure, aside] = measure.words(intervals[chosen] ?? total);
  const spoken = measure.words(intervals[slider] ?? total).filter(Boolean);
  const bars = intervals.map((totals) => stacked(measure.parts(totals)));
  const highest = Math.max(...bars.map((parts) => parts.at(-1)?.top ?? 0));

  return (
    <>
      <p className="plot-figure">
        <strong>{figure}</strong> <small>{aside}</small>
      </p>
      <div className="plot-bars">
        <svg viewBox={`0 0 ${bars.length} 1`} preserveAspectRatio="none" aria-hidden="true">
          {chosen >= 0 && <rect className="chosen" x={chosen} width={1} height={1} />}
          {bars.flatMap((parts, index) =>
            parts.map(({ name, top, size }) => (
              <rect
                key={`${beginnings[index]} ${name}`}
                className={name}
                opacity={chosen < 0 || chosen === index ? 1 : 0.45}
                x={index + 0.12}
                width={0.76}
                y={1 - top / highest}
                height={size / highest}
              />
            )),
          )}
        </svg>
        <input
          type="range"
          aria-label={`${measure.title}, by time`}
          aria-valuetext={`${during}: ${spoken.join(", ")}`}
          max={last}
          value={slider}
          onChange={({ target }) => choose(target.valueAsNumber)}
          onFocus={() => choose(slider)}
          onBlur={() => setChosenAt(undefined)}
          onPointerMove={point}
          onPointerLeave={({ pointerType }) => pointerType === "mouse" && setChosenAt(undefined)}
        />
      </div>
      <small className="plot-axis" aria-hidden="true">
        <span>{chosen < 0 ? format.format(beginnings[0]) : during}</span>
        {chosen < 0 && highest > 0 && <span>peak {measure.amount(highest)}</span>}
      </small>
    </>
  );
}

function stacked(parts: Record<string, number>) {
  let top = 0;
  return Object.entries(parts).flatMap(([name, size]) => {
    top += size;
    return size > 0 ? { name, size, top } : [];
  });
}
