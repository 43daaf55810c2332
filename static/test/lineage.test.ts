import type { Protocol } from "runwire";
import { expect, test } from "vitest";
import { branchOf, sectionsOf } from "../src/console/history/lineage";

const at = (second: number) => new Date(second * 1000).toISOString();

/** Each is an id, its parent's and its run's, oldest first. An id is also the second it was made. */
function history(...made: [id: number, parent: number | null, run: string][]) {
  return made.toReversed().map(
    ([id, parent, run_id]) =>
      ({
        checkpoint_id: `${id}`,
        parent_checkpoint_id: parent === null ? null : `${parent}`,
        run_id,
        created_at: at(id),
      }) as Protocol.Checkpoint,
  );
}

// b is regenerated as c, d goes on from b, and e is the first turn over again.
const TREE = history(
  [1, null, "a"],
  [2, 1, "a"],
  [3, 2, "b"],
  [4, 2, "c"],
  [5, 3, "d"],
  [6, null, "e"],
);

function origins(checkpoints: Protocol.Checkpoint[], hasEarlier: boolean) {
  return sectionsOf(checkpoints, [], hasEarlier).map(({ runId, origin }) =>
    [runId, origin?.kind, origin && "parent" in origin ? origin.parent.checkpoint_id : undefined]
      .filter(Boolean)
      .join(" "),
  );
}

test("a run says where it began, unless that is the line below it", () => {
  expect(origins(TREE, false)).toEqual(["e start", "d continued 3", "c split 2", "b", "a"]);
});

test("a parent that is not listed has yet to be read, or was pruned", () => {
  expect(origins(TREE.slice(0, 3), true)).toEqual(["e start", "d unread", "c"]);
  expect(origins(TREE.slice(0, 3), false)).toEqual(["e start", "d", "c"]);
});

test("a branch leads back from the newest checkpoint of the chat's turns", () => {
  expect([...branchOf(TREE, new Set(["b", "d", "queued"]))]).toEqual(["5", "3", "2", "1"]);
  expect([...branchOf(TREE, new Set(["c"]))]).toEqual(["4", "2", "1"]);
  expect([...branchOf(TREE, new Set(["unread"]))]).toEqual([]);
});

test("a run that saved no checkpoint is listed by its time, within what has been read", () => {
  const runs = [9, 2.5, 0].map(
    (second) => ({ run_id: `${second}s`, created_at: at(second) }) as Protocol.RunSummary,
  );
  const listed = (hasEarlier: boolean) =>
    sectionsOf(TREE.slice(3), runs, hasEarlier).map(({ runId }) => runId);
  expect(listed(false)).toEqual(["9s", "b", "2.5s", "a", "0s"]);
  expect(listed(true)).toEqual(["9s", "b", "2.5s", "a"]);
});
