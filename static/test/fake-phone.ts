// A phone whose app can be killed at any moment of a fake clock, and a small model of the server.
// tests/browser/test_phone.py and tests/examples/test_expo.py have the real server.

import { Client, type Protocol } from "runwire";
import { DeviceStorage, type DeviceStorageOptions, type KeyValueStore } from "runwire/storage";
import { onTestFinished, vi } from "vitest";
import { FakeSocket, type Sent } from "./fake-socket";

type Data = Record<string, string>;

class Nacked extends Error {}

export class FakeServer {
  readonly threads = new Map<string, Protocol.Turn[]>();
  /** Every command that came, with its sender. */
  readonly received: (Sent & { from: string })[] = [];
  /** The messages that started a run, in order. */
  readonly started: string[] = [];
  /** The code that a command is refused with, if any. */
  refuses: (sent: Sent) => string | undefined = () => undefined;
  /** What a new run's status is. */
  status: Protocol.Turn["status"] = "completed";
  readonly #runs = new Map<string, Protocol.Turn>();

  all(command: string) {
    return this.received.filter((each) => each.command === command);
  }

  answer(sent: Sent, from: string): object[] {
    this.received.push({ ...sent, from });
    const { id, command, data } = sent;
    try {
      const code = this.refuses(sent);
      if (code) throw new Nacked(code);
      const ack = { event: "ack", id, data: this.#do(command, data as Data) };
      if (command === "watch") return [ack, { event: "runs", data: { watch_id: "w", runs: [] } }];
      return [ack];
    } catch (error) {
      if (!(error instanceof Nacked)) throw error;
      const code = error.message;
      return [
        { event: "nack", id, data: { code, message: code, retryable: code === "rate_limited" } },
      ];
    }
  }

  #do(command: string, { thread_id = "", run_id = "", message = "", limit = "20" }: Data): object {
    const runs = this.threads.get(thread_id);
    const run = this.#runs.get(run_id);
    switch (command) {
      case "watch":
        return { watch_id: "w" };
      case "get_run":
        if (!run) throw new Nacked("not_found");
        return run;
      case "get_thread":
        if (!runs) throw new Nacked("not_found");
        return { runs: runs.slice(-limit) };
      case "delete_thread":
        if (!this.threads.delete(thread_id)) throw new Nacked("not_found");
        return {};
      case "start":
        if (run && !runs?.includes(run)) throw new Nacked("conflict");
        if (!run) this.#start(thread_id, run_id, message);
        return { run_id, thread_id };
      default:
        return {};
    }
  }

  #start(thread_id: string, run_id: string, text: string): void {
    const run: Protocol.Turn = {
      ...{ run_id, thread_id, graph: "g", status: this.status, seq: 5, siblings: [run_id] },
      ...{ tools: [], ui: [], approvals: [], nodes: [], created_at: "", updated_at: "" },
      messages: [{ message_id: run_id, role: "user", text, seq: 1 }],
    };
    this.#runs.set(run_id, run);
    this.threads.set(thread_id, [...(this.threads.get(thread_id) ?? []), run]);
    this.started.push(text);
  }
}

export class FakePhone {
  readonly server = new FakeServer();
  readonly disk = new Map<string, string>();
  readonly errors: unknown[] = [];
  online = true;
  writes = 0;
  /** In characters. */
  capacity = Infinity;
  /** Milliseconds for each half of a call to the store, and of a round trip. */
  diskDelay = () => 1;
  networkDelay = () => 5;

  constructor() {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
  }

  get stored(): string {
    return [...this.disk.values()].join("\n");
  }

  /** Starts the app. The server takes its token for `identity`. */
  launch(options: Partial<DeviceStorageOptions> & { identity?: string } = {}) {
    const { user = "ada", identity = user } = options;
    const life = { over: false };
    const sockets: FakeSocket[] = [];
    const onError = (error: unknown) => this.errors.push(error);
    const storage = new DeviceStorage(this.#store(life), { onError, ...options, user });
    const WebSocket = this.#socketClass(identity, sockets);
    const token = "a secret token";
    const client = new Client({ url: "http://gateway.test", WebSocket, token, storage });
    const socket = () => sockets.at(-1) as FakeSocket;

    function open(threadId = "t") {
      const thread = client.thread(threadId);
      const leave = thread.subscribe(() => {});
      const say = (text: string) => void thread.send(text).catch(() => {});
      const texts = () =>
        thread.get().turns.flatMap(({ snapshot }) => snapshot?.messages.map(({ text }) => text));
      return { thread, leave, say, texts };
    }

    /** Nothing that the app does from now on reaches the disk or the network. */
    function kill() {
      life.over = true;
      client.close();
    }

    return { client, storage, socket, open, kill };
  }

  #store(life: { over: boolean }): KeyValueStore {
    const wait = () =>
      new Promise<void>((resolve) => setTimeout(() => life.over || resolve(), this.diskDelay()));
    const slowly = async <T>(act: () => T) => {
      await wait();
      const result = act();
      await wait();
      return result;
    };
    return {
      getItem: (key) => slowly(() => this.disk.get(key)),
      removeItem: (key) => slowly(() => this.disk.delete(key)),
      setItem: (key, value) =>
        slowly(() => {
          const others = this.stored.length - (this.disk.get(key)?.length ?? 0);
          if (others + value.length > this.capacity) throw new Error("The disk is full.");
          this.writes++;
          this.disk.set(key, value);
        }),
    };
  }

  #socketClass(identity: string, sockets: FakeSocket[]) {
    const phone = this;
    class Wired extends FakeSocket {
      #last = 0;

      constructor() {
        super();
        sockets.push(this);
        const greeting = { authenticated: false, max_command_bytes: 1e7 };
        this.#carry(() => (phone.online ? this.greet(greeting) : this.drop()));
      }

      override send(text: string): void {
        const sent: Sent = JSON.parse(text);
        const authenticated = [{ event: "ack", id: sent.id, data: { identity } }];
        this.#carry(() => {
          const frame =
            sent.command === "auth" ? authenticated : phone.server.answer(sent, identity);
          const copy: object[] = JSON.parse(JSON.stringify(frame));
          this.#carry(() => this.say(...copy));
        });
      }

      /** In order, as TCP does. */
      #carry(arrive: () => void): void {
        this.#last = Math.max(this.#last, Date.now() + phone.networkDelay());
        setTimeout(() => this.closed || arrive(), this.#last - Date.now());
      }
    }
    return Wired as never;
  }
}
