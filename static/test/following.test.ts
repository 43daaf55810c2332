import { expect, test } from "vitest";
import { created, fakeClient, pass, token } from "./fake-socket";

const listen = () => {};

test("listeners share one subscription, which survives a leave and return in one tick", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const first = client.run("r").subscribe(listen);
  await pass();
  first();
  const others = [client.run("r").subscribe(listen), client.run("r").subscribe(listen)];
  await pass();
  expect(socket().sent.map(({ command }) => command)).toEqual(["subscribe"]);

  for (const leave of others) leave();
  await pass();
  expect(socket().all("unsubscribe")).toHaveLength(1);
});

test("events in the ack's own frame reach a listener that comes after the await", async () => {
  const { client, socket } = fakeClient({ newId: () => "r" });
  socket().greet();
  const started = client.command("start", { message: "Hi" });
  expect(client.run("r").get().phase).toBe("submitting");
  socket().say(
    { event: "ack", id: 1, data: { run_id: "r" } },
    created("r"),
    token("r", 2, "Hello"),
  );
  client.run((await started).run_id).subscribe(listen);
  await pass();

  expect(client.run("r").get().snapshot?.messages[0]?.text).toBe("Hello");
  expect(socket().all("subscribe")).toEqual([]);
});

test("past the server's limit, an older run waits until a newer one ends", async () => {
  const { client, socket } = fakeClient();
  socket().greet({ max_subscriptions: 2 });
  for (const runId of ["old", "new"]) client.run(runId).subscribe(listen);
  await pass();
  socket().reply("subscribe", "ack");
  socket().say(created("new"), { event: "done", run_id: "new", seq: 2, data: {} });
  await pass();
  expect(
    socket()
      .all("subscribe")
      .map(({ data }) => data.run_id),
  ).toEqual(["new", "old"]);
});

test("watches share one that is wide enough, and each keeps its own runs' highest seq", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const watches = ["a", "b"].map((thread_id) => client.watch({ thread_id, graph: "g" }));
  for (const watch of watches) watch.subscribe(listen);
  await pass();
  expect(
    socket()
      .all("watch")
      .map(({ data }) => data),
  ).toEqual([{ graph: "g" }]);

  const run = (seq: number, status: string) => ({
    watch_id: "w",
    run_id: "r",
    thread_id: "a",
    graph: "g",
    seq,
    status,
  });
  socket().reply("watch", "ack", { watch_id: "w" });
  socket().say({ event: "runs", data: { watch_id: "w", runs: [run(2, "running")] } });
  socket().say(
    { event: "run", data: run(9, "completed") },
    { event: "run", data: run(5, "waiting") },
  );
  expect(watches.map((watch) => watch.get().runs?.map(({ status }) => status))).toEqual([
    ["completed"],
    [],
  ]);
});

test("a listener that throws costs no other run its events", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  client.run("a").subscribe(({ snapshot }) => {
    if (snapshot) throw new Error("a bug in the app");
  });
  client.run("b").subscribe(listen);
  await pass();
  for (const { id } of socket().all("subscribe")) socket().say({ event: "ack", id, data: {} });
  socket().say(created("a"), created("b"));

  expect(client.run("b").get().phase).toBe("running");
  await expect(pass()).rejects.toThrow("a bug in the app");
});

test("a thread is submitting until its new turn is shown, whichever read shows it", async () => {
  const { client, socket } = fakeClient({ newId: () => "r" });
  socket().greet();
  const thread = client.thread("t");
  const phases: string[] = [];
  thread.subscribe(({ phase }) => phase !== phases.at(-1) && phases.push(phase));
  await pass();
  socket().reply("watch", "ack", { watch_id: "w" });
  socket().say({ event: "runs", data: { watch_id: "w", runs: [] } });

  const sent = thread.send("Hi");
  socket().reply("start", "ack", { run_id: "r" });
  await pass();
  const run = { run_id: "r", thread_id: "t", seq: 1, status: "queued" };
  socket().say({ event: "run", data: { ...run, watch_id: "w" } });
  for (const { id } of socket().all("get_thread")) {
    socket().say({ event: "ack", id, data: { runs: [{ ...run, siblings: ["r"] }] } });
    await pass();
  }
  await sent;

  expect(phases).toEqual(["idle", "submitting", "running"]);
});

test("a set that comes in pages is shown once it is whole", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const shown: unknown[] = [];
  client.watch({}).subscribe(({ runs }) => runs && shown.push(runs.map(({ run_id }) => run_id)));
  await pass();
  const run = (run_id: string) => ({ watch_id: "w", run_id, seq: 1, status: "running" });
  socket().reply("watch", "ack", { watch_id: "w" });
  socket().say({ event: "runs", data: { watch_id: "w", runs: [run("a"), run("b")], more: true } });
  socket().say({ event: "run", data: { ...run("b"), deleted: true } });
  socket().say({ event: "run", data: run("c") }, { event: "runs_end", data: { watch_id: "w" } });
  socket().say({ event: "run", data: run("d") });

  expect(shown).toEqual([
    ["a", "c"],
    ["a", "c", "d"],
  ]);
});

test("a thread follows pages that the server cut short, and has every unfinished run", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const thread = client.thread("t");
  thread.subscribe(listen);
  await pass();
  socket().reply("watch", "ack", { watch_id: "w" });
  socket().say({ event: "runs", data: { watch_id: "w", runs: [] } });
  for (let turn = 30; turn >= 5; turn--) {
    await pass();
    const run = { run_id: `r${turn}`, seq: 1, status: turn > 5 ? "queued" : "completed" };
    const id = socket().all("get_thread").at(-1)?.id;
    socket().say({ event: "ack", id, data: { runs: [run], cursor: `r${turn - 1}` } });
  }
  await pass();

  const { turns, hasEarlier } = thread.get();
  expect([turns.length, turns[0]?.runId, hasEarlier]).toEqual([26, "r5", true]);
  expect(socket().all("get_thread")).toHaveLength(26);
});

test("a watch keeps its threads' latest titles, also when the set is sent afresh", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const watches = [client.watch(), client.watch({ thread_id: "other" })];
  for (const watch of watches) watch.subscribe(listen);
  await pass();
  const titles = () => watches.map((watch) => watch.get().threads?.get("t")?.title);
  const set = { event: "runs", data: { watch_id: "w", runs: [] } };
  const named = (title: string, second: number) => ({
    event: "thread",
    data: { watch_id: "w", thread_id: "t", title, updated_at: `2026-01-01T00:00:0${second}.000Z` },
  });
  socket().reply("watch", "ack", { watch_id: "w" });
  socket().say(set, named("Later", 2), named("Earlier", 1));
  expect(titles()).toEqual(["Later", undefined]);

  socket().say(set);
  expect(titles()).toEqual(["Later", undefined]);
});

test("a watch keeps only the thousand threads that changed last", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const watch = client.watch();
  watch.subscribe(listen);
  await pass();
  socket().reply("watch", "ack", { watch_id: "w" });
  socket().say({ event: "runs", data: { watch_id: "w", runs: [] } });

  for (const number of [...Array(1000).keys(), 0, 1000]) {
    socket().say({ event: "thread", data: { watch_id: "w", thread_id: `t${number}` } });
  }

  const { threads } = watch.get();
  expect([threads?.size, threads?.has("t0"), threads?.has("t1")]).toEqual([1000, true, false]);
});
