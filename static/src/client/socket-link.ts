import type { Envelope, Link, LinkOwner, Outgoing, Subscription } from "./link.js";
import type { SocketLike } from "./options.js";
import type { Commands, Hello, Nack, Results, Watch } from "./protocol.js";
import { nack } from "./refusal.js";

interface Expected<Result> {
  ack?(result: Result): void;
  nack?(reason: Nack): void;
}

/** Events and commands over one WebSocket. */
export class SocketLink implements Link {
  readonly #socket: SocketLike;
  readonly #owner: LinkOwner;
  /** In the order sent. The link's own ids are strings, and never meet the outbox's numbers. */
  readonly #unanswered = new Map<string | number, Expected<unknown>>();
  /** Until a subscription is `live`, what comes for its run is left over from an earlier one. */
  readonly #runs = new Map<string, { subscription?: Subscription; live: boolean }>();
  #watch: { filter?: Watch; id?: string } = {};
  #token: string | undefined;
  #hello: Hello | undefined;
  #count = 0;

  constructor(Socket: new (url: string) => SocketLike, owner: LinkOwner) {
    this.#owner = owner;
    this.#socket = new Socket(`${owner.url.replace(/^http/, "ws")}/ws`);
    this.#socket.addEventListener("close", owner.lost);
    this.#socket.addEventListener("error", owner.lost);
    this.#socket.addEventListener("message", ({ data }) => {
      const frame: Envelope[] = JSON.parse(String(data));
      owner.received(frame.filter((envelope) => this.#take(envelope)));
    });
  }

  send({ id, text, starts }: Outgoing): void {
    // Starting a run subscribes to it.
    this.#unanswered.set(id, { ack: () => starts && this.#runs.set(starts, { live: true }) });
    this.#socket.send(text);
  }

  sync(): void {
    const { subscriptions, watch } = this.#owner.interests();
    const wanted = new Set(subscriptions.map(({ runId }) => runId));
    for (const runId of this.#runs.keys()) {
      if (wanted.has(runId)) continue;
      this.#runs.delete(runId);
      this.#request("unsubscribe", { run_id: runId });
    }
    for (const subscription of subscriptions) this.#subscribe(subscription);
    if (watch !== this.#watch.filter) this.#rewatch(watch);
  }

  probe(): void {
    this.#request("ping", {});
  }

  close(): void {
    this.#socket.close();
  }

  /** Does the link's part for an envelope, and says whether the owner should have it too. */
  #take(envelope: Envelope): boolean {
    switch (envelope.event) {
      case "hello":
        this.#hello = envelope.data;
        if (envelope.data.authenticated && !envelope.data.provisional) this.#open();
        else this.#authenticate().catch(this.#owner.lost);
        return true;
      case "ping":
        return true;
      case "reauth":
        // If no fresh token can be had, the socket closes at expiry and the next link asks again.
        this.#authenticate().catch(() => {});
        return false;
      case "ack":
      case "nack":
        return this.#settle(envelope);
      case "runs":
      case "runs_end":
      case "run":
      case "thread":
        return envelope.data.watch_id === this.#watch.id;
      default:
        return this.#runs.get(envelope.run_id ?? "")?.live === true;
    }
  }

  #settle(reply: Envelope & { event: "ack" | "nack" }): boolean {
    if (reply.run_id && reply.id == null) return true;
    // A command that the server could not read is answered in its turn, but without its id.
    reply.id ??= this.#unanswered.keys().next().value ?? "";
    const expected = this.#unanswered.get(reply.id);
    this.#unanswered.delete(reply.id);
    if (reply.event === "ack") expected?.ack?.(reply.data);
    if (typeof reply.id === "number") return true;
    if (reply.event === "nack" && reply.data.retryable) this.#owner.lost();
    else if (reply.event === "nack") expected?.nack?.(reply.data);
    return false;
  }

  async #authenticate(): Promise<void> {
    const token = await this.#owner.token();
    if (!token && !this.#token) {
      if (this.#hello?.provisional) this.#open();
      else this.#owner.refused(nack("unauthenticated", "This server needs a token."));
    }
    if (!token || token === this.#token) return;
    this.#token = token;
    this.#request(
      "auth",
      { token },
      {
        ack: (caller) => this.#open(caller),
        nack: this.#owner.refused,
      },
    );
  }

  #open(caller: object = {}): void {
    if (this.#hello) this.#owner.opened({ ...this.#hello, ...caller });
  }

  #subscribe(subscription: Subscription): void {
    const known = this.#runs.get(subscription.runId);
    if (known && !known.subscription) known.subscription = subscription;
    if (known?.subscription === subscription) return;
    const run = { subscription, live: false };
    const run_id = subscription.runId;
    this.#runs.set(run_id, run);
    this.#request(
      "subscribe",
      { run_id, after: subscription.after() },
      {
        ack: () => {
          run.live = true;
        },
        nack: (data) => this.#owner.received([{ event: "nack", run_id, data }]),
      },
    );
  }

  #rewatch(filter: Watch | undefined): void {
    if (this.#watch.id) this.#request("unwatch", { watch_id: this.#watch.id });
    this.#watch = { filter };
    if (!filter) return;
    this.#request("watch", filter, {
      ack: ({ watch_id }) => {
        if (this.#watch.filter === filter) this.#watch.id = watch_id;
        else this.#request("unwatch", { watch_id });
      },
      nack: (data) => this.#owner.received([{ event: "nack", data }]),
    });
  }

  #request<Name extends keyof Commands>(
    command: Name,
    data: Commands[Name],
    expected: Expected<Results[Name]> = {},
  ): void {
    const id = `link-${++this.#count}`;
    this.#unanswered.set(id, expected);
    this.#socket.send(JSON.stringify({ id, command, data }));
  }
}
