import { type CSSProperties, memo, type ReactNode } from "react";
import type { Protocol } from "runwire";
import { reportOf } from "../chat/steps";
import { stageOf } from "../chat/ToolCard";
import { duration } from "./duration";
import { MARKS, type NodeStatus } from "./marks";
import { batchesOf, isRunning, isTool, type Row } from "./timeline";

interface Props {
  rows: Row[];
  /** The time that lies at the axis's left end, for this leg. */
  origin: number;
  now: number;
  depth?: number;
}

/** Rows as nested lists. Those that ran at the same time are bracketed. */
export function Steps({ rows, origin, now, depth = 0 }: Props) {
  const entry = (row: Row, depth: number) => (
    <li key={row.seq}>
      <Step
        item={row.item}
        seq={row.seq}
        status={row.status}
        depth={depth}
        from={row.start && row.start - origin}
        took={row.start && (row.end ?? now) - row.start}
      />
      {row.inner.length > 0 && <Steps {...{ origin, now }} rows={row.inner} depth={depth + 1} />}
    </li>
  );
  const batches = batchesOf(rows).flatMap((batch) =>
    batch.length === 1 ? (
      batch.map((row) => entry(row, depth))
    ) : (
      <li key={batch[0]?.seq} className="parallel" style={{ "--depth": depth } as CSSProperties}>
        <small>{batch.length} in parallel</small>
        <ol>{batch.map((row) => entry(row, depth + 1))}</ol>
      </li>
    ),
  );
  return <ol>{batches}</ol>;
}

interface StepProps extends Pick<Row, "item" | "seq" | "status"> {
  depth: number;
  /** Both in milliseconds. */
  from?: number;
  took?: number;
}

/** Its bar is scaled by the style sheet, so a finished step is not drawn again as the axis grows. */
const Step = memo(function Step({ item, seq, status, depth, from, took }: StepProps) {
  const mark = isTool(item)
    ? stageOf({ ...item, status: status as Protocol.Tool["status"] })
    : MARKS[status as NodeStatus];
  const style = { "--depth": depth, "--from": from, "--took": took } as CSSProperties;
  const name = isTool(item) ? item.name : item.node;
  const words = isTool(item) ? item.summary : item.progress && reportOf(item.progress).words;
  return (
    <div id={stepId(seq)} className={`step tone-${mark.tone}`} style={style} tabIndex={-1}>
      <span className="step-name">
        <mark.icon className={isRunning({ status }) ? "spin" : undefined} />
        <span>
          {isTool(item) && <small>Tool </small>}
          {breakable(name)}{" "}
          <span className={status === "done" ? "visually-hidden" : "step-status"}>
            {mark.label}
          </span>
          {words && words !== name && <small className="step-summary"> {words}</small>}
        </span>
      </span>
      {from !== undefined && took !== undefined && (
        <>
          <span className="step-track" title={`Began at ${duration(from)}`}>
            <span className={isTool(item) ? "step-bar thin" : "step-bar"} />
          </span>
          <span className="step-took">{duration(took)}</span>
        </>
      )}
    </div>
  );
});

/** A middleware's node is named `Class.hook`, and should break there if anywhere. */
function breakable(name: string): ReactNode {
  const at = name.indexOf(".") + 1;
  return (
    <>
      {name.slice(0, at)}
      {at > 0 && <wbr />}
      {name.slice(at)}
    </>
  );
}

export function stepId(seq: number): string {
  return `step-${seq}`;
}
