import "./history.css";

import { useCallback, useState } from "react";
import type { Protocol, RunStatus } from "runwire";
import { useClient, useWatch } from "runwire/react";
import { count, shortId } from "../format";
import { StatusBadge } from "../parts/Badge";
import { Refused } from "../parts/Refused";
import { readItems, useQuery } from "../use-query";
import { CheckpointView } from "./CheckpointView";
import { EventLog } from "./EventLog";

const PAGE = 50;

export function History({ threadId, owner }: { threadId: string; owner: string | undefined }) {
  const client = useClient();
  const [pages, setPages] = useState(1);
  const { runs } = useWatch({ thread_id: threadId });
  const read = useCallback(
    () =>
      readItems(pages * PAGE, async (before) => {
        const { checkpoints, cursor } = await client.command("get_history", {
          thread_id: threadId,
          limit: PAGE,
          before,
        });
        return { items: checkpoints, cursor };
      }),
    [client, threadId, pages],
  );
  const { data, refusal } = useQuery(read, runs);
  // A run has several checkpoints, so as many runs cover those that are shown.
  const listing = useQuery(
    useCallback(
      () =>
        readItems(pages * PAGE, (cursor) =>
          client.command("list_runs", { thread_id: threadId, limit: PAGE, cursor }),
        ),
      [client, threadId, pages],
    ),
    runs,
  );
  const statuses = new Map(listing.data?.items.map((run) => [run.run_id, run.status]));

  return (
    <div className="scroller">
      <div className="column history">
        <Refused refusal={refusal} />
        {data?.items.length === 0 && (
          <p className="placeholder">This thread has no checkpoints yet.</p>
        )}
        {byRun(data?.items ?? [], statuses).map(({ runId, status, checkpoints }) => (
          <div key={checkpoints.at(-1)?.checkpoint_id} className="history-run">
            <div className="section-bar">
              <h2>
                {runId ? (
                  <>
                    Run <code>{shortId(runId)}</code>
                  </>
                ) : (
                  "Outside any run"
                )}
              </h2>
              {status && <StatusBadge status={status} />}
              <p className="muted">{count(checkpoints.length, "checkpoint")}</p>
            </div>
            <ol className="timeline">
              {checkpoints.map((checkpoint) => (
                <CheckpointView
                  key={checkpoint.checkpoint_id}
                  threadId={threadId}
                  owner={owner}
                  checkpoint={checkpoint}
                  status={status}
                />
              ))}
            </ol>
            {runId && <EventLog runId={runId} />}
          </div>
        ))}
        {data?.cursor && (
          <button type="button" onClick={() => setPages(pages + 1)}>
            Show earlier checkpoints
          </button>
        )}
      </div>
    </div>
  );
}

/** Gathers neighbouring checkpoints of one run. */
function byRun(checkpoints: Protocol.Checkpoint[], statuses: Map<string, RunStatus>) {
  const groups: { runId: string | null; checkpoints: Protocol.Checkpoint[] }[] = [];
  for (const checkpoint of checkpoints) {
    const last = groups.at(-1);
    if (last?.runId === checkpoint.run_id) last.checkpoints.push(checkpoint);
    else groups.push({ runId: checkpoint.run_id, checkpoints: [checkpoint] });
  }
  return groups.map((group) => ({ ...group, status: statuses.get(group.runId ?? "") }));
}
