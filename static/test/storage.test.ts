import { Client } from "runwire";
import { DeviceStorage } from "runwire/storage";
import { expect, test, vi } from "vitest";
import { FakePhone } from "./fake-phone";
import { pass, token } from "./fake-socket";

const DAY_MS = 86_400_000;

const settle = () => pass(500);

/** A phone whose app said these things in the thread `t` and was killed. It is now offline. */
async function after({ said = [] as string[], unsent = [] as string[] }, phone = new FakePhone()) {
  const app = phone.launch();
  const { say } = app.open();
  said.forEach(say);
  await settle();
  phone.online = false;
  app.client.reconnect();
  unsent.forEach(say);
  await settle();
  app.kill();
  return phone;
}

async function online(phone: FakePhone, ...apps: { client: Client }[]) {
  phone.online = true;
  for (const { client } of apps) client.reconnect();
  await settle();
}

test("a cold start offline shows the transcript and the unsent messages, which go later", async () => {
  const phone = await after({ said: ["One"], unsent: ["Two", "Three"] });
  const app = phone.launch();
  const { thread, texts } = app.open();
  await settle();
  expect(texts()).toEqual(["One"]);
  expect(thread.get()).toMatchObject({
    restored: true,
    phase: "submitting",
    unsent: [{ data: { message: "Two" }, saved: true }, { data: { message: "Three" } }],
  });
  expect(app.storage.threads.get()).toEqual([{ threadId: "t", preview: "One" }]);
  expect(app.client.run(thread.get().unsent[0]?.starts ?? "").get().phase).toBe("submitting");

  const counts = new Set<number>();
  thread.subscribe(({ turns, unsent }) => counts.add(turns.length + unsent.length));
  await online(phone, app);
  expect(texts()).toEqual(["One", "Two", "Three"]);
  expect(thread.get()).toMatchObject({ restored: false, phase: "completed", unsent: [] });
  expect([...counts]).toEqual([3]);
  expect(phone.server.all("start").at(-1)?.data.if_busy).toBe("enqueue");
  expect(phone.stored).not.toContain("secret");
});

test("a message is on the disk at every moment from its first write, sent or not", async () => {
  const phone = new FakePhone();
  const { say } = phone.launch().open();
  await settle();
  say("Precious");
  while (!phone.stored.includes("Precious")) await pass();
  for (let moment = 0; moment < 200; moment++) {
    await pass();
    expect(phone.stored).toContain("Precious");
  }
});

test("streaming is saved every few seconds, and goes on from the saved cursor", async () => {
  const phone = new FakePhone();
  phone.server.status = "running";
  const app = phone.launch();
  const { say, thread } = app.open();
  say("Tell a story");
  await settle();
  const [runId = "", writes] = [thread.get().turns[0]?.runId, phone.writes];
  for (let seq = 6; seq <= 305; seq++) {
    app.socket().say(token(runId, seq, "."));
    await pass(20);
  }
  expect(phone.writes - writes).toBe(2);
  app.kill();

  phone.online = false;
  const next = phone.launch();
  const { texts } = next.open();
  await settle();
  const dots = texts()[1]?.length ?? 0;
  expect(dots).toBeGreaterThan(200);
  await online(phone, next);
  expect(phone.server.all("subscribe").at(-1)?.data).toEqual({ run_id: runId, after: 5 + dots });
});

test("a refusal after a restart outlasts the next one, until it is discarded", async () => {
  const phone = await after({ unsent: ["Refused", "Taken"] });
  phone.server.refuses = ({ data }) => (data.message === "Refused" ? "limit_exceeded" : undefined);
  const second = phone.launch();
  await online(phone, second);
  second.kill();

  const third = phone.launch();
  const { thread } = third.open();
  await settle();
  const [refused] = thread.get().unsent;
  expect(thread.get().unsent).toMatchObject([{ refusal: { code: "limit_exceeded" } }]);
  expect(phone.server.all("start").map(({ data }) => data.message)).toEqual(["Refused", "Taken"]);

  third.storage.discard(refused?.id ?? "");
  await settle();
  expect(phone.stored).not.toContain("Refused");
});

test("a waiting message can be discarded, but not one that is on its way", async () => {
  const phone = new FakePhone();
  const { storage, open } = phone.launch();
  const { thread, say } = open();
  await settle();
  say("First");
  const refused = expect(thread.send("Second")).rejects.toThrow("discarded");
  expect(thread.get().unsent.map(({ id }) => storage.discard(id))).toEqual([false, true]);
  await settle();
  await refused;
  expect(phone.server.started).toEqual(["First"]);
});

test.each(["killed", "asleep"])("an answer or a Stop is not sent days late (%s)", async (how) => {
  const phone = new FakePhone();
  phone.server.status = "waiting";
  let app = phone.launch();
  const { say, thread } = app.open();
  say("Refund");
  await settle();
  const data = { approval_id: "a", kind: "value", next: [] };
  app.socket().say({ event: "interrupt", run_id: thread.get().turns[0]?.runId, seq: 6, data });

  app.socket().closed = true; // The link is dead, and nobody knows.
  app.client.command("resume", { answers: { a: true } }).catch(() => {});
  thread.stop().catch(() => {});
  say("Anyone there?");
  await settle();
  if (how === "killed") app.kill();
  vi.setSystemTime(Date.now() + 3 * DAY_MS);
  if (how === "killed") app = phone.launch();
  app.client.wake();
  await settle();

  expect([phone.server.all("resume"), phone.server.all("cancel")]).toEqual([[], []]);
  expect(phone.server.started).toEqual(["Refund"]);
  const late = { threadId: "t", refusal: { message: expect.stringContaining("too long") } };
  expect(app.storage.unsent.get()).toMatchObject([late, late, late]);
});

test("an old message whose ack was lost is not called refused", async () => {
  const phone = new FakePhone();
  const app = phone.launch();
  await settle();
  app.open().say("Arrived");
  while (phone.server.started.length === 0) await pass();
  app.kill();
  expect(phone.stored).toContain("Arrived");
  vi.setSystemTime(Date.now() + 3 * DAY_MS);

  const { storage } = phone.launch();
  await settle();
  expect([storage.unsent.get(), phone.server.all("start").length]).toEqual([[], 1]);
});

test("a command that is unsafe to repeat is never stored", async () => {
  const phone = new FakePhone();
  phone.online = false;
  const { client } = phone.launch();
  client.command("update_state", { thread_id: "t", values: { count: 1 } }).catch(() => {});
  await settle();
  expect(phone.stored).toBe("");
});

test("a thread that is held up delays no other", async () => {
  const phone = new FakePhone();
  phone.server.refuses = ({ data }) => (data.message === "Held" ? "rate_limited" : undefined);
  const app = phone.launch();
  ["Held", "Behind it"].forEach(app.open("t").say);
  app.open("u").say("Elsewhere");
  await settle();
  expect(phone.server.started).toEqual(["Elsewhere"]);
});

test("the next user is shown nothing of the last one's, and sends nothing of theirs", async () => {
  const phone = await after({ said: ["Ada's own"], unsent: ["Ada's unsent"] });
  const bob = phone.launch({ user: "bob" });
  const { thread } = bob.open();
  await settle();
  expect(thread.get()).toMatchObject({ loaded: false, turns: [], unsent: [] });
  await online(phone, bob);
  expect(phone.server.started).toEqual(["Ada's own"]);
});

test.each([1, 4000])("another user's token can't use a storage (disk: %i ms)", async (delay) => {
  const phone = await after({ said: ["Ada's own"], unsent: ["Ada's unsent"] });
  const before = phone.stored;
  phone.online = true;
  phone.diskDelay = () => delay;
  phone.server.refuses = ({ command }) => (command === "get_thread" ? "not_found" : undefined);
  const { client, open } = phone.launch({ user: "ada", identity: "bob" });
  open();
  await pass(60_000);

  expect(client.connection.get()).toMatchObject({
    status: "unauthenticated",
    refusal: { message: "The token is not that of this storage's user." },
  });
  expect(phone.server.all("start").map(({ from }) => from)).toEqual(["ada"]);
  expect(phone.stored).toBe(before);
});

test("a message waits through a refused token, and goes once there is a better one", async () => {
  const phone = new FakePhone();
  const app = phone.launch();
  const sent = app.open().thread.send("Hi");
  await pass(6);
  const data = { code: "unauthenticated", message: "Expired.", retryable: false };
  app.socket().say({ event: "nack", id: "link-1", data });
  await settle();
  expect(app.client.connection.get().status).toBe("unauthenticated");

  app.client.wake();
  await settle();
  await expect(sent).resolves.toMatchObject({ thread_id: "t" });
});

test.each([0, 3, 12, 25, 40])("signing out %i ms after a message leaves nothing", async (ms) => {
  const phone = await after({ said: ["One"], unsent: ["Two"] });
  phone.online = true;
  const { client, storage, open } = phone.launch();
  const { say } = open();
  await settle();
  say("Three");
  await pass(ms);
  await Promise.all([storage.clear(), pass(10_000)]);
  expect([phone.disk.size, client.connection.get().status]).toEqual([0, "closed"]);
});

test("a redaction replaces the saved words at once", async () => {
  const phone = new FakePhone();
  phone.server.status = "running";
  const app = phone.launch();
  const { say, thread } = app.open();
  say("My card is 4111");
  await settle();
  const run_id = thread.get().turns[0]?.runId;
  const data = { message_id: run_id, role: "user", text: "My card is ****" };
  app.socket().say({ event: "message", run_id, seq: 6, data });
  await pass(50);
  expect(phone.stored).toContain("****");
  expect(phone.stored).not.toContain("is 4111");
});

test.each([true, false])("what was redacted meanwhile is replaced (shown: %s)", async (shown) => {
  const phone = await after({ said: ["My card is 4111"] });
  const [message] = phone.server.threads.get("t")?.[0]?.messages ?? [];
  Object.assign(message ?? {}, { text: "My card is ****" });
  const data = { thread_id: "t", run_id: "later", message: "From a laptop" };
  phone.server.answer({ id: 1, command: "start", data }, "ada");
  const app = phone.launch();
  if (shown) app.open();
  await settle();
  await online(phone, app);
  expect(phone.stored).toContain("From a laptop");
  expect(phone.stored).not.toContain("is 4111");
});

test.each(["here", "elsewhere", "elsewhere, while shown"])(
  "a thread deleted %s is erased",
  async (how) => {
    const phone = await after({ said: ["Forget me"] });
    if (how !== "here") phone.server.threads.delete("t");
    const app = phone.launch();
    if (how.endsWith("shown")) app.open();
    await online(phone, app);
    if (how === "here")
      await Promise.all([app.client.command("delete_thread", { thread_id: "t" }), settle()]);
    expect(phone.stored).not.toContain("Forget me");
    expect(app.storage.threads.get()).toEqual([]);
  },
);

test("only the newest turns of the newest threads are kept, and no huge command", async () => {
  const phone = new FakePhone();
  const app = phone.launch();
  for (let number = 0; number < 22; number++) {
    const { say, leave } = app.open(`t${number}`);
    say(`Thread ${number}.`);
    await settle();
    leave();
  }
  const { say } = app.open("long");
  for (const letter of "abc") say(letter.repeat(40_000));
  await settle();
  expect(app.storage.threads.get()).toHaveLength(20);
  expect(
    ["Thread 2.", "Thread 3.", "a".repeat(99), "b".repeat(99)].map((text) =>
      phone.stored.includes(text),
    ),
  ).toEqual([false, true, false, true]);

  phone.online = false;
  app.client.reconnect();
  ["x".repeat(600_000), "Small"].forEach(say);
  await settle();
  expect(app.storage.unsent.get().map(({ saved }) => saved)).toEqual([false, true]);
  await online(phone, app);
  expect(phone.server.started.slice(-2).map(({ length }) => length)).toEqual([600_000, 5]);
});

test("on a full disk transcripts give way to a message, which is sent in any case", async () => {
  const phone = await after({ said: ["x".repeat(2000)] });
  phone.capacity = phone.stored.length;
  const app = phone.launch();
  const { say, thread } = app.open();
  await settle();
  say("Fits");
  await settle();
  say("y".repeat(5000));
  await settle();
  expect(thread.get().unsent.map(({ saved }) => saved)).toEqual([true, false]);
  expect(phone.errors).not.toEqual([]);

  await online(phone, app);
  expect(phone.server.started).toHaveLength(3);
});

test("a store that never answers stops no conversation", async () => {
  const phone = new FakePhone();
  phone.diskDelay = () => DAY_MS;
  const { say, texts } = phone.launch().open();
  ["One", "Two"].forEach(say);
  await pass(10_000);
  expect(texts()).toEqual(["One", "Two"]);
});

test.each(['{"commands": [', "7", "[null, {}]", '{"commands": [null, {"id": "x"}]}'])(
  "records that hold %s are taken as empty",
  async (garbage) => {
    const phone = await after({ said: ["One"] });
    for (const key of phone.disk.keys()) phone.disk.set(key, garbage);
    await after({ unsent: ["Two"] }, phone);
    const app = phone.launch();
    const { texts } = app.open();
    await online(phone, app);
    expect(texts()).toEqual(["One", "Two"]);
  },
);

test("two tabs keep each other's messages, and one sends what the other left", async () => {
  const phone = new FakePhone();
  phone.online = false;
  const [left, right] = [phone.launch(), phone.launch()];
  for (const [tab, text] of [
    [left, "One"],
    [right, "Two"],
    [left, "Three"],
  ] as const) {
    tab.open().say(text);
    await settle();
  }
  left.kill();
  await online(phone, right);
  expect(phone.server.started.toSorted()).toEqual(["One", "Three", "Two"]);
  expect(phone.server.started.filter((text) => text !== "Two")).toEqual(["One", "Three"]);
});

test("a restored message that one tab discards is not sent by the other", async () => {
  const phone = await after({ unsent: ["Never mind"] });
  const [left, right] = [phone.launch(), phone.launch()];
  await settle();
  left.storage.discard(left.storage.unsent.get()[0]?.id ?? "");
  await settle();
  await online(phone, right);
  expect([phone.server.started, right.storage.unsent.get()]).toEqual([[], []]);
});

test("a store may be synchronous, and its keys suit SecureStore and name one user", async () => {
  vi.useFakeTimers();
  const disk = new Map<string, string>();
  const store = {
    getItem: (key: string) => disk.get(key) ?? null,
    setItem: (key: string, value: string) => disk.set(key, value),
    removeItem: (key: string) => disk.delete(key),
  };
  class WebSocket {
    addEventListener() {}
    send() {}
    close() {}
  }
  for (const user of ["a.b", "a_2e-b", "auth0|a@b"]) {
    const storage = new DeviceStorage(store, { user });
    const client = new Client({ url: "http://gateway.test", WebSocket, storage });
    const refused = expect(client.command("start", { message: "Hi" })).rejects.toThrow("closed");
    client.close();
    await refused;
    await pass();
  }
  vi.useRealTimers();
  expect([...disk.keys()]).toEqual(Array(3).fill(expect.stringMatching(/^[\w.-]+$/)));
});
