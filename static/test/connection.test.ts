import type { Client } from "runwire";
import { expect, test, vi } from "vitest";
import { fakeClient, HEARTBEAT_MS, pass, unusedClient } from "./fake-socket";

const USES: Record<string, (client: Client) => unknown> = {
  command: (client) => client.command("ping", {}).catch(() => {}),
  connection: (client) => client.connection.subscribe(() => {}),
  run: (client) => client.run("r").subscribe(() => {}),
  log: (client) => client.log("r").subscribe(() => {}),
  thread: (client) => client.thread("t").subscribe(() => {}),
  watch: (client) => client.watch().subscribe(() => {}),
  wake: (client) => client.wake(),
  reconnect: (client) => client.reconnect(),
};

test.each(Object.entries(USES))("a client connects at its first use: %s", (_, use) => {
  const { client, sockets } = unusedClient();
  const stores = [client.connection, client.run("r"), client.thread("t"), client.watch()];
  for (const store of stores) store.get();
  expect([sockets.length, vi.getTimerCount()]).toEqual([0, 0]);

  use(client);
  expect(sockets).toHaveLength(1);
});

test("a client that is closed before its first use never connects", () => {
  const { client, sockets } = unusedClient();
  client.close();
  for (const use of Object.values(USES)) use(client);
  expect(sockets).toEqual([]);
});

test("only a client that is used needs a transport", () => {
  const { client } = unusedClient({ WebSocket: null });
  for (const use of Object.values(USES)) expect(() => use(client)).toThrow("needs a WebSocket");
});

test("attempts grow further apart, up to a ceiling, and never evenly", async () => {
  const { sockets, socket } = fakeClient();
  for (let attempt = 0; attempt < 12; attempt++) {
    socket().drop();
    await vi.advanceTimersToNextTimerAsync();
  }
  const waits = sockets
    .slice(1)
    .map(({ createdAt }, index) => createdAt - (sockets[index]?.createdAt ?? 0));

  expect(waits[0]).toBeLessThanOrEqual(250);
  expect(Math.min(...waits.slice(6))).toBeGreaterThanOrEqual(5000);
  expect(Math.max(...waits)).toBeLessThanOrEqual(10_000);
  expect(new Set(waits.slice(6)).size).toBeGreaterThan(1);
});

test("pings keep a socket, and two missed ones lose it", async () => {
  const { client, sockets, socket } = fakeClient();
  socket().greet();
  for (let beat = 0; beat < 5; beat++) {
    await pass(HEARTBEAT_MS);
    socket().say({ event: "ping", data: {} });
  }
  expect(sockets).toHaveLength(1);

  await pass(2 * HEARTBEAT_MS + 2000);
  expect(sockets.map(({ closed }) => closed)).toEqual([true, false]);
  expect(client.connection.get().status).toBe("reconnecting");
});

test("a return from sleep is noticed by the clock, though no timer ran", async () => {
  const { sockets, socket } = fakeClient();
  socket().greet();
  vi.setSystemTime(Date.now() + 3_600_000);
  await pass(1500);
  expect(sockets).toHaveLength(2);
});

test("waking probes an open socket, and gives up on it sooner", async () => {
  const { client, sockets, socket } = fakeClient();
  socket().greet();
  client.wake();
  expect(socket().all("ping")).toHaveLength(1);
  await pass(9000);
  expect(sockets).toHaveLength(2);
});

test("waking cuts the backoff short", () => {
  const { client, sockets, socket } = fakeClient();
  socket().drop();
  client.wake();
  expect(sockets).toHaveLength(2);
});

test("a socket that has worked gets more tries before the fallback", async () => {
  const fetch = vi.fn(() => new Promise<Response>(() => {}));
  const { socket } = fakeClient({ fetch, EventSource: vi.fn() });
  socket().greet();
  for (let attempt = 0; attempt < 3; attempt++) {
    socket().drop();
    await vi.advanceTimersToNextTimerAsync();
  }
  expect(fetch).not.toHaveBeenCalled();

  socket().drop();
  await pass();
  expect(fetch).toHaveBeenCalledWith("http://gateway.test/tickets", expect.anything());
});

test("commands wait for the token to be accepted, and a fresh one follows reauth", async () => {
  const tokens = ["first", "second", "second"];
  const { client, socket } = fakeClient({ token: async () => tokens.shift() });
  const answered = client.command("ping", {});
  socket().greet({ authenticated: false });
  await pass();
  expect(socket().sent.map(({ command }) => command)).toEqual(["auth"]);

  socket().reply("auth", "ack", { identity: "ada", scopes: [] });
  socket().reply("ping", "ack");
  await answered;
  for (let warning = 0; warning < 2; warning++) {
    socket().say({ event: "reauth", data: {} });
    await pass();
  }
  expect(
    socket()
      .all("auth")
      .map(({ data }) => data.token),
  ).toEqual(["first", "second"]);
});

test("a refused token stops the attempts and fails commands, until the client is woken", async () => {
  const { client, sockets, socket } = fakeClient({ token: "stale" });
  socket().greet({ authenticated: false });
  await pass();
  socket().reply("auth", "nack", { code: "unauthenticated", message: "No.", retryable: false });
  await pass(60_000);
  expect(sockets).toHaveLength(1);
  await expect(client.command("ping", {})).rejects.toMatchObject({ code: "unauthenticated" });

  client.wake();
  socket().greet();
  expect(client.connection.get().status).toBe("open");
});

test("a closed client leaves no timer, and rejects what was in flight", async () => {
  const { client } = fakeClient();
  const pending = client.command("ping", {});
  client.close();
  client.wake();
  await expect(pending).rejects.toMatchObject({ code: "unavailable", retryable: false });
  expect(vi.getTimerCount()).toBe(0);
});

test("a guest's socket opens as it is, unless there is a token to send", async () => {
  const guest = fakeClient();
  const member = fakeClient({ token: "secret" });
  for (const { socket } of [guest, member]) socket().greet({ provisional: true });
  await pass(0);

  expect(guest.client.connection.get().status).toBe("open");
  expect(member.client.connection.get().status).toBe("connecting");
  member.socket().reply("auth", "ack", { identity: "ann" });
  expect(member.client.connection.get()).toMatchObject({ status: "open", identity: "ann" });
});
