import "./run.css";

import { useCallback, useMemo } from "react";
import type { Protocol } from "runwire";
import { useClient, useRun, useWatch } from "runwire/react";
import { shortId } from "../format";
import { Refused } from "../parts/Refused";
import { href } from "../route";
import { Page } from "../shell/Page";
import { useQuery } from "../use-query";
import { GraphView } from "./GraphView";
import { Overview } from "./Overview";
import { TimelineView } from "./TimelineView";
import { legsOf } from "./timeline";

export function RunPage({ runId }: { runId: string }) {
  const { snapshot, refusal } = useRun(runId);
  if (refusal && (!snapshot || refusal.code === "not_found")) return <Missing refusal={refusal} />;
  return snapshot ? <Found run={snapshot} /> : <Page title="Run">{null}</Page>;
}

function Missing({ refusal }: { refusal?: Protocol.Nack }) {
  const isAbsent = !refusal || refusal.code === "not_found" || refusal.code === "invalid";
  return (
    <Page title="Run">
      <div className="empty">
        {isAbsent ? (
          <p>There is no such run. It was deleted, it is someone else’s, or the link is wrong.</p>
        ) : (
          <Refused refusal={refusal} />
        )}
        <a href={href({ view: "dashboard" })}>See all runs</a>
      </div>
    </Page>
  );
}

function Found({ run }: { run: Protocol.Snapshot }) {
  const client = useClient();
  const { run_id, thread_id, nodes, tools, approvals } = run;
  const legs = useMemo(() => legsOf({ nodes, tools, approvals }), [nodes, tools, approvals]);
  // Any change in the thread may be this run's retry, or its deletion.
  const threadsRuns = useWatch({ thread_id }).runs;
  const listing = useQuery(
    useCallback(
      () => client.command("list_runs", { thread_id, find: run_id }),
      [client, thread_id, run_id],
    ),
    threadsRuns,
  );
  if (listing.data?.items.length === 0) return <Missing />;

  const bar = (
    <nav className="tabs" aria-label="This run in its thread">
      <a href={href({ view: "chat", thread: thread_id, run: run_id })}>Chat</a>
      <a href={href({ view: "history", thread: thread_id, run: run_id })}>History</a>
    </nav>
  );
  return (
    <Page title={`Run ${shortId(run_id)}`} bar={bar}>
      <div className="scroller">
        {(listing.data || listing.refusal) && (
          <div className="run-page">
            <Overview
              run={run}
              summary={listing.data?.items.find((each) => each.run_id === run_id)}
              threadsRuns={threadsRuns}
            />
            <div className="run-views">
              <TimelineView run={run} legs={legs} />
              <GraphView runId={run_id} legs={legs} />
            </div>
          </div>
        )}
      </div>
    </Page>
  );
}
