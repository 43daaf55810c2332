import { expect, test, vi } from "vitest";
import { created, fakeClient, HEARTBEAT_MS, pass, token } from "./fake-socket";

const WARNING = { event: "ping", data: { next_bytes: 1e6 } };

/** A client that follows the run `r`, which is executing. */
async function streaming(options = {}) {
  const fake = fakeClient(options);
  fake.socket().greet();
  fake.client.run("r").subscribe(() => {});
  await pass();
  fake.socket().reply("subscribe", "ack");
  fake.socket().say(created("r"));
  return fake;
}

test.each([0, 1, 500, 999])("a link that dies mid-run is replaced in 10 s (%i)", async (at) => {
  const { sockets, socket } = await streaming();
  await pass(at);
  socket().say(token("r", 2, "Hi"));
  await pass(10_000);
  expect(sockets.map(({ closed }) => closed)).toEqual([true, false]);
});

test("a command that is written to a dead link is sent by another in 10 s", async () => {
  const { client, socket, sockets } = fakeClient();
  socket().greet();
  await pass(2500);
  client.command("get_run", { run_id: "r" }).catch(() => {});
  await pass(10_000);
  expect(sockets).toHaveLength(2);
});

test("a quiet tool keeps its link, even if each probe takes four seconds to answer", async () => {
  const { sockets, socket } = await streaming();
  for (let probe = 1; probe <= 20; probe++) {
    while (socket().all("ping").length < probe) await pass(100);
    await pass(4000);
    socket().reply("ping", "ack");
  }
  expect(sockets).toHaveLength(1);
});

test("nothing is sent while tokens flow, or while a run waits for a person", async () => {
  const { sockets, socket } = await streaming();
  for (let seq = 2; seq < 30; seq++) {
    await pass(1000);
    socket().say(token("r", seq, "."));
  }
  socket().say({ event: "status", run_id: "r", seq: 30, data: { status: "waiting" } });
  for (let beat = 0; beat < 10; beat++) {
    await pass(HEARTBEAT_MS);
    socket().say({ event: "ping", data: {} });
  }
  expect(sockets.map(({ sent }) => sent.map(({ command }) => command))).toEqual([["subscribe"]]);
});

test("nor is anything sent for a run that is queued behind one that waits", async () => {
  const { client, socket } = await streaming();
  client.run("next").subscribe(() => {});
  await pass();
  socket().reply("subscribe", "ack");
  socket().say(created("next"));
  socket().say({ event: "status", run_id: "r", seq: 2, data: { status: "waiting" } });
  await pass(HEARTBEAT_MS);
  expect(socket().all("ping")).toEqual([]);
});

test.each(["a large frame", "an upload"])("%s on a slow network costs no link", async (what) => {
  const { client, sockets, socket } = await streaming({ fetch: () => new Promise(() => {}) });
  if (what === "a large frame") socket().say(WARNING);
  else void client.upload(new Blob(["photo"]));
  client.wake();
  await pass(2 * HEARTBEAT_MS);
  expect(sockets).toHaveLength(1);
});

test("a large command on a slow network costs no link", async () => {
  const { client, sockets, socket } = fakeClient();
  socket().greet({ max_command_bytes: 1e6 });
  client.command("start", { message: "x".repeat(100_000) }).catch(() => {});
  await pass(2 * HEARTBEAT_MS);
  expect(sockets).toHaveLength(1);
});

test("a frame that outlasts two heartbeats gets more time on the next link", async () => {
  const { client, sockets, socket } = await streaming();
  socket().say(WARNING);
  await pass(2 * HEARTBEAT_MS + 2000);
  socket().greet();
  socket().reply("subscribe", "ack");
  socket().say({ event: "ping", data: { next_bytes: 20_000 } });
  socket().say(created("r"));
  socket().say(WARNING);
  await pass(4 * HEARTBEAT_MS);
  socket().say(token("r", 2, "Long"));
  expect([sockets.length, client.run("r").get().snapshot?.seq]).toEqual([2, 2]);

  await pass(10_000);
  expect(sockets).toHaveLength(3);
});

test("waking after a missed heartbeat reconnects at once, with no probe", () => {
  const { client, sockets, socket } = fakeClient();
  socket().greet();
  vi.setSystemTime(Date.now() + 60_000);
  client.wake();
  expect(sockets.map(({ closed, sent }) => [closed, sent.length])).toEqual([
    [true, 0],
    [false, 0],
  ]);
});

test("a change of network replaces the link at once, and the run goes on from its cursor", async () => {
  const { client, sockets, socket } = await streaming();
  socket().say(token("r", 7, "Hi"));
  client.reconnect();
  socket().greet();
  expect(sockets).toHaveLength(2);
  expect(socket().all("subscribe")[0]?.data).toEqual({ run_id: "r", after: 7 });
});
