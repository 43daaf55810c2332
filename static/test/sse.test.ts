import type { ClientOptions } from "runwire";
import { expect, test } from "vitest";
import { created, FakeSocket, fakeClient, pass, token } from "./fake-socket";

/** A client with no WebSocket. Each ticket is named after the token that it was issued for. */
async function overSse(command = (_ticket?: string) => new Response()) {
  const streams: Stream[] = [];
  class Stream extends FakeSocket {
    constructor(readonly url: string) {
      super();
      streams.push(this);
    }
  }
  let tokens = 0;
  const { client } = fakeClient({
    WebSocket: null,
    EventSource: Stream as unknown as ClientOptions["EventSource"],
    token: () => `token${++tokens}`,
    fetch: async (url, { headers } = {}) => {
      const ticket = new Headers(headers).get("Authorization")?.replace("Bearer ", "for-");
      return String(url).endsWith("/tickets") ? Response.json({ ticket }) : command(ticket);
    },
  });
  await pass();
  const stream = () => streams.at(-1) as Stream;
  stream().greet();
  return { client, streams, stream };
}

test("reauth reopens the one stream from its cursors, with a ticket for a fresh token", async () => {
  const { client, streams, stream } = await overSse();
  client.run("r").subscribe(() => {});
  await pass();
  stream().say(created("r"), token("r", 7, "Hi"), {
    event: "reauth",
    data: { expires_at: "soon" },
  });
  await pass();

  expect(streams.map(({ url, closed }) => [url.split("?")[1], closed])).toEqual([
    ["ticket=for-token1", true],
    ["run=r&heartbeat=2&ticket=for-token1", true],
    ["run=r%3A7&heartbeat=2&ticket=for-token2", false],
  ]);
});

test("a stream has quick pings only while its run executes", async () => {
  const { client, streams, stream } = await overSse();
  async function beat() {
    stream().say({ event: "ping", data: {} });
    await pass(2000);
  }
  client.run("r").subscribe(() => {});
  await pass();
  stream().say(created("r"));
  for (let count = 0; count < 30; count++) await beat();
  stream().say({ event: "status", run_id: "r", seq: 2, data: { status: "waiting" } });
  await beat();
  stream().say({ event: "status", run_id: "r", seq: 3, data: { status: "running" } });
  await pass(4000);

  expect(streams.slice(1).map(({ url }) => url.match(/run=(.*)&ticket/)?.[1])).toEqual([
    "r&heartbeat=2",
    "r%3A2",
    "r%3A3&heartbeat=2",
  ]);
});

test("a stream that dies mid-run is given up in ten seconds", async () => {
  const { client, stream } = await overSse();
  client.run("r").subscribe(() => {});
  await pass();
  stream().say(created("r"), token("r", 2, "Hi"));
  await pass(10_000);
  expect(client.connection.get().status).toBe("reconnecting");
});

test("a proxy's 502 is waited out, and its 413 is a refusal", async () => {
  const statuses = [502, 413];
  const { client, stream } = await overSse(
    () => new Response("<html>", { status: statuses.shift() }),
  );
  const refused = expect(client.command("ping", {})).rejects.toThrow("status 413");
  await pass(1000);
  stream().greet();
  await pass();
  await refused;
});

test("a command never goes under a fresh token that is another user's", async () => {
  const senders: unknown[] = [];
  const { client, stream } = await overSse((sender) => {
    senders.push(sender);
    return Response.json({ event: "nack", data: { code: "unavailable", retryable: true } });
  });
  stream().say({ event: "reauth", data: { expires_at: "soon" } });
  await pass();
  const refused = expect(client.command("start", { message: "Hi" })).rejects.toThrow("another");
  await pass();
  for (let link = 0; link < 2; link++) {
    stream().greet({ identity: "bob" });
    await pass(1000);
  }

  expect(new Set(senders)).toEqual(new Set(["for-token1"]));
  await refused;
});
