import {
  type Envelope,
  type Link,
  type LinkOwner,
  nextBytes,
  type Outgoing,
  type Subscription,
} from "./link.js";
import type { EventSourceLike } from "./options.js";
import type { Nack, Watch } from "./protocol.js";
import { nack } from "./refusal.js";

const POST_TIMEOUT_MS = 60_000;
/** A stream can't be asked for a word, so while a run executes it is asked for frequent pings. */
const QUICK_HEARTBEAT_SECONDS = "2";

type Source = new (url: string) => EventSourceLike;

/** Events over one EventSource, which is reopened to follow more. Commands go by `POST`. */
export class SseLink implements Link {
  readonly #Source: Source;
  readonly #fetch: typeof fetch;
  readonly #owner: LinkOwner;
  readonly #closed = new AbortController();
  /** Commands wait for each other, so that they take effect in order, as on a socket. */
  #posting = Promise.resolve();
  #source: EventSourceLike | undefined;
  #runs = new Map<string, Subscription>();
  #watch: Watch | undefined;
  /** For commands. A new one waits in `#ticketed` until a `hello` has said whose it is. */
  #token: string | undefined;
  #ticketed: { token?: string; ticket?: string } = {};
  #warnedOf: string | undefined;
  #quick = false;

  constructor(Source: Source, send: typeof fetch, owner: LinkOwner) {
    this.#Source = Source;
    this.#fetch = send;
    this.#owner = owner;
    this.#authenticate().catch(owner.lost);
  }

  send({ id, text }: Outgoing): void {
    this.#posting = this.#posting.then(() => this.#command(id, text)).catch(this.#owner.lost);
  }

  sync(): void {
    const { subscriptions, watch } = this.#owner.interests();
    const grown = subscriptions.some((wanted) => this.#runs.get(wanted.runId) !== wanted);
    this.#runs = new Map(subscriptions.map((wanted) => [wanted.runId, wanted]));
    if (grown || watch !== this.#watch) this.#open();
  }

  probe(): void {
    if (!this.#quick) this.#open();
  }

  close(): void {
    this.#closed.abort();
    this.#source?.close();
  }

  async #authenticate(): Promise<void> {
    const token = await this.#owner.token();
    const response = await this.#post("tickets", "{}", token);
    if (response.status === 401) {
      const { error }: { error: Nack } = await response.json();
      return this.#owner.refused(error);
    }
    if (!response.ok) return this.#owner.lost();
    this.#ticketed = { token, ticket: (await response.json()).ticket };
    this.#open();
  }

  /** A ticket can expire before its token does, so a new one is due even for the same token. */
  async #reauthenticate(expiresAt: string): Promise<void> {
    if (expiresAt === this.#warnedOf) return;
    this.#warnedOf = expiresAt;
    await this.#authenticate();
  }

  #open(): void {
    if (this.#closed.signal.aborted) return;
    const { subscriptions, watch } = this.#owner.interests();
    this.#runs = new Map(subscriptions.map((wanted) => [wanted.runId, wanted]));
    this.#watch = watch;
    this.#source?.close();
    this.#quick = this.#owner.load() === "light";
    const heartbeat = this.#quick ? QUICK_HEARTBEAT_SECONDS : undefined;
    const fields = { watch: watch && "1", ...watch, heartbeat, ticket: this.#ticketed.ticket };
    const source = new this.#Source(`${this.#owner.url}/events?${query(subscriptions, fields)}`);
    this.#source = source;
    // Its own reconnection would reuse an old ticket, and has no backoff.
    source.addEventListener("error", () => source === this.#source && this.#owner.lost());
    source.addEventListener("message", ({ data }) => {
      if (source !== this.#source) return;
      const frame: Envelope[] = JSON.parse(String(data));
      this.#owner.received(frame.filter((envelope) => this.#take(envelope)));
    });
  }

  /** Does the link's part for an envelope, and says whether the owner should have it too. */
  #take(envelope: Envelope): boolean {
    if (envelope.event === "hello") {
      this.#token = this.#ticketed.token;
      this.#owner.opened(envelope.data);
    }
    const isHeartbeat = envelope.event === "ping" && !nextBytes(envelope);
    if (isHeartbeat && this.#quick && this.#owner.load() === "idle") this.#open();
    // If no fresh token can be had, the stream ends at expiry and the next link asks again.
    if (envelope.event === "reauth") this.#reauthenticate(envelope.data.expires_at).catch(() => {});
    return !envelope.run_id || this.#runs.has(envelope.run_id);
  }

  async #command(id: number, text: string): Promise<void> {
    const timer = setTimeout(this.#owner.lost, POST_TIMEOUT_MS);
    const posted = this.#post("commands", text, this.#token);
    const response = await posted.finally(() => clearTimeout(timer));
    const body = await response.json().catch(() => ({}));
    const { ok, status } = response;
    if (status === 401 || (!body.event && (ok || status >= 500))) return this.#owner.lost();
    // What is not an envelope was refused before its command was read, perhaps by a proxy.
    const data = body.error ?? nack("invalid", `The request was refused with status ${status}.`);
    this.#owner.received([{ ...(body.event ? body : { event: "nack", data }), id }]);
  }

  #post(route: string, body: string, token: string | undefined): Promise<Response> {
    const headers: Record<string, string> = { "Content-Type": "application/json" };
    if (token) headers.Authorization = `Bearer ${token}`;
    const { signal } = this.#closed;
    return this.#fetch(`${this.#owner.url}/${route}`, { method: "POST", headers, body, signal });
  }
}

/** Written by hand because React Native's `URLSearchParams` is incomplete. */
function query(
  subscriptions: Subscription[],
  fields: Record<string, string | null | undefined>,
): string {
  const runs = subscriptions.map(({ runId, after }) => {
    const cursor = after();
    return ["run", cursor === undefined ? runId : `${runId}:${cursor}`];
  });
  return [...runs, ...Object.entries(fields)]
    .flatMap(([name, value]) => (value ? `${name}=${encodeURIComponent(value)}` : []))
    .join("&");
}
