import "./dashboard.css";

import { useCallback, useMemo, useRef, useState } from "react";
import type { Protocol } from "runwire";
import { useClient, useWatch } from "runwire/react";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { navigate, type RouteTo } from "../route";
import { Page } from "../shell/Page";
import { usePacedQuery } from "../use-paced-query";
import { readItems } from "../use-query";
import { FilterBar } from "./FilterBar";
import { filtersOf, isFound } from "./filters";
import { Inbox } from "./Inbox";
import { Plots } from "./Plots";
import { Runs, Scheduled } from "./Runs";
import { countsOf, statsReader } from "./stats";
import { Tiles } from "./Tiles";

interface Props {
  route: RouteTo<"dashboard">;
  graphs: Protocol.GraphSummary[];
}

export function Dashboard({ route, graphs }: Props) {
  const client = useClient();
  const filters = filtersOf(route);
  const { group, period, graph, find } = filters;
  const watch = useWatch({ graph });
  const watched = useMemo(() => watch.runs?.filter((run) => isFound(run, find)), [watch, find]);
  const stats = usePacedQuery(
    useMemo(() => statsReader(client, { period, graph, find }), [client, period, graph, find]),
    watch.runs,
  );
  const { crons, reload } = useCrons(graph, find, watch.runs);
  const counts = stats.data && watched && countsOf(stats.data, watched, crons?.length ?? 0);

  // Where the inbox is above the rows, it keeps its height for as long as they are held.
  const inbox = useRef<HTMLDivElement>(null);
  const pin = useCallback(() => {
    const style = inbox.current?.style;
    style?.setProperty("--held-height", `${inbox.current?.getBoundingClientRect().height}px`);
    return () => void style?.removeProperty("--held-height");
  }, []);
  const key = JSON.stringify(filters);

  return (
    <Page title="Dashboard">
      <div className="scroller">
        <div className="dashboard">
          <FilterBar route={route} period={period} graphs={graphs} />
          <Tiles
            chosen={group}
            counts={counts}
            onChoose={(status) => navigate({ ...route, status: status === "all" ? "" : status })}
          />
          <Refused refusal={watch.refusal ?? stats.refusal} />
          <Plots stats={stats.data} />
          <div className="inbox-column" ref={inbox}>
            <Inbox graph={graph} />
          </div>
          {group === "scheduled" ? (
            <Scheduled key={key} watched={watched} crons={crons} onChange={reload} onHold={pin} />
          ) : (
            <Runs key={key} filters={filters} watched={watched} onHold={pin} />
          )}
        </div>
      </div>
    </Page>
  );
}

/** No event tells of a cron, but one that fires starts a run. Who may not list them has none. */
function useCrons(graph: string | undefined, owner: string | undefined, runs: unknown) {
  const client = useClient();
  const { readState } = usePermissions();
  const [changes, setChanges] = useState(0);
  // biome-ignore lint/correctness/useExhaustiveDependencies: `changes` is there to load at once.
  const load = useCallback(async () => {
    if (!readState) return [];
    const page = (cursor?: string) =>
      client.command("list_crons", { graph, owner, limit: 1000, cursor });
    return (await readItems(Infinity, page)).items;
  }, [client, readState, graph, owner, changes]);
  const { data, refusal } = usePacedQuery(load, runs);
  const reload = useCallback(() => setChanges((count) => count + 1), []);
  return { crons: refusal ? [] : data, reload };
}
