import { newId } from "runwire";
import { expect, onTestFinished, test, vi } from "vitest";
import { fakeClient, pass } from "./fake-socket";

test("an unanswered start is sent again as it was, and an answered one is not", async () => {
  const { client, sockets, socket } = fakeClient();
  socket().greet();
  const started = client.command("start", { message: "Hi" });
  for (const answer of [false, true, false]) {
    if (answer) socket().reply("start", "ack", { run_id: "r", thread_id: "t" });
    socket().drop();
    await pass(2000);
    socket().greet();
  }

  const [first, second, third] = sockets.map((each) => each.all("start"));
  expect(first?.[0]?.data.run_id).toMatch(/^[0-9a-f]{32}$/);
  expect(second).toEqual(first);
  expect(third).toEqual([]);
  await expect(started).resolves.toEqual({ run_id: "r", thread_id: "t" });
});

test("a retryable refusal is waited out", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const cancelled = client.command("cancel", { run_id: "r" });
  socket().reply("cancel", "nack", { code: "rate_limited", message: "", retryable: true });
  await pass(250);
  expect(socket().all("cancel")).toHaveLength(2);
  socket().reply("cancel", "ack", { status: "cancelling" });
  await expect(cancelled).resolves.toEqual({ status: "cancelling" });
});

test("an update that could take effect twice is not sent twice", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const update = client.command("update_state", { thread_id: "t", values: { count: 1 } });
  socket().drop();
  await expect(update).rejects.toThrow("may have taken effect");
});

test("a command over the limit in bytes is refused without costing the socket", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  await expect(client.command("start", { message: "€".repeat(400) })).rejects.toThrow("1000 bytes");
  expect(socket().all("start")).toEqual([]);
});

test("half an emoji is sent as U+FFFD, and text that only spells one is left alone", () => {
  const { client, socket } = fakeClient();
  socket().greet();
  client.command("start", { message: `${"😀".slice(0, 1)} 😀 \\ud83d` }).catch(() => {});
  expect(socket().all("start")[0]?.data.message).toBe("\ufffd 😀 \\ud83d");
});

test("a nack with no id refuses the oldest unanswered command", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const [unreadable, ping] = [client.command("start", { input: [] }), client.command("ping", {})];
  socket().say({ event: "nack", id: null, data: { code: "invalid", message: "Too deep." } });
  socket().reply("ping", "ack");
  await expect(unreadable).rejects.toThrow("Too deep.");
  await expect(ping).resolves.toEqual({});
});

test("a command keeps the traceparent of the moment when it was given", async () => {
  let traceparent: string | undefined = "the first";
  const { client, socket } = fakeClient({ traceparent: () => traceparent });
  client.command("cancel", { run_id: "a" }).catch(() => {});
  traceparent = undefined;
  client.command("cancel", { run_id: "b" }).catch(() => {});
  await pass();
  socket().greet();

  const [first, second] = socket().all("cancel");
  expect(first).toHaveProperty("traceparent", "the first");
  expect(second).not.toHaveProperty("traceparent");
});

test("what one user left waiting is not sent once the token is another's", async () => {
  const { client, socket } = fakeClient({ token: "changing" });
  async function openAs(identity: string) {
    socket().greet({ authenticated: false });
    await pass();
    socket().reply("auth", "ack", { identity });
  }
  await openAs("ada");
  socket().drop();
  const refused = expect(client.command("start", { message: "Hi" })).rejects.toThrow("another");
  await pass(250);
  await openAs("bob");
  await refused;
  expect(socket().all("start")).toEqual([]);

  client.command("start", { message: "Bob's own" }).catch(() => {});
  expect(socket().all("start")).toHaveLength(1);
});

test("with no crypto, ids come from Expo, and never from Math.random", () => {
  onTestFinished(() => void vi.unstubAllGlobals());
  vi.stubGlobal("crypto", undefined);
  expect(newId).toThrow("the option newId");
  vi.stubGlobal("expo", { uuidv4: () => "from the system" });
  expect(newId()).toBe("from the system");
});
