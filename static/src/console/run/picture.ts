// What a run's picture has in it: the graph's own drawing, and what the run adds to that.
//
// A drawing has only what the graph declares. It lacks the tasks of the functional API, an agent
// that a tool calls, and the edge of a `Command(goto=…)` with no annotation. The steps show those.

import type { Protocol } from "runwire";
import { MARKS, type NodeStatus } from "./marks";
import { batchesOf, isTool, type Row } from "./timeline";

export interface Picture {
  nodes: PictureNode[];
  edges: PictureEdge[];
  /** How many edges are left out, because there are too many to read or to lay out. */
  omitted: number;
}

export interface PictureNode {
  name: string;
  /** Absent if the run has not come here. */
  status?: NodeStatus;
  visits: number;
  /** Its subgraph, once the run has entered that. */
  inner?: Picture;
}

export interface PictureEdge {
  source: string;
  target: string;
  kind: "always" | "conditional" | "observed";
}

export const START = "__start__";
export const END = "__end__";

/** Past this many, the conditional edges between nodes that did not both run are left out. */
const MAX_EDGES = 150;
const UNDRAWN: Protocol.Drawing = { nodes: [], edges: [] };

type Step = Row & { item: Protocol.NodeItem };

/** `passes` has the rows of each time that the run went through this graph. */
export function pictureOf(drawing: Protocol.Drawing, passes: Row[][]): Picture {
  const stepsByPass = passes.map((rows) => rows.filter((row): row is Step => !isTool(row.item)));
  const visits = new Map<string, Step[]>(drawing.nodes.map(({ name }) => [name, []]));
  for (const step of stepsByPass.flat()) add(visits, step.item.node, step);

  const nodes = [...visits].map(([name, steps]): PictureNode => {
    // A step that waited has a row in each leg.
    const tasks = new Map<Protocol.NodeItem, Row[]>();
    for (const { item, inner } of steps) add(tasks, item, ...inner);
    const entered = steps.some(({ inner }) => inner.some(({ item }) => !isTool(item)));
    const subgraph = drawing.nodes.find((node) => node.name === name)?.subgraph ?? UNDRAWN;
    const statuses = new Set([...tasks.keys()].map(({ status }) => status));
    return {
      name,
      status: (Object.keys(MARKS) as NodeStatus[]).find((status) => statuses.has(status)),
      visits: tasks.size,
      inner: entered ? pictureOf(subgraph, [...tasks.values()]) : undefined,
    };
  });

  const ran = (name: string) => Boolean(visits.get(name)?.length);
  const isKept = ({ source, target, conditional }: Protocol.DrawnEdge) =>
    drawing.edges.length <= MAX_EDGES || !conditional || (ran(source) && ran(target));
  const edges = drawing.edges.filter(isKept).map(
    ({ source, target, conditional }): PictureEdge => ({
      source,
      target,
      kind: conditional ? "conditional" : "always",
    }),
  );
  const explained = new Set(edges.filter(({ source }) => ran(source)).map(({ target }) => target));
  const observed = successions(stepsByPass).filter(({ target }) => !explained.has(target));
  // LangGraph draws a plain edge to the end from any node that declares none.
  const wentOn = new Set(observed.map(({ source }) => source));
  for (const edge of edges) {
    if (edge.target === END && wentOn.has(edge.source)) edge.kind = "conditional";
  }
  const shown = [...edges, ...observed].slice(0, 2 * MAX_EDGES);
  return { nodes, edges: shown, omitted: drawing.edges.length + observed.length - shown.length };
}

/** Each pair of nodes of which one ran next after the other. */
function successions(passes: Step[][]): PictureEdge[] {
  const found = new Map<string, PictureEdge>();
  for (const steps of passes) {
    const once = [...new Map(steps.map((step) => [step.item, step])).values()];
    let sources = new Set<string>();
    for (const batch of batchesOf(once) as Step[][]) {
      const targets = new Set(batch.map(({ item }) => item.node));
      for (const source of sources) {
        for (const target of targets) {
          found.set(`${source}|${target}`, { source, target, kind: "observed" });
        }
      }
      sources = targets;
    }
  }
  return [...found.values()];
}

function add<Key, Value>(lists: Map<Key, Value[]>, key: Key, ...values: Value[]): void {
  const list = lists.get(key) ?? [];
  list.push(...values);
  lists.set(key, list);
}
