// From a run's snapshot to the rows of its timeline.
//
// A run works in legs, and waits for people between them. A wait may last days, so it takes no room
// on the axis: each leg begins where the one before it ended. A node that asks a question runs in
// two legs, and so has a row in each.

import type { Protocol } from "runwire";

type Item = Protocol.NodeItem | Protocol.ToolItem;

/** One unbroken running of a node or a tool, or a tool that never ran. */
export interface Row {
  /** That of the event which began it. No other row has it. */
  seq: number;
  item: Item;
  /** How this running ended. The item's own status may be that of a later one. */
  status: Item["status"];
  /** Milliseconds since 1970. `end` is absent while it runs, and both if no time was recorded. */
  start?: number;
  end?: number;
  endSeq?: number;
  /** The steps of its subgraph, and its tools. */
  inner: Row[];
}

export interface Leg {
  rows: Row[];
  /** The approvals for which the run then waited. */
  approvals: Protocol.ApprovalItem[];
  /** The first and the last time that it recorded, or 0. */
  start: number;
  end: number;
  /** How long the legs before it worked. */
  offset: number;
}

export function isTool(item: Item): item is Protocol.ToolItem {
  return "call_id" in item;
}

export function isRunning({ status }: { status: Item["status"] }): boolean {
  return status === "started" || status === "running";
}

export function legsOf(run: Pick<Protocol.Snapshot, "nodes" | "tools" | "approvals">): Leg[] {
  const rows = [...run.nodes, ...run.tools].flatMap(rowsOf);
  const legs: Leg[] = [];
  let steps = new Steps();
  for (const entry of [...rows, ...run.approvals].sort((a, b) => a.seq - b.seq)) {
    let leg = legs.at(-1);
    if (!leg || (leg.approvals.length > 0 && !joinsPause(entry, leg))) {
      const offset = leg ? leg.offset + leg.end - leg.start : 0;
      leg = { rows: [], approvals: [], start: 0, end: 0, offset };
      legs.push(leg);
      steps = new Steps();
    }
    if ("approval_id" in entry) {
      leg.approvals.push(entry);
      continue;
    }
    (steps.around(entry.item)?.inner ?? leg.rows).push(entry);
    steps.add(entry);
    leg.start ||= entry.start ?? 0;
    leg.end = Math.max(leg.end, entry.end ?? entry.start ?? 0);
  }
  return legs;
}

/** The approvals of one pause are logged one after the other. */
function joinsPause(entry: Row | Protocol.ApprovalItem, { approvals }: Leg): boolean {
  return "approval_id" in entry && entry.seq - 1 === approvals.at(-1)?.seq;
}

function rowsOf(item: Item): Row[] {
  const { stages = [] } = item;
  const rows = stages.flatMap((stage, index): Row | [] => {
    if (!isRunning(stage)) return [];
    const next = stages[index + 1];
    const { status } = next ?? item;
    const [start, end] = [Date.parse(stage.at), next && Date.parse(next.at)];
    return { seq: stage.seq, item, status, start, end, endSeq: next?.seq, inner: [] };
  });
  return rows.length > 0 ? rows : [{ seq: item.seq, item, status: item.status, inner: [] }];
}

/** The steps of a leg so far, to find the one that something runs inside. */
class Steps {
  readonly #byId = new Map<string, Row>();
  readonly #byName = new Map<string, Row>();

  add(row: Row): void {
    if (isTool(row.item)) return;
    this.#byId.set(row.item.task_id, row);
    this.#byName.set(row.item.node, row);
  }

  around(item: Item): Row | undefined {
    const executor = isTool(item) && this.#byId.get(item.executed_by ?? item.task_id ?? "");
    if (executor) return executor;
    // A segment is `node:task_id`, or only `node` if its subgraph has a memory of its own. One that
    // counts a node's subgraphs names no step.
    for (const segment of [...(item.ns ?? [])].reverse()) {
      const [name = "", id] = segment.split(":");
      const found = id ? this.#byId.get(id) : this.#byName.get(name);
      if (found) return found;
    }
  }
}

/** Neighbours, in groups that were all running at one moment. Most groups are of one. */
export function batchesOf(rows: Row[]): Row[][] {
  const batches: Row[][] = [];
  let firstEnd = 0;
  for (const row of rows) {
    const end = row.start === undefined ? 0 : (row.endSeq ?? Infinity);
    const batch = batches.at(-1);
    if (batch && end > 0 && row.seq < firstEnd) {
      batch.push(row);
      firstEnd = Math.min(firstEnd, end);
    } else {
      batches.push([row]);
      firstEnd = end;
    }
  }
  return batches;
}

/** These rows and all that are inside them. */
export function flattened(rows: Row[]): Row[] {
  return rows.flatMap((row) => [row, ...flattened(row.inner)]);
}
