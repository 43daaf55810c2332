// Where a picture's nodes and edges go. Dagre can't end an edge at a group of nodes, so a subgraph
// is laid out first, and is then one large node of its parent.

import { type EdgeLabel, Graph, layout, type NodeLabel, type Point } from "@dagrejs/dagre";
import { END, type Picture, START } from "./picture";

export interface Layout {
  width: number;
  height: number;
  /** These two are in the picture's order. */
  boxes: Box[];
  paths: string[];
}

export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
  inner?: Layout;
}

export const NODE_HEIGHT = 30;
const END_SIZE = 12;
const MARGIN = 10;
/** Beside a node's name are its mark and its count of visits. */
const NODE_PADDING = 62;
/** That of the monospaced font in which names are written. */
const LETTER_WIDTH = 7.3;
const MAX_LETTERS = 30;

/** A long name loses its middle, such as the `Middleware` of `TodoListMiddleware.after_model`. */
export function shortened(name: string): string {
  const letters = [...name.replace("Middleware.", "…")];
  if (letters.length <= MAX_LETTERS) return letters.join("");
  return [...letters.slice(0, MAX_LETTERS / 2), "…", ...letters.slice(1 - MAX_LETTERS / 2)].join(
    "",
  );
}

/** Pictures that have the same shape have the same layout. */
export function shapeOf(picture: Picture): string {
  return JSON.stringify(picture, ["nodes", "name", "inner", "edges", "source", "target"]);
}

export function layoutOf({ nodes, edges }: Picture): Layout {
  const graph = new Graph();
  graph.setGraph({ nodesep: 16, edgesep: 10, ranksep: 26, marginx: MARGIN, marginy: MARGIN });
  // Dagre keeps nodes in plain objects, where a name such as `constructor` is taken.
  const ids = new Map(nodes.map(({ name }, index) => [name, `n${index}`]));
  const placed = nodes.map(({ name, inner }, index) => {
    const inside = inner && layoutOf(inner);
    const label: NodeLabel = sizeOf(name, inside);
    graph.setNode(`n${index}`, label);
    return { label, inside };
  });
  const routes = edges.map(({ source, target }) => {
    const label: EdgeLabel = {};
    if (source !== target) graph.setEdge(ids.get(source) ?? "", ids.get(target) ?? "", label);
    return label;
  });
  layout(graph);

  const boxes = placed.map(({ label: { x = 0, y = 0, width, height }, inside }) => {
    return { x: x - width / 2, y: y - height / 2, width, height, inner: inside };
  });
  const boxOf = new Map(nodes.map(({ name }, index) => [name, boxes[index] as Box]));
  const paths = edges.map(({ source }, index) => {
    const points = routes[index]?.points;
    return points ? curveThrough(points) : loopAt(boxOf.get(source) as Box);
  });
  const { width, height } = graph.graph();
  return { width, height, boxes, paths };
}

function sizeOf(name: string, inner?: Layout): { width: number; height: number } {
  if (name === START || name === END) return { width: END_SIZE, height: END_SIZE };
  // Letters from U+1100 on, such as Chinese ones, take about two places.
  const places = shortened(name).replace(/[\u1100-\u2025\u2027-\uffff]/g, "xx").length;
  return {
    width: Math.max(places * LETTER_WIDTH + NODE_PADDING, inner?.width ?? 0),
    height: NODE_HEIGHT + (inner?.height ?? 0),
  };
}

/** Each corner is rounded, from the middle of one stretch to the middle of the next. */
function curveThrough(points: Point[]): string {
  const commands = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (index === 0) return `M${x},${y}`;
    return next ? `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}` : `L${x},${y}`;
  });
  return commands.join("");
}

/** An edge from a node to itself goes round its top right corner, within the margin. */
function loopAt({ x, y, width }: Box): string {
  return `M${x + width},${y + 12}c14,-2 8,-30 -14,-20l-2,8`;
}
