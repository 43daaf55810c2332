import type { Protocol } from "runwire";
import { navigate, type RouteTo } from "../route";
import { PERIODS, type Period } from "./filters";

interface Props {
  route: RouteTo<"dashboard">;
  period: Period;
  graphs: Protocol.GraphSummary[];
}

export function FilterBar({ route, period, graphs }: Props) {
  // A link may name a graph that is no longer served, and whose runs are still stored.
  const names = new Set([...graphs.map(({ name }) => name), ...(route.graph ? [route.graph] : [])]);
  return (
    <search className="filter-bar" aria-label="Filters">
      <input
        type="search"
        aria-label="Find by owner or id"
        placeholder="Owner, or id of a run, thread or failure"
        maxLength={200}
        autoCapitalize="off"
        spellCheck={false}
        value={route.find ?? ""}
        onChange={({ target }) => navigate({ ...route, find: target.value }, { replace: true })}
      />
      <select
        aria-label="Graph"
        value={route.graph ?? ""}
        onChange={({ target }) => navigate({ ...route, graph: target.value })}
      >
        <option value="">All graphs</option>
        {[...names].map((name) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
      <select
        aria-label="Period"
        value={period}
        onChange={({ target }) => navigate({ ...route, period: target.value })}
      >
        {Object.entries(PERIODS).map(([value, { label }]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
    </search>
  );
}
