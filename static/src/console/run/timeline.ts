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
  const parts: Pick<Leg, "rows" | "approvals">[] = [];
  const entries = [...[...run.nodes, ...run.tools].flatMap(rowsOf), ...run.approvals];
  for (const entry of entries.sort((a, b) => a.seq - b.seq)) {
    let part = parts.at(-1);
    if (!part || (part.approvals.length > 0 && !joinsPause(entry, part.approvals))) {
      part = { rows: [], approvals: [] };
      parts.push(part);
    }
    if ("approval_id" in entry) part.approvals.push(entry);
    else part.rows.push(entry);
  }
  let worked = 0;
  return parts.map(({ rows, approvals }) => {
    const times = rows.flatMap(({ start, end }) => (start ? [start, end ?? start] : []));
    times.sort((a, b) => a - b);
    const [start = 0, end = 0] = [times[0], times.at(-1)];
    const offset = worked;
    worked += end - start;
    return { rows: nested(rows), approvals, start, end, offset };
  });
}

/** The approvals of one pause are logged one after the other. */
function joinsPause(entry: Row | Protocol.ApprovalItem, approvals: Leg["approvals"]): boolean {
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

/** Puts each row into the step that it ran inside, and returns those that are left. */
function nested(rows: Row[]): Row[] {
  // In a subgraph, a tool's event may come before its node's. So all steps are known beforehand.
  const byId = new Map(rows.flatMap((row) => (isTool(row.item) ? [] : [[row.item.task_id, row]])));
  const latestByName = new Map<string, Row>();

  function around(item: Item): Row | undefined {
    const caller = isTool(item) ? (item.executed_by ?? item.task_id) : item.called_by;
    // A segment is `node:task_id`, or only `node` if its subgraph has a memory of its own. One that
    // counts a node's subgraphs names no step.
    const enclosing = (item.ns ?? []).map((segment) => {
      const [name = "", id] = segment.split(":");
      return id ? byId.get(id) : latestByName.get(name);
    });
    return byId.get(caller ?? "") ?? enclosing.findLast(Boolean);
  }

  const outermost: Row[] = [];
  for (const row of rows) {
    (around(row.item)?.inner ?? outermost).push(row);
    if (!isTool(row.item)) latestByName.set(row.item.node, row);
  }
  return outermost;
}

/** Neighbours, in groups that were all running at one moment. Most groups are of one. */
export function batchesOf(rows: Row[]): Row[][] {
  const batches: Row[][] = [];
  let firstEnd = 0;
  for (const row of rows) {
    const end = row.start === undefined ? 0 : (row.endSeq ?? Infinity);
    const batch = batches.at(-1);
    // Steps that are beside a tool are those of the graph which that tool runs.
    const isSameKind = batch?.[0] && isTool(batch[0].item) === isTool(row.item);
    if (isSameKind && end > 0 && row.seq < firstEnd) {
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
