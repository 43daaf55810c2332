import { fold, type Protocol } from "runwire";
import { expect, test } from "vitest";
import { duration } from "../src/console/run/duration";
import { layoutOf } from "../src/console/run/layout";
import { type Picture, pictureOf } from "../src/console/run/picture";
import { batchesOf, isTool, legsOf, type Row } from "../src/console/run/timeline";

type Happening = [event: string, data: object];

const at = (second: number) => new Date(Date.UTC(2026, 2, 1, 9, 0, second)).toISOString();

/** `a.2` is the second task of the node `a`. */
function node(task_id: string, status: string, second?: number, ...ns: string[]): Happening {
  const time = second === undefined ? {} : { at: at(second) };
  return ["node", { node: task_id.split(".")[0], task_id, status, ns, ...time }];
}

function ran(task: string, from: number, to: number, ...ns: string[]): Happening[] {
  return [node(task, "started", from, ...ns), node(task, "done", to, ...ns)];
}

function legsAfter(...happenings: Happening[]) {
  const created: Happening = ["created", { thread_id: "t", graph: "g", at: at(0) }];
  const events = [created, ...happenings].map(
    ([event, data], index) =>
      ({ event, data, run_id: "r", seq: index + 1 }) as Protocol.LoggedEvent,
  );
  return legsOf(events.reduce(fold, undefined) as Protocol.Snapshot);
}

/** Parallel rows are joined by `|`, and inner ones are in brackets. */
function written(rows: Row[] = []): string {
  const one = ({ item, inner }: Row) =>
    (isTool(item) ? item.name : item.node) + (inner.length > 0 ? `(${written(inner)})` : "");
  return batchesOf(rows)
    .map((batch) => batch.map(one).join("|"))
    .join(" ");
}

function drawing(names: string, ...edges: string[]): Protocol.Drawing {
  return {
    nodes: names.split(" ").map((name) => ({ name })),
    edges: edges.map((edge) => {
      const [source = "", target = ""] = edge.split(">");
      return { source, target, conditional: false };
    }),
  };
}

function observedIn({ edges }: Picture): string[] {
  return edges.flatMap(({ source, target, kind }) =>
    kind === "observed" ? `${source}>${target}` : [],
  );
}

test("steps are parallel if they overlapped, even within one millisecond", () => {
  const [leg] = legsAfter(
    ...ran("a", 1, 1),
    ...[node("b", "started", 1), node("c", "started", 1), node("c", "done", 1)],
    ...[node("b", "done", 1), ...ran("d", 1, 1)],
  );
  expect(written(leg?.rows)).toBe("a b|c d");
});

test("each of two parallel subgraphs has its own steps and tools", () => {
  const tool = { call_id: "c", name: "look", status: "running", executed_by: "x.2", at: at(2) };
  const [leg] = legsAfter(
    ...[node("sub.1", "started", 1), node("sub.2", "started", 1)],
    ...[node("x.2", "started", 1, "sub:sub.2"), ...ran("y", 1, 2, "sub:sub.1", "1")],
    ["tool", tool],
  );
  expect(written(leg?.rows)).toBe("sub(y)|sub(x(look))");
});

test("a tool goes under its node though it was logged first, and a task under its caller", () => {
  const tool = { call_id: "c", name: "look", status: "running", executed_by: "x", at: at(1) };
  const task = { node: "x", task_id: "x", called_by: "main", status: "started", at: at(1) };
  const [leg] = legsAfter(node("main", "started", 1), ["tool", tool], ["node", task]);
  expect(written(leg?.rows)).toBe("main(x(look))");
});

test("a wait parts two legs, and takes no room on the axis", () => {
  const asked = (approval_id: string): Happening => ["interrupt", { approval_id, next: [] }];
  const legs = legsAfter(
    ...[node("ask", "started", 1), node("ask", "waiting", 3), asked("p"), asked("q")],
    ...ran("ask", 50, 54),
  );
  const facts = legs.map(({ rows: [row], approvals, offset, start, end }) => {
    return [row?.status, approvals.length, offset, end - start];
  });
  expect(facts).toEqual([
    ["waiting", 2, 0, 2000],
    ["done", 0, 2000, 4000],
  ]);
});

test("steps with no recorded times get none, and are not called parallel", () => {
  const [leg] = legsAfter(node("a", "started"), node("b", "started"), node("a", "done"));
  expect(written(leg?.rows)).toBe("a b");
  expect(leg?.rows.map(({ start }) => start)).toEqual([undefined, undefined]);
});

test("the picture counts visits, and adds only the edges that the graph did not declare", () => {
  const [leg] = legsAfter(
    ...[...ran("a.1", 1, 2), ...ran("b", 2, 3), ...ran("c", 3, 4)],
    node("a.2", "started", 4),
  );
  const picture = pictureOf(drawing("__start__ a b d", "__start__>a", "a>b"), [leg?.rows ?? []]);
  expect(picture.nodes.map(({ name, status, visits }) => [name, status, visits])).toEqual([
    ["__start__", undefined, 0],
    ["a", "started", 2],
    ["b", "done", 1],
    ["d", undefined, 0],
    ["c", "done", 1],
  ]);
  expect(observedIn(picture)).toEqual(["b>c", "c>a"]);
});

test("a graph in which every node leads to every other keeps the edges of those that ran", () => {
  const names = Array.from({ length: 60 }, (_, number) => `n${number}`);
  const edges = names.flatMap((source) =>
    names.map((target) => ({ source, target, conditional: true })),
  );
  const [leg] = legsAfter(...ran("n1", 1, 2), ...ran("n2", 2, 3));
  const picture = pictureOf({ ...drawing(names.join(" ")), edges }, [leg?.rows ?? []]);
  expect([picture.edges.length, picture.omitted]).toEqual([4, 3596]);
});

test("any names and loops can be laid out, with a subgraph inside its node", () => {
  const [leg] = legsAfter(node("a", "started", 1), ...ran("__proto__", 1, 2, "a:a"));
  const drawn = drawing("constructor a", "constructor>a", "a>a", "a>constructor");
  const { boxes, paths } = layoutOf(pictureOf(drawn, [leg?.rows ?? []]));
  const [first, second] = boxes;
  expect(paths.join()).not.toMatch(/NaN|undefined/);
  expect(second?.y).toBeGreaterThan(first?.y ?? Infinity);
  expect(second?.height).toBeGreaterThan(second?.inner?.height ?? Infinity);
});

test.each([
  [-5, "<1 ms"],
  [999, "999 ms"],
  [1254, "1.25 s"],
  [59_990, "1 min"],
  [185_000, "3 min 5 s"],
  [187_300_000, "2 d 4 h"],
])("%i ms is written as %s", (milliseconds, words) => {
  expect(duration(milliseconds)).toBe(words);
});
