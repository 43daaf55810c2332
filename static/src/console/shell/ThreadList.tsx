import "./threads.css";

import { Search } from "lucide-react";
import { memo, useCallback, useEffect, useRef, useState } from "react";
import { hasEnded, type Protocol, type RunStatus, type WatchState } from "runwire";
import { useClient, useConnection } from "runwire/react";
import { count } from "../format";
import { STATUSES } from "../parts/Badge";
import { Refused } from "../parts/Refused";
import { Time } from "../parts/Time";
import { href } from "../route";
import { usePacedQuery } from "../use-paced-query";
import { readItems } from "../use-query";
import { titleOf } from "./title";
import { useSearch } from "./use-search";

const PAGE = 50;
const QUERY_LENGTH = 200;

interface Listing {
  query: string;
  pages: number;
  items: Protocol.ThreadSummary[];
  cursor?: string;
}

export function ThreadList({ current, watch }: { current: string | undefined; watch: WatchState }) {
  const client = useClient();
  const { status, identity } = useConnection();
  const { text, setText, query } = useSearch();
  const [wanted, setWanted] = useState({ query, pages: 1 });
  if (wanted.query !== query) setWanted({ query, pages: 1 });

  // Runs may change all the time, and have it read at a pace. The person's own doings don't wait:
  // biome-ignore lint/correctness/useExhaustiveDependencies: a thread begun or deleted changes `current`.
  const read = useCallback(async (): Promise<Listing> => {
    const page = (cursor?: string) =>
      client.command("list_threads", { query: wanted.query, limit: PAGE, cursor });
    return { ...wanted, ...(await readItems(wanted.pages * PAGE, page)) };
  }, [client, wanted, status, current]);
  const { data, refusal } = usePacedQuery(read, watch.runs);

  const [pointedAt, setPointedAt] = useState(false);
  const listing = useHeld(data, pointedAt);
  const { list, showOlder } = useFocusOnOlder(listing, () =>
    setWanted({ query, pages: (listing?.pages ?? 0) + 1 }),
  );

  // A thread's oldest unfinished run is the one that its others wait for.
  const unfinished = new Map(
    watch.runs
      ?.filter((run) => !hasEnded(run.status) && !run.due_at)
      .map((run) => [run.thread_id, run.status]),
  );
  const withOwners = listing?.items.some(({ owner }) => owner !== identity) ?? false;

  return (
    <>
      <search className="thread-search">
        <Search />
        <input
          type="search"
          aria-label="Search threads"
          placeholder="Search threads"
          maxLength={QUERY_LENGTH}
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
      </search>
      <div
        className="threads"
        onPointerEnter={() => setPointedAt(true)}
        onPointerLeave={() => setPointedAt(false)}
      >
        <p className="eyebrow" role="status">
          {captionOf(listing)}
        </p>
        <Refused refusal={refusal} />
        <ul ref={list} aria-label="Threads">
          {listing?.items.map((thread) => {
            const edited = watch.threads?.get(thread.thread_id);
            return (
              <ThreadRow
                key={thread.thread_id}
                thread={thread}
                title={titleOf(edited && edited.updated_at > thread.updated_at ? edited : thread)}
                withOwner={withOwners}
                status={unfinished.get(thread.thread_id)}
                isCurrent={thread.thread_id === current}
              />
            );
          })}
        </ul>
        {listing?.cursor && (
          <button type="button" className="quiet" data-harmless onClick={showOlder}>
            Show older threads
          </button>
        )}
      </div>
    </>
  );
}

/** While `holds`, only what the person asked for changes the list: a search, or another page. */
function useHeld(latest: Listing | undefined, holds: boolean): Listing | undefined {
  const [shown, setShown] = useState(latest);
  const wasAskedFor = latest?.query !== shown?.query || latest?.pages !== shown?.pages;
  if (latest !== shown && (!holds || wasAskedFor || shown?.items.length === 0)) setShown(latest);
  return shown;
}

/** The focus goes from the button, which may vanish, to the first thread that it brought. */
function useFocusOnOlder(listing: Listing | undefined, readOlder: () => void) {
  const list = useRef<HTMLUListElement>(null);
  const before = useRef<Listing>(undefined);

  useEffect(() => {
    const old = before.current;
    if (!old || !listing || (listing.query === old.query && listing.pages === old.pages)) return;
    before.current = undefined;
    if (listing.query !== old.query) return;
    const seen = new Set(old.items.map(({ thread_id }) => thread_id));
    const first = listing.items.findLastIndex(({ thread_id }) => seen.has(thread_id)) + 1;
    const links = [...(list.current?.querySelectorAll("a") ?? [])];
    (links[first] ?? links.at(-1))?.focus();
  }, [listing]);

  function showOlder() {
    before.current = listing;
    readOlder();
  }
  return { list, showOlder };
}

function captionOf(listing: Listing | undefined): string {
  if (!listing) return "Threads";
  const { query, items, cursor } = listing;
  if (items.length === 0) return query ? "No thread has all of those words" : "No threads yet";
  if (!query) return "Threads";
  return `${cursor ? "Over " : ""}${count(items.length, "thread")} found`;
}

interface RowProps {
  thread: Protocol.ThreadSummary;
  title: string;
  withOwner: boolean;
  status: RunStatus | undefined;
  isCurrent: boolean;
}

const ThreadRow = memo(function ThreadRow(props: RowProps) {
  const { thread, title, withOwner, status, isCurrent } = props;
  return (
    <li>
      <a
        href={href({ view: "chat", thread: thread.thread_id, run: thread.run_id })}
        aria-current={isCurrent && "page"}
      >
        <span className="thread-words">
          <span title={title}>{title}</span>
          <small>
            {withOwner && `${thread.owner} · `}
            {thread.graph && `${thread.graph} · `}
            <Time at={thread.updated_at} />
          </small>
        </span>
        {status && (
          <span
            className={`dot tone-${STATUSES[status].tone}`}
            role="img"
            aria-label={STATUSES[status].label}
          />
        )}
      </a>
    </li>
  );
});
