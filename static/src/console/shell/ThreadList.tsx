import { useCallback, useState } from "react";
import { hasEnded, type Protocol } from "runwire";
import { useClient } from "runwire/react";
import { humanize } from "../format";
import { STATUSES } from "../parts/Badge";
import { Refused } from "../parts/Refused";
import { Time } from "../parts/Time";
import { href } from "../route";
import { readItems, useQuery } from "../use-query";

const PAGE = 50;

interface Props {
  current: string | undefined;
  /** The list is read again whenever these change. */
  runs: Protocol.RunSummary[] | undefined;
}

export function ThreadList({ current, runs }: Props) {
  const client = useClient();
  const [pages, setPages] = useState(1);
  const { data, refusal } = useQuery(
    useCallback(
      () =>
        readItems(pages * PAGE, (cursor) =>
          client.command("list_threads", { limit: PAGE, cursor }),
        ),
      [client, pages],
    ),
    runs,
  );
  const unfinished = new Map(
    runs
      ?.filter((run) => !hasEnded(run.status))
      .map((run) => [run.thread_id, STATUSES[run.status]]),
  );

  return (
    <div className="threads">
      <p className="eyebrow">Threads</p>
      <Refused refusal={refusal} />
      {data?.items.length === 0 && <p className="muted">None yet.</p>}
      <ul aria-label="Threads">
        {data?.items.map(({ thread_id, title, graph, updated_at }) => {
          const status = unfinished.get(thread_id);
          return (
            <li key={thread_id}>
              <a
                href={href({ view: "chat", thread: thread_id })}
                aria-current={thread_id === current && "page"}
              >
                <span className="thread-words">
                  <span>{title || untitled(graph)}</span>
                  <small>
                    {graph} · <Time at={updated_at} />
                  </small>
                </span>
                {status && (
                  <span
                    className={`dot tone-${status.tone}`}
                    role="img"
                    aria-label={status.label}
                  />
                )}
              </a>
            </li>
          );
        })}
      </ul>
      {data?.cursor && (
        <button type="button" className="quiet" onClick={() => setPages(pages + 1)}>
          Show older threads
        </button>
      )}
    </div>
  );
}

function untitled(graph: string | null): string {
  return graph ? `${humanize(graph)} thread` : "Empty thread";
}
