import { useMemo, useState } from "react";
import type { Client, Protocol } from "runwire";
import { useClient } from "runwire/react";
import { ApprovalCard } from "../approvals/ApprovalCard";
import { count } from "../format";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { readItems, useQuery } from "../use-query";

const PAGE = 20;

interface Props {
  graph: string | undefined;
  runs: Protocol.RunSummary[] | undefined;
}

/** Open approvals. One that is decided while it is shown stays in its place, with its verdict. */
export function Inbox({ graph, runs }: Props) {
  const client = useClient();
  const [pages, setPages] = useState(1);
  const open = runs?.flatMap((run) => run.approvals.map(({ approval_id }) => approval_id)) ?? [];
  const { data, refusal } = useQuery(
    useMemo(() => reader(client, graph, pages), [client, graph, pages]),
    open.join(),
  );

  return (
    <section className="inbox" aria-label="Inbox">
      <div className="section-bar">
        <h2>Inbox</h2>
        <p className="muted" role="status">
          {runs && count(open.length, "open approval")}
        </p>
      </div>
      <Refused refusal={refusal} />
      {data?.items.length === 0 && (
        <p className="placeholder">Nothing is waiting for a decision.</p>
      )}
      <div className="inbox-cards">
        {data?.items.map((approval) => (
          <ApprovalCard
            key={approval.approval_id}
            approval={approval}
            owner={approval.owner}
            origin={<Origin approval={approval} />}
          />
        ))}
      </div>
      {data?.cursor && (
        <button type="button" onClick={() => setPages(pages + 1)}>
          Show more approvals
        </button>
      )}
    </section>
  );
}

/** Returns a function that reads the open approvals, and the fate of those that it gave before. */
function reader(client: Client, graph: string | undefined, pages: number) {
  let shown: Protocol.ApprovalRecord[] = [];

  async function reread(approval: Protocol.ApprovalRecord, askingAgain: Set<string>) {
    // An answer is withdrawn if its run then asks another question in that one's place.
    if (approval.decision && !askingAgain.has(approval.run_id)) return [approval];
    const { items } = await readItems(Infinity, (cursor) =>
      client.command("list_approvals", { run_id: approval.run_id, limit: 1000, cursor }),
    );
    return items.filter(({ approval_id }) => approval_id === approval.approval_id);
  }

  return async () => {
    const { items, cursor } = await readItems(pages * PAGE, (cursor) =>
      client.command("list_approvals", { graph, status: "open", limit: PAGE, cursor }),
    );
    const open = new Set(items.map(({ approval_id }) => approval_id));
    const known = new Set(shown.map(({ approval_id }) => approval_id));
    const fresh = items.filter(({ approval_id }) => !known.has(approval_id));
    const askingAgain = new Set(fresh.map(({ run_id }) => run_id));
    const others = await Promise.all(
      shown
        .filter(({ approval_id }) => !open.has(approval_id))
        .slice(0, PAGE)
        .map((approval) => reread(approval, askingAgain)),
    );
    // Oldest first, so that a new card never slides in under a pointer that is about to approve.
    shown = [...items, ...others.flat()].sort(
      (a, b) =>
        Date.parse(a.created_at) - Date.parse(b.created_at) ||
        a.approval_id.localeCompare(b.approval_id),
    );
    return { items: shown, cursor };
  };
}

function Origin({ approval: { graph, owner, thread_id } }: { approval: Protocol.ApprovalRecord }) {
  const { readRun } = usePermissions(owner);
  return (
    <span>
      {graph} · {owner}
      {readRun && (
        <>
          {" · "}
          <a href={href({ view: "chat", thread: thread_id })}>Open thread</a>
        </>
      )}
    </span>
  );
}
