import "./history.css";

import { useCallback, useState } from "react";
import type { Protocol } from "runwire";
import { useClient, useWatch } from "runwire/react";
import { count, shortId } from "../format";
import { Refused } from "../parts/Refused";
import { readPages, useQuery } from "../use-query";
import { CheckpointView } from "./CheckpointView";
import { EventLog } from "./EventLog";

const PAGE = 50;

export function History({ threadId, owner }: { threadId: string; owner: string | undefined }) {
  const client = useClient();
  const [pages, setPages] = useState(1);
  const { runs } = useWatch({ thread_id: threadId });
  const read = useCallback(
    () =>
      readPages(pages, async (before) => {
        const { checkpoints } = await client.command("get_history", {
          thread_id: threadId,
          limit: PAGE,
          before,
        });
        return { items: checkpoints, cursor: checkpoints[PAGE - 1]?.checkpoint_id };
      }),
    [client, threadId, pages],
  );
  const { data, refusal } = useQuery(read, runs);

  return (
    <div className="scroller">
      <div className="column history">
        <Refused refusal={refusal} />
        {data?.items.length === 0 && (
          <p className="placeholder">This thread has no checkpoints yet.</p>
        )}
        {byRun(data?.items ?? []).map(({ runId, checkpoints }) => (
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
              <p className="muted">{count(checkpoints.length, "checkpoint")}</p>
            </div>
            <ol className="timeline">
              {checkpoints.map((checkpoint) => (
                <CheckpointView
                  key={checkpoint.checkpoint_id}
                  threadId={threadId}
                  owner={owner}
                  checkpoint={checkpoint}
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
function byRun(checkpoints: Protocol.Checkpoint[]) {
  const groups: { runId: string | null; checkpoints: Protocol.Checkpoint[] }[] = [];
  for (const checkpoint of checkpoints) {
    const last = groups.at(-1);
    if (last?.runId === checkpoint.run_id) last.checkpoints.push(checkpoint);
    else groups.push({ runId: checkpoint.run_id, checkpoints: [checkpoint] });
  }
  return groups;
}
