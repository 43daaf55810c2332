import { useCallback } from "react";
import type { Protocol } from "runwire";
import { useClient, useThread } from "runwire/react";
import { askedIn } from "../chat/asked";
import { Chat } from "../chat/Chat";
import { humanize } from "../format";
import { History } from "../history/History";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { useQuery } from "../use-query";
import { DeleteThread } from "./DeleteThread";
import { Page } from "./Page";

interface Props {
  thread: string;
  view: "chat" | "history";
  graphs: Protocol.GraphSummary[];
}

export function ThreadPage({ thread: threadId, view, graphs }: Props) {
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
  const may = usePermissions(owner);
  const first = thread.turns[0]?.snapshot;

  if (!thread.loaded || !(listing.data || listing.refusal))
    return <Page title="Thread">{null}</Page>;
  if (!first) {
    return (
      <Page title="Thread">
        <div className="empty">
          <p>There is nothing here. The thread is empty, deleted or someone else’s.</p>
          <Refused refusal={thread.refusal} />
          <a href={href({ view: "new" })}>Start a new thread</a>
        </div>
      </Page>
    );
  }

  const tab = (to: typeof view, label: string) => (
    <a href={href({ view: to, thread: threadId })} aria-current={view === to && "page"}>
      {label}
    </a>
  );
  const bar = (
    <>
      <span className="chip">{first.graph}</span>
      <nav className="tabs" aria-label="Thread">
        {tab("chat", "Chat")}
        {tab("history", "History")}
      </nav>
      {may.delete && <DeleteThread threadId={threadId} />}
    </>
  );
  return (
    <Page title={askedIn(first)?.slice(0, 200) || `${humanize(first.graph)} thread`} bar={bar}>
      {view === "chat" ? (
        <Chat
          thread={thread}
          owner={owner}
          graph={graphs.find(({ name }) => name === first.graph)}
        />
      ) : (
        <History threadId={threadId} owner={owner} />
      )}
    </Page>
  );
}
