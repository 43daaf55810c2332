import { type CSSProperties, Fragment, useCallback, useMemo } from "react";
import { hasEnded, type Protocol } from "runwire";
import { useClient } from "runwire/react";
import { count } from "../format";
import { readItems, useQuery } from "../use-query";
import { duration } from "./duration";
import { Steps, stepId } from "./Steps";
import { flattened, isRunning, type Leg, type Row } from "./timeline";
import { useNow } from "./use-now";
import { Wait } from "./Wait";

/** From so many rows on, there are buttons that lead to the telling ones. */
const MANY_ROWS = 25;

export function TimelineView({ run, legs }: { run: Protocol.Snapshot; legs: Leg[] }) {
  const rows = useMemo(() => flattened(legs.flatMap(({ rows }) => rows)), [legs]);
  const askedAt = useAskedAt(run);
  const working = rows.some((row) => row.start && isRunning(row));
  const last = legs.at(-1);
  // This device's clock may be behind the server's.
  const now = Math.max(useNow(working), last?.end ?? 0);
  const worked = last ? last.offset + (working && last.start ? now : last.end) - last.start : 0;
  const axis = hasEnded(run.status) ? worked : roundedUp(worked);
  const untimed = run.nodes.filter(({ stages }) => !stages).length;

  return (
    <section className="card run-timeline" aria-labelledby="run-timeline">
      <header>
        <h2 id="run-timeline">Timeline</h2>
        <small>
          {count(run.nodes.length, "step")}
          {worked > 0 && `, ${duration(worked)} of work`}
        </small>
      </header>
      {rows.length >= MANY_ROWS && <Jumps rows={rows} />}
      <div className="legs" style={{ "--axis": Math.max(axis, 1) } as CSSProperties}>
        {untimed > 0 && (
          <p className="run-note">
            Times were not recorded for {count(untimed, "step")}, so only the order is known, and
            not which ran in parallel. The run was imported, or began on an earlier release.
          </p>
        )}
        {legs.length === 0 && (
          <p className="run-note">
            {hasEnded(run.status) ? "This run has no recorded step." : "No step has begun yet."}
          </p>
        )}
        {axis > 0 && (
          <div className="step axis" aria-hidden="true">
            <span className="step-track">
              <small>0</small>
              <small>{duration(axis)}</small>
            </span>
          </div>
        )}
        {legs.map((leg) => (
          <Fragment key={(leg.rows[0] ?? leg.approvals[0])?.seq}>
            {leg.rows.length > 0 && (
              <Steps rows={leg.rows} origin={leg.start - leg.offset} now={now} />
            )}
            {leg.approvals.map((each) => (
              <Wait key={each.seq} approval={each} askedAt={askedAt.get(each.approval_id)} />
            ))}
          </Fragment>
        ))}
      </div>
    </section>
  );
}

/** The axis of a live run doubles when it must, so that its bars keep still in between. */
function roundedUp(milliseconds: number): number {
  return milliseconds && 1000 * 2 ** Math.ceil(Math.log2(Math.max(1, milliseconds / 1000)));
}

/** When each approval was opened, which its record has and its card does not. */
function useAskedAt({ run_id, approvals }: Protocol.Snapshot): Map<string, string> {
  const client = useClient();
  const wanted = approvals.length;
  const { data } = useQuery(
    useCallback(async () => {
      const read = (cursor?: string) => client.command("list_approvals", { run_id, cursor });
      return wanted > 0 ? (await readItems(wanted, read)).items : [];
    }, [client, run_id, wanted]),
  );
  return new Map(data?.map((each) => [each.approval_id, each.created_at]));
}

function Jumps({ rows }: { rows: Row[] }) {
  const took = ({ start = 0, end = start }: Row) => end - start;
  // A step is as slow as what runs inside it, and fails with it.
  const innermost = rows.filter(({ inner }) => inner.length === 0);
  const targets = {
    Failed: rows.findLast(({ status }) => status === "failed"),
    Slowest: innermost.filter(took).sort((a, b) => took(b) - took(a))[0],
    Latest: rows.at(-1),
  };
  return (
    <nav className="buttons jumps" aria-label="Go to a step">
      <small>Go to</small>
      {Object.entries(targets).map(([label, row]) => (
        <button
          key={label}
          type="button"
          data-harmless
          disabled={!row}
          onClick={() => row && show(row)}
        >
          {label}
        </button>
      ))}
    </nav>
  );
}

function show({ seq }: Row): void {
  const step = document.getElementById(stepId(seq));
  step?.focus({ preventScroll: true });
  step?.scrollIntoView({ block: "center" });
}
