// RUNWIRE_TESTS_SEED=7 gives other histories.

import { expect, test } from "vitest";
import { FakePhone } from "./fake-phone";
import { pass } from "./fake-socket";

const FIRST_SEED = 1000 * Number(process.env.RUNWIRE_TESTS_SEED ?? 0);
const SEEDS = Array.from({ length: 50 }, (_, number) => FIRST_SEED + number);
const THREADS = ["a", "b"];

/** Whole numbers below a bound, from a linear congruential generator's high bits. */
function dice(seed: number): (below: number) => number {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return (below) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * below);
  };
}

test.each(SEEDS)(
  "through any kills, what was saved is done once and in order (%i)",
  async (seed) => {
    const roll = dice(seed);
    const phone = new FakePhone();
    phone.diskDelay = () => roll(6);
    phone.networkDelay = () => roll(8);
    phone.server.refuses = ({ command }) =>
      command === "start" && roll(8) === 0 ? "rate_limited" : undefined;
    const given: { threadId: string; text?: string; id?: string }[] = [];
    const saved = new Set<string | undefined>();

    function launch() {
      const app = phone.launch();
      app.open("a");
      app.storage.unsent.subscribe((unsent) => {
        for (const each of unsent) if (each.saved) saved.add(each.id);
      });
      return app;
    }

    let app = launch();
    function give(threadId: string, text?: string) {
      const answer = text
        ? app.client.command("start", { thread_id: threadId, message: text })
        : app.client.command("delete_thread", { thread_id: threadId });
      answer.catch(() => {});
      given.push({ threadId, text, id: app.storage.unsent.get().at(-1)?.id });
    }

    for (let step = 0; step < 60; step++) {
      const [act, threadId = ""] = [roll(20), THREADS[roll(2)]];
      if (act < 8) give(threadId, `${threadId} ${step}`);
      else if (act < 10) give(threadId);
      else if (act < 12) app.client.reconnect();
      else if (act < 13) phone.online = !phone.online;
      else if (act < 17) {
        app.kill();
        app = launch();
      }
      await pass(roll(60));
    }
    phone.online = true;
    app.client.reconnect();
    await pass(12_000);

    const { started, threads } = phone.server;
    for (const threadId of THREADS) {
      const own = given.filter((each) => each.threadId === threadId);
      const due = own.filter(({ id, text = "" }) => saved.has(id) || started.includes(text));
      const texts = (some: typeof own) => some.flatMap(({ text }) => text ?? []);
      expect(started.filter((text) => text.startsWith(threadId))).toEqual(texts(due));

      // No deletion took effect late, and each that was saved did take effect.
      const left = threads.get(threadId)?.map(({ messages }) => messages[0]?.text) ?? [];
      const since = (at: number) => texts(own.slice(at + 1).filter((each) => due.includes(each)));
      const lastDeletion = own.findLastIndex(({ text }) => !text);
      const lastSavedDeletion = own.findLastIndex(({ id, text }) => !text && saved.has(id));
      expect(left).toEqual(expect.arrayContaining(since(lastDeletion)));
      expect(since(lastSavedDeletion)).toEqual(expect.arrayContaining(left));
    }
    const outstanding = app.storage.unsent
      .get()
      .map(({ command, refusal }) => [command, refusal?.code]);
    // A thread may be deleted when it has no messages.
    expect(outstanding.filter((each) => `${each}` !== "delete_thread,not_found")).toEqual([]);
    expect(phone.errors).toEqual([]);
  },
);
