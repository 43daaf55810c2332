import type { Protocol, RunStatus } from "runwire";
import type { Tone } from "../parts/Badge";
import type { RouteTo } from "../route";

const HOUR_MS = 3_600_000;

export const PERIODS = {
  hour: { label: "Last hour", ms: HOUR_MS },
  day: { label: "Last 24 hours", ms: 24 * HOUR_MS },
  week: { label: "Last 7 days", ms: 7 * 24 * HOUR_MS },
  month: { label: "Last 30 days", ms: 30 * 24 * HOUR_MS },
  all: { label: "All time", ms: Infinity },
};

export const GROUPS = {
  all: { label: "All", tone: undefined },
  active: { label: "Active", tone: "busy" },
  waiting: { label: "Waiting", tone: "waiting" },
  completed: { label: "Completed", tone: "good" },
  failed: { label: "Failed", tone: "bad" },
  cancelled: { label: "Cancelled", tone: "neutral" },
  scheduled: { label: "Scheduled", tone: undefined },
} satisfies Record<string, { label: string; tone: Tone | undefined }>;

export type Period = keyof typeof PERIODS;
export type Group = keyof typeof GROUPS;

export interface Filters {
  group: Group;
  period: Period;
  graph: string | undefined;
  find: string | undefined;
}

const ACTIVE: Partial<Record<RunStatus, Group>> = {
  queued: "active",
  running: "active",
  cancelling: "active",
};

export function filtersOf({ status, period, graph, find }: RouteTo<"dashboard">): Filters {
  return {
    group: status && Object.hasOwn(GROUPS, status) ? (status as Group) : "all",
    period: period && Object.hasOwn(PERIODS, period) ? (period as Period) : "day",
    graph,
    find: find?.trim() || undefined,
  };
}

export function groupOf({ status, due_at }: Protocol.RunSummary): Group {
  return due_at ? "scheduled" : (ACTIVE[status] ?? (status as Group));
}

export function isIn(group: Group, run: Protocol.RunSummary): boolean {
  return group === "all" ? !run.due_at : groupOf(run) === group;
}

export function beginningOf(period: Period): string {
  return new Date(Math.max(0, Date.now() - PERIODS[period].ms)).toISOString();
}

/** Whether a run that was unfinished lately is one that the server would find. */
export function isFound(run: Protocol.RunSummary, find: string | undefined): boolean {
  return !find || find === run.owner || find === run.run_id || find === run.thread_id;
}
