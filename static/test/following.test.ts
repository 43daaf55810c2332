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
