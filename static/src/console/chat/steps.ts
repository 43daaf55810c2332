import type { Protocol } from "runwire";
import * as z from "zod/mini";
import { humanize } from "../format";
import { lenient } from "../forms/fields";

const Progress = z.object({
  message: lenient(z.string()),
  status: lenient(z.string()),
  value: lenient(z.union([z.string(), z.number()])),
  current: lenient(z.number()),
  total: lenient(z.number()),
});

export type Step = Protocol.NodeItem & ReturnType<typeof reportOf>;

/** A progress report is the graph's own object. These are the keys that a person can read. */
export function reportOf(progress: unknown) {
  const { message, status, value, current, total } = Progress.parse(progress ?? {});
  const bar = current !== undefined && total !== undefined ? { current, total } : undefined;
  return { words: message ?? status ?? value?.toString(), bar };
}

export function pathOf(node: string, ns: string[] = []): string {
  return [...ns.map((segment) => segment.split(":")[0]), node].join(" › ");
}

/** The steps that have a line: those that reported progress, and those now running side by side. */
export function stepsOf({ nodes, tools }: Protocol.Snapshot): Step[] {
  const around = nodes.flatMap(({ ns = [] }) => ns.map((segment) => segment.split(":")[1]));
  const shownOtherwise = new Set([...around, ...tools.map(({ task_id }) => task_id)]);
  const running = new Set(
    nodes.filter(({ status, task_id }) => status === "started" && !shownOtherwise.has(task_id)),
  );
  return nodes.flatMap((node) => {
    const isParallel = running.size > 1 && running.has(node);
    if (!node.progress && !isParallel) return [];
    const { words, bar } = reportOf(node.progress);
    return words || bar || isParallel ? { ...node, words: words ?? humanize(node.node), bar } : [];
  });
}
