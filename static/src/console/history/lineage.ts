// `get_history` lists the checkpoints of all branches by time. This finds the tree in that list.

import type { Protocol } from "runwire";

/** Where a section's oldest checkpoint comes from, if not from the one that is listed below it. */
export type Origin =
  | { kind: "start" }
  | { kind: "split" | "continued"; parent: Protocol.Checkpoint }
  | { kind: "unread"; parentId: string };

/** Neighbouring checkpoints of one run, newest first. A run that saved none has an empty one. */
export interface Section {
  key: string;
  runId: string | null;
  run: Protocol.RunSummary | undefined;
  at: string;
  checkpoints: Protocol.Checkpoint[];
  origin?: Origin;
}

/** Both lists are newest first. `hasEarlier` says that there are checkpoints before these. */
export function sectionsOf(
  checkpoints: Protocol.Checkpoint[],
  runs: Protocol.RunSummary[],
  hasEarlier: boolean,
): Section[] {
  const runsById = new Map(runs.map((run) => [run.run_id, run]));
  const byId = new Map(checkpoints.map((each) => [each.checkpoint_id, each]));
  const oldestChild = new Map(checkpoints.map((each) => [each.parent_checkpoint_id, each]));

  function originOf(checkpoint: Protocol.Checkpoint, below?: Protocol.Checkpoint) {
    const parentId = checkpoint.parent_checkpoint_id;
    if (!parentId) return below || hasEarlier ? ({ kind: "start" } as const) : undefined;
    if (!below || parentId === below.checkpoint_id) return undefined;
    const parent = byId.get(parentId);
    // If all have been read, it was pruned.
    if (!parent) return hasEarlier ? ({ kind: "unread", parentId } as const) : undefined;
    const kind = oldestChild.get(parentId) === checkpoint ? "continued" : "split";
    return { kind, parent } as const;
  }

  const sections: Section[] = [];
  let gathered: Protocol.Checkpoint[] = [];
  for (const [index, checkpoint] of checkpoints.entries()) {
    const { checkpoint_id: key, run_id: runId, created_at: at } = checkpoint;
    const below = checkpoints[index + 1];
    gathered.push(checkpoint);
    if (below?.run_id === runId) continue;
    const origin = originOf(checkpoint, below);
    const run = runsById.get(runId ?? "");
    sections.push({ key, runId, run, at, checkpoints: gathered, origin });
    gathered = [];
  }

  const listed = new Set(sections.map(({ runId }) => runId));
  const since = hasEarlier ? Date.parse(sections.at(-1)?.at ?? "") : 0;
  for (const run of runs) {
    const { run_id: runId, created_at: at } = run;
    if (listed.has(runId) || Date.parse(at) < since) continue;
    const older = sections.findIndex((each) => Date.parse(each.at) < Date.parse(at));
    const section = { key: runId, runId, run, at, checkpoints: [] };
    sections.splice(older < 0 ? sections.length : older, 0, section);
  }
  return sections;
}

/** The ids of the checkpoints that lead to the newest one of any of these runs. */
export function branchOf(checkpoints: Protocol.Checkpoint[], runIds: Set<string>): Set<string> {
  const branch = new Set<string>();
  let next = checkpoints.find(({ run_id }) => run_id && runIds.has(run_id))?.checkpoint_id;
  for (const { checkpoint_id, parent_checkpoint_id } of checkpoints) {
    if (checkpoint_id !== next) continue;
    branch.add(checkpoint_id);
    next = parent_checkpoint_id ?? undefined;
  }
  return branch;
}
