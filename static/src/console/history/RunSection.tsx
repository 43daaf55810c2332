import { CircleAlert, CornerDownRight, GitBranch } from "lucide-react";
import { useRun } from "runwire/react";
import { pathOf } from "../chat/steps";
import { dateAndTime, shortId } from "../format";
import { Badge, StatusBadge } from "../parts/Badge";
import { href } from "../route";
import { CheckpointView } from "./CheckpointView";
import { EventLog } from "./EventLog";
import type { Origin, Section } from "./lineage";
import type { Place } from "./place";

interface Props {
  place: Place;
  section: Section;
  /** The ids of the current branch's checkpoints. */
  branch: Set<string>;
  /** Whether the chat has the run among the turns that it has read. */
  isShown: boolean;
}

export function RunSection({ place, section, branch, isShown }: Props) {
  const { runId, run, at, checkpoints, origin } = section;
  const isCurrent = isShown || branch.has(checkpoints[0]?.checkpoint_id ?? "");
  return (
    <div className="history-run">
      <div className="section-bar">
        <h2>
          {runId ? (
            <a href={href({ view: "run", run: runId })}>
              Run <code>{shortId(runId)}</code>
            </a>
          ) : (
            "Outside any run"
          )}
        </h2>
        {run && <StatusBadge status={run.status} />}
        {isCurrent && <Badge tone="busy">Current branch</Badge>}
        {!isCurrent && runId && checkpoints.length > 0 && (
          <a href={href({ ...place.route, run: runId })}>Switch to this branch</a>
        )}
        <time className="muted" dateTime={at}>
          {dateAndTime.format(new Date(at))}
        </time>
      </div>
      {run?.status === "failed" && <FailureLine runId={run.run_id} />}
      <ol className="timeline">
        {checkpoints.map((checkpoint) => (
          <CheckpointView
            key={checkpoint.checkpoint_id}
            place={place}
            checkpoint={checkpoint}
            status={run?.status}
            isCurrent={branch.has(checkpoint.checkpoint_id)}
          />
        ))}
      </ol>
      {origin && <OriginLine place={place} origin={origin} />}
      {runId && <EventLog runId={runId} />}
    </div>
  );
}

function FailureLine({ runId }: { runId: string }) {
  const error = useRun(runId).snapshot?.error;
  return (
    <p className="history-failure">
      <CircleAlert />
      <span>
        <strong>{error?.node ? `Failed in ${pathOf(error.node, error.ns)}` : "Failed"}</strong>{" "}
        {error?.message}
      </span>
    </p>
  );
}

function OriginLine({ place: { route }, origin }: { place: Place; origin: Origin }) {
  const link = (checkpoint: string, words: string) => (
    <a href={href({ ...route, checkpoint })}>{words}</a>
  );
  function words() {
    if (origin.kind === "start") return "Split off at the start of the thread";
    if (origin.kind === "unread") return <>From {link(origin.parentId, "an earlier checkpoint")}</>;
    const { checkpoint_id, step, run_id } = origin.parent;
    return (
      <>
        {origin.kind === "split" ? "Split off from " : "Goes on from "}
        {link(checkpoint_id, `step ${step}${run_id ? ` of run ${shortId(run_id)}` : ""}`)}
      </>
    );
  }
  return (
    <p className="origin">
      {origin.kind === "continued" ? <CornerDownRight /> : <GitBranch />}
      <span>{words()}</span>
    </p>
  );
}
