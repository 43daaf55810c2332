import "./dashboard.css";

import { useMemo, useState } from "react";
import type { Protocol, RunStatus } from "runwire";
import { useWatch } from "runwire/react";
import type { Tone } from "../parts/Badge";
import { Refused } from "../parts/Refused";
import { Page } from "../shell/Page";
import { Inbox } from "./Inbox";
import { RunRow } from "./RunRow";

/** Each row that is drawn follows its run, so rows are drawn a page at a time. */
const PAGE = 75;
const HOUR_MS = 3_600_000;
const PERIODS = { "Last hour": 1, "Last 24 hours": 24, "Last 7 days": 168, "All time": Infinity };

const GROUPS: { label: string; tone: Tone; statuses?: RunStatus[] }[] = [
  { label: "All", tone: "neutral" },
  { label: "Active", tone: "busy", statuses: ["queued", "running", "cancelling"] },
  { label: "Waiting", tone: "waiting", statuses: ["waiting"] },
  { label: "Completed", tone: "good", statuses: ["completed"] },
  { label: "Failed", tone: "bad", statuses: ["failed"] },
  { label: "Cancelled", tone: "neutral", statuses: ["cancelled"] },
];

export function Dashboard({ graphs }: { graphs: Protocol.GraphSummary[] }) {
  const [group, setGroup] = useState(GROUPS[0]);
  const [graph, setGraph] = useState("");
  const [search, setSearch] = useState("");
  const [hours, setHours] = useState(24);
  const [limit, setLimit] = useState(PAGE);
  const since = useMemo(
    () => new Date(Math.max(0, Date.now() - hours * HOUR_MS)).toISOString(),
    [hours],
  );
  const { runs, refusal } = useWatch({ graph: graph || undefined, since });

  const sought = search.trim().toLowerCase();
  const found = (runs ?? []).filter((run) =>
    [run.owner, run.run_id, run.thread_id].some((text) => text.toLowerCase().includes(sought)),
  );
  const within = (statuses?: RunStatus[]) =>
    found.filter((run) => statuses?.includes(run.status) ?? true);
  const shown = within(group?.statuses);

  return (
    <Page title="Dashboard">
      <div className="scroller">
        <div className="dashboard">
          <fieldset className="tiles" aria-label="Status">
            {GROUPS.map((each) => (
              <button
                key={each.label}
                type="button"
                className={`tone-${each.tone}`}
                aria-pressed={each === group}
                onClick={() => setGroup(each)}
              >
                <span>
                  {each.statuses && <span className="dot" />} {each.label}
                </span>{" "}
                <strong>{within(each.statuses).length}</strong>
              </button>
            ))}
          </fieldset>
          <Inbox graph={graph || undefined} runs={runs} />
          <section className="runs" aria-label="Runs">
            <div className="section-bar">
              <h2>Runs</h2>
              <input
                type="search"
                aria-label="Find by owner or id"
                placeholder="Owner or id"
                value={search}
                onChange={(event) => setSearch(event.target.value)}
              />
              <select
                aria-label="Graph"
                value={graph}
                onChange={(event) => setGraph(event.target.value)}
              >
                <option value="">All graphs</option>
                {graphs.map(({ name }) => (
                  <option key={name}>{name}</option>
                ))}
              </select>
              <select
                aria-label="Period"
                value={hours}
                onChange={(event) => setHours(Number(event.target.value))}
              >
                {Object.entries(PERIODS).map(([label, value]) => (
                  <option key={label} value={value}>
                    {label}
                  </option>
                ))}
              </select>
            </div>
            <Refused refusal={refusal} />
            {runs && shown.length === 0 && (
              <p className="placeholder">No runs match. New ones appear here as they start.</p>
            )}
            {shown.length > 0 && (
              <ul className="card">
                {shown.slice(0, limit).map((run) => (
                  <RunRow key={run.run_id} run={run} />
                ))}
              </ul>
            )}
            {shown.length > limit && (
              <button type="button" onClick={() => setLimit(limit + PAGE)}>
                Show more runs
              </button>
            )}
          </section>
        </div>
      </div>
    </Page>
  );
}
