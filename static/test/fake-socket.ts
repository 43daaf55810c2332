// For what depends on time, which a test can wind forward only with no real network in the way.
// tests/browser has the same client against a real server.

import { Client, type ClientOptions } from "runwire";
import { onTestFinished, vi } from "vitest";

export interface Sent {
  id: string | number;
  command: string;
  data: Record<string, unknown>;
}

export const HEARTBEAT_MS = 15_000;

export class FakeSocket extends EventTarget {
  readonly sent: Sent[] = [];
  readonly createdAt = Date.now();
  closed = false;

  send(text: string): void {
    this.sent.push(JSON.parse(text));
  }

  close(): void {
    this.closed = true;
  }

  say(...frame: object[]): void {
    this.dispatchEvent(new MessageEvent("message", { data: JSON.stringify(frame) }));
  }

  greet({
    authenticated = true,
    provisional = false,
    identity = undefined as string | undefined,
    max_subscriptions = 1000,
    max_command_bytes = 1000,
  } = {}): void {
    const limits = { max_command_bytes, max_subscriptions, max_sse_subscriptions: 100 };
    this.say({
      event: "hello",
      data: { heartbeat: HEARTBEAT_MS / 1000, authenticated, provisional, identity, limits },
    });
  }

  /** Answers the last command of that name. */
  reply(command: string, event: "ack" | "nack", data: object = {}): void {
    this.say({ event, id: this.all(command).at(-1)?.id, data });
  }

  all(command: string): Sent[] {
    return this.sent.filter((each) => each.command === command);
  }

  drop(): void {
    this.dispatchEvent(new Event("close"));
  }
}

/** A client that has begun to connect. */
export function fakeClient(options: Partial<ClientOptions> = {}) {
  const fake = unusedClient(options);
  fake.client.wake();
  return fake;
}

/** A client on a fake clock, with every socket that it has made so far. */
export function unusedClient(options: Partial<ClientOptions> = {}) {
  vi.useFakeTimers();
  const sockets: FakeSocket[] = [];
  class Recorded extends FakeSocket {
    constructor() {
      super();
      sockets.push(this);
    }
  }
  const WebSocket = Recorded as unknown as ClientOptions["WebSocket"];
  const client = new Client({
    url: "http://gateway.test",
    WebSocket,
    EventSource: null,
    ...options,
  });
  onTestFinished(() => {
    client.close();
    vi.useRealTimers();
  });
  return { client, sockets, socket: () => sockets.at(-1) as FakeSocket };
}

export const pass = (milliseconds = 1) => vi.advanceTimersByTimeAsync(milliseconds);

export function created(run_id: string) {
  return { event: "created", run_id, seq: 1, data: { thread_id: "t", graph: "g", at: "" } };
}

export function token(run_id: string, seq: number, text: string) {
  return { event: "token", run_id, seq, data: { message_id: "m", node: "n", text } };
}
