import "./history.css";

import { useCallback, useEffect, useRef, useState } from "react";
import { type Client, hasEnded, type Protocol, type ThreadState } from "runwire";
import { type ThreadActions, useClient, useWatch } from "runwire/react";
import { Refused } from "../parts/Refused";
import type { RouteTo } from "../route";
import { readItems, useQuery } from "../use-query";
import { branchOf, sectionsOf } from "./lineage";
import { RunSection } from "./RunSection";

const PAGE = 50;

interface Props {
  route: RouteTo<"history">;
  thread: ThreadState & ThreadActions;
  owner: string | undefined;
}

export function History({ route, thread: { turns, showBranch }, owner }: Props) {
  const client = useClient();
  const { thread: threadId, run, checkpoint: selected } = route;
  const column = useRef<HTMLDivElement>(null);
  const watch = useWatch({ thread_id: threadId });
  useEffect(() => void showBranch(run), [showBranch, run]);

  // The list only grows at its far end, so that what is being read never drops off it.
  const [oldest, setOldest] = useState<Oldest>();
  if (selected && (!oldest || selected < oldest.id)) setOldest({ id: selected, more: 0 });
  const { data, refusal } = useQuery(
    useCallback(() => readHistory(client, threadId, oldest), [client, threadId, oldest]),
    watch.runs,
  );
  const { checkpoints = [], runs = [], cursor } = data ?? {};

  const focusAt = useRef<number>(undefined);
  useEffect(() => {
    if (focusAt.current === undefined || checkpoints.length <= focusAt.current) return;
    column.current
      ?.querySelectorAll<HTMLElement>(".checkpoint > summary")
      [focusAt.current]?.focus();
    focusAt.current = undefined;
  }, [checkpoints.length]);

  function showEarlier(id: string) {
    focusAt.current = checkpoints.length;
    setOldest({ id, more: PAGE });
  }

  const shown = new Set(turns.map(({ runId }) => runId));
  const branch = branchOf(checkpoints, shown);
  const sections = sectionsOf(checkpoints, runs, Boolean(cursor));
  const begun = watch.runs?.filter(({ status }) => status !== "queued" && !hasEnded(status)) ?? [];
  return (
    <div className="scroller">
      <div ref={column} className="column history">
        <Refused refusal={refusal} />
        {data && sections.length === 0 && (
          <p className="placeholder">This thread has no checkpoints yet.</p>
        )}
        {sections.map((section) => (
          <RunSection
            key={section.key}
            place={{ route, owner, begun }}
            section={section}
            branch={branch}
            isShown={shown.has(section.runId ?? "")}
          />
        ))}
        {cursor && (
          <button type="button" data-harmless onClick={() => showEarlier(cursor)}>
            Show earlier checkpoints
          </button>
        )}
      </div>
    </div>
  );
}

/** How far back to read: to this checkpoint, and then so many more. Ids sort by time. */
interface Oldest {
  id: string;
  more: number;
}

async function readHistory(client: Client, thread_id: string, oldest: Oldest | undefined) {
  const checkpoints: Protocol.Checkpoint[] = [];
  const isEnough = () =>
    !oldest || checkpoints.filter((each) => each.checkpoint_id <= oldest.id).length > oldest.more;
  let cursor: string | undefined;
  do {
    const page = await client.command("get_history", { thread_id, limit: PAGE, before: cursor });
    checkpoints.push(...page.checkpoints);
    cursor = page.cursor;
  } while (cursor && !isEnough());
  // Most runs have several checkpoints, so as many runs cover these.
  const runs = await readItems(checkpoints.length, (cursor) =>
    client.command("list_runs", { thread_id, limit: PAGE, cursor }),
  );
  return { checkpoints, runs: runs.items, cursor };
}
