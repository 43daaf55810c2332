import { useCallback, useState } from "react";
import { hasEnded, type Protocol } from "runwire";
import { useClient } from "runwire/react";
import { Refused } from "../parts/Refused";
import { usePacedQuery } from "../use-paced-query";
import { readItems } from "../use-query";
import { CronRow } from "./CronRow";
import { beginningOf, type Filters, isIn } from "./filters";
import { HeldList } from "./HeldList";
import { RunRow } from "./RunRow";

/** Each row that is drawn follows its run, so rows are drawn a page at a time. */
const PAGE = 50;

type Run = Protocol.RunSummary;

interface Props {
  /** The unfinished runs, and those that have ended since the page was opened. */
  watched: Run[] | undefined;
  onHold(): () => void;
}

export function Runs({ filters, watched, onHold }: Props & { filters: Filters }) {
  const client = useClient();
  const { group, period, graph, find } = filters;
  const [wanted, setWanted] = useState(PAGE);
  const { data, refusal } = usePacedQuery(
    useCallback(async () => {
      const ended_since = beginningOf(period);
      const read = { ended_since, limit: wanted, items: [] as Run[], cursor: undefined };
      if (group === "active" || group === "waiting" || group === "scheduled") return read;
      const fields = { graph, find, ended_since, status: group === "all" ? undefined : group };
      const page = (cursor?: string) =>
        client.command("list_runs", { ...fields, limit: Math.min(wanted, 1000), cursor });
      return { ...read, ...(await readItems(wanted, page)) };
    }, [client, group, period, graph, find, wanted]),
    watched,
  );

  const { items = [], limit = PAGE, ended_since = "" } = data ?? {};
  const recent = watched?.filter((run) => !hasEnded(run.status) || run.updated_at >= ended_since);
  const known = new Map([...items, ...(recent ?? [])].map((run) => [run.run_id, run]));
  const rows = [...known]
    .filter(([, run]) => isIn(group, run))
    .map(([id, item]) => ({ id, item }))
    .sort((a, b) => compare(b.item.created_at, a.item.created_at) || compare(a.id, b.id));
  const isLoaded = data && watched;
  const hint = find ? "Give an owner or an id in full." : "New ones appear here as they start.";

  return (
    <HeldList
      title="Runs"
      rows={isLoaded && rows}
      limit={limit}
      latest={(id) => known.get(id)}
      draw={(run, gone) => <RunRow run={run} gone={gone} />}
      empty={
        isLoaded ? (
          <p className="placeholder">No runs match. {hint}</p>
        ) : (
          <Refused refusal={refusal} />
        )
      }
      onMore={data?.cursor || rows.length > limit ? () => setWanted(limit + PAGE) : undefined}
      onHold={onHold}
    />
  );
}

interface ScheduledProps extends Props {
  crons: Protocol.CronSummary[] | undefined;
  onChange(): void;
}

/** Crons, oldest first so that pausing one moves none, and then delayed runs, soonest first. */
export function Scheduled({ watched, crons, onChange, onHold }: ScheduledProps) {
  const [limit, setLimit] = useState(PAGE);
  const delayed = watched
    ?.filter((run) => run.due_at)
    .sort((a, b) => compare(a.due_at ?? "", b.due_at ?? ""));
  const rows =
    crons &&
    delayed &&
    [...crons, ...delayed].map((item) => ({
      id: "cron_id" in item ? item.cron_id : item.run_id,
      item,
    }));

  return (
    <HeldList
      title="Scheduled"
      rows={rows}
      limit={limit}
      latest={(id) => watched?.find(({ run_id }) => run_id === id)}
      draw={(item, gone) =>
        "cron_id" in item ? (
          <CronRow cron={item} gone={gone} onChange={onChange} />
        ) : (
          <RunRow run={item} gone={gone} />
        )
      }
      empty={rows && <p className="placeholder">No cron or delayed run matches.</p>}
      onMore={rows && rows.length > limit ? () => setLimit(limit + PAGE) : undefined}
      onHold={onHold}
    />
  );
}

/** The server writes all times alike, so they sort as text. */
function compare(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}
