// The server sums the runs that have ended, and the watch has the rest. So the page never holds a
// period's runs, and a count still changes at the moment when a run does.

import { type Client, hasEnded, type Protocol } from "runwire";
import { beginningOf, type Filters, type Group, groupOf, PERIODS } from "./filters";
import { intervalsOf } from "./intervals";

export interface Stats extends Protocol.RunStats {
  since: string;
  /** When each of `intervals` begins. */
  beginnings: number[];
}

/** Returns a function that reads the sums of the period as it then stands. */
export function statsReader(client: Client, { period, graph, find }: Omit<Filters, "group">) {
  /** All time is plotted from its first run, which takes a read to learn. */
  let first = Infinity;

  return async function read(): Promise<Stats> {
    const [since, now] = [beginningOf(period), Date.now()];
    const from = period === "all" ? Math.min(first, now - PERIODS.hour.ms) : Date.parse(since);
    const beginnings = intervalsOf(from, now);
    const intervals = beginnings.map((time) => new Date(time).toISOString());
    const stats = await client.command("get_run_stats", {
      graph,
      find,
      ended_since: since,
      intervals,
    });
    // A millisecond earlier, in case its time was rounded up.
    first = stats.first_ended_at ? Date.parse(stats.first_ended_at) - 1 : Infinity;
    return period === "all" && first < from ? read() : { ...stats, since, beginnings };
  };
}

export function countsOf(
  { total: { completed, failed, cancelled }, since, last_ended_at = since }: Stats,
  watched: Protocol.RunSummary[],
  crons: number,
): Record<Group, number> {
  const counts = { all: 0, active: 0, waiting: 0, completed, failed, cancelled, scheduled: crons };
  for (const run of watched) {
    const isSummed = hasEnded(run.status) && run.updated_at <= last_ended_at;
    if (!isSummed) counts[groupOf(run)]++;
  }
  counts.all = counts.active + counts.waiting + counts.completed + counts.failed + counts.cancelled;
  return counts;
}
