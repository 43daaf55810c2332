import { CircleAlert, CircleCheck, CircleStop, RotateCw } from "lucide-react";
import type { Protocol } from "runwire";
import { isRecord } from "../format";
import { Details } from "../parts/Details";
import { href } from "../route";
import { openingOf } from "./asked";
import { pathOf } from "./steps";

export const CANCELLATIONS: Record<Protocol.Cancelled["reason"], string> = {
  requested: "Stopped",
  superseded: "Replaced by a later turn",
  approval_expired: "Stopped, because the approval expired",
};

interface Props {
  run: Protocol.Snapshot;
  /** The run that has continued this one, after a failure. */
  retriedAs: string | undefined;
  disabled: boolean;
  onRetry?(): void;
}

/** A failure that no node raised, such as a time limit, cuts steps off or comes between two. */
function stepOf(run: Protocol.Snapshot): string {
  const { error, nodes } = run;
  const within = error?.node ? pathOf(error.node, error.ns) : cutOffIn(run);
  const last = nodes.at(-1);
  if (within) return `in ${within}`;
  return last ? `after ${pathOf(last.node, last.ns)}` : "before its first step";
}

function cutOffIn({ nodes }: Protocol.Snapshot): string {
  const cutOff = nodes.filter(({ status }) => status === "cancelled");
  return [...new Set(cutOff.map(({ node, ns }) => pathOf(node, ns)))].join(", ");
}

/** How a run ended: its failure, its cancellation, or its output. */
export function Ending({ run, retriedAs, disabled, onRetry }: Props) {
  const { error, cancelled, output } = run;
  const cutOff = cutOffIn(run);
  if (cancelled) {
    return (
      <p className="activity">
        <CircleStop /> {CANCELLATIONS[cancelled.reason]}
        {cutOff && <small>Cut off: {cutOff}</small>}
      </p>
    );
  }
  if (error && retriedAs) {
    return (
      <p className="activity">
        <RotateCw />
        <span>
          Failed {stepOf(run)}, and was{" "}
          <a href={href({ view: "chat", thread: run.thread_id, run: retriedAs })}>retried</a>.
        </span>
      </p>
    );
  }
  if (error) {
    return (
      <article className="failure" aria-label="Failure">
        <CircleAlert />
        <div>
          <p>{error.message}</p>
          <small>
            Failed {stepOf(run)}. {error.node && cutOff && `Cut off: ${cutOff}. `}
            If you report this, quote{" "}
            <a href={href({ view: "run", run: run.run_id })}>
              <code>{error.trace_id}</code>
            </a>
            .
          </small>
        </div>
        {onRetry && (
          <button type="button" disabled={disabled} onClick={onRetry}>
            <RotateCw /> Retry
          </button>
        )}
      </article>
    );
  }
  if (output == null || (isRecord(output) && Object.keys(output).length === 0)) return null;
  // In a conversation the answer is the result, and the rest of the state is for the curious.
  if (openingOf(run)) {
    return (
      <details className="reasoning">
        <summary>Output</summary>
        <Details value={output} />
      </details>
    );
  }
  return (
    <article className="card output" aria-label="Output">
      <header>
        <CircleCheck />
        <h2>Output</h2>
      </header>
      <div>
        <Details value={output} prose />
      </div>
    </article>
  );
}
