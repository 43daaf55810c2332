import { useCallback } from "react";
import type { Protocol } from "runwire";
import { useClient, useConnection, useThread, useWatch } from "runwire/react";
import { Chat } from "../chat/Chat";
import { History } from "../history/History";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { href, type RouteTo } from "../route";
import { useQuery } from "../use-query";
import { DeleteThread } from "./DeleteThread";
import { Page } from "./Page";
import { RenameThread } from "./RenameThread";
import { titleOf } from "./title";

type Props = RouteTo<"chat" | "history"> & { graphs: Protocol.GraphSummary[] };

export function ThreadPage({ graphs, ...route }: Props) {
  const { thread: threadId, view, run } = route;
  const client = useClient();
  const thread = useThread(threadId);
  // A transcript doesn't say whose it is, but any of its runs' summaries does.
  const listing = useQuery(
    useCallback(
      () => client.command("list_runs", { thread_id: threadId, limit: 1 }),
      [client, threadId],
    ),
    thread.turns.length > 0,
  );
  const owner = listing.data?.items[0]?.owner;
  const title = useTitle(threadId, thread.turns.at(-1)?.runId);
  const may = usePermissions(owner);
  const first = thread.turns[0]?.snapshot;

  if (!thread.loaded || !(listing.data || listing.refusal))
    return <Page title="Thread">{null}</Page>;
  if (!first) {
    const ahead = listing.data?.items.find(({ status }) => status === "queued");
    return (
      <Page title="Thread">
        <div className="empty">
          {ahead ? (
            <p>
              Nothing has run here yet, but{" "}
              <a href={href({ view: "run", run: ahead.run_id })}>a run is scheduled</a>.
            </p>
          ) : (
            <p>There is nothing here. The thread is empty, deleted or someone else’s.</p>
          )}
          <Refused refusal={thread.refusal} />
          <a href={href({ view: "new" })}>Start a new thread</a>
        </div>
      </Page>
    );
  }

  const tab = (to: typeof view, label: string) => (
    <a href={href({ view: to, thread: threadId, run })} aria-current={view === to && "page"}>
      {label}
    </a>
  );
  const bar = (
    <>
      {may.chat && title && <RenameThread threadId={threadId} title={title} />}
      <span className="chip">{first.graph}</span>
      <nav className="tabs" aria-label="Thread">
        {tab("chat", "Chat")}
        {tab("history", "History")}
      </nav>
      {may.delete && <DeleteThread threadId={threadId} />}
    </>
  );
  return (
    <Page title={title ?? "Thread"} bar={bar}>
      {route.view === "history" ? (
        <History route={route} thread={thread} owner={owner} />
      ) : (
        <Chat
          thread={thread}
          owner={owner}
          graph={graphs.find(({ name }) => name === first.graph)}
        />
      )}
    </Page>
  );
}

/** The server's title. It changes when it is edited, or when a run gives an untitled thread one. */
function useTitle(thread_id: string, lastRunId: string | undefined): string | undefined {
  const client = useClient();
  const { status } = useConnection();
  const editedAt = useWatch({ thread_id }).threads?.get(thread_id)?.updated_at;
  const { data } = useQuery(
    useCallback(() => client.command("get_thread", { thread_id, limit: 1 }), [client, thread_id]),
    // A watch is not told of an edit that it missed while it was reconnecting.
    `${editedAt} ${lastRunId} ${status}`,
  );
  return data && titleOf(data);
}
