import { backoff } from "./backoff.js";
import {
  type Envelope,
  type Interests,
  isReply,
  type Link,
  type LinkOwner,
  nextBytes,
} from "./link.js";
import { Liveness, type Load } from "./liveness.js";
import type { ClientOptions } from "./options.js";
import type { Hello, Limits, Nack } from "./protocol.js";
import { nack } from "./refusal.js";
import { SocketLink } from "./socket-link.js";
import { SseLink } from "./sse-link.js";
import { Cell } from "./store.js";

/** A link that lasted this long was a success, so the backoff starts over. */
const SETTLED_MS = 5_000;
/** Where a socket has worked, one failure is more likely a restart than a block. */
const FAILURES_BEFORE_FALLBACK = 3;

const ANOTHER_USER = nack("unauthenticated", "The token is now another user's.");

type Transport = "websocket" | "sse";

interface Attempt {
  transport: Transport;
  link?: Link;
  openedAt?: number;
}

export interface ConnectionState {
  /** After `unauthenticated`, only `wake()` tries again. `closed` is final. */
  status: "connecting" | "open" | "reconnecting" | "unauthenticated" | "closed";
  /** Why it is `unauthenticated` or `closed`. */
  refusal?: Nack;
  /** This and what follows are those of the last link that opened. */
  transport?: Transport;
  identity?: string;
  scopes?: string[];
  limits?: Limits;
  /** Whether the caller may be allowed to use threads that someone else owns. */
  sharing?: boolean;
}

/** The rest of the client, as the connection sees it. */
export interface Peer {
  /** At most `room` subscriptions. */
  interests(room: number): Interests;
  load(): Load;
  opened(link: Link): void;
  received(envelopes: Envelope[]): void;
  /** The link is gone. With a reason, what waits must not go by another. */
  closed(reason?: Nack): void;
}

/** Keeps one link open: picks its transport, notices its death, and replaces it. */
export class Connection {
  readonly state = new Cell<ConnectionState>({ status: "connecting" });
  readonly #options: ClientOptions;
  readonly #peer: Peer;
  readonly #liveness = new Liveness({
    load: () => this.#peer.load(),
    probe: () => this.#current?.link?.probe(),
    lost: () => this.#lost(),
  });
  #current: Attempt | undefined;
  #nextAttempt: ReturnType<typeof setTimeout> | undefined;
  #failures = 0;

  constructor(options: ClientOptions, peer: Peer) {
    const { WebSocket = globalThis.WebSocket, EventSource = globalThis.EventSource } = options;
    if (!/^https?:\/\//.test(options.url)) {
      throw new TypeError("Runwire's url must begin with http:// or https://.");
    }
    this.#options = { ...options, WebSocket, EventSource };
    this.#peer = peer;
  }

  open(): void {
    if (!this.#options.WebSocket && !this.#options.EventSource) {
      throw new TypeError("Runwire needs a WebSocket or an EventSource: pass one as an option.");
    }
    if (!this.#isTakenCareOf) this.#connect();
  }

  sync(): void {
    if (this.#current?.openedAt) this.#current.link?.sync();
  }

  /** Checks the link now, or makes a new one if it is missing or has been silent too long. */
  wake(): void {
    if (this.#current && !this.#liveness.overdue) this.#liveness.woken();
    else this.reconnect();
  }

  reconnect(): void {
    const { status } = this.state.get();
    if (this.#current) this.#drop(status === "open" ? "reconnecting" : status);
    if (this.#isTakenCareOf) return;
    this.#failures = 0;
    this.#connect();
  }

  /** Gives up the link, and makes no other until `wake`. */
  refuse(reason: Nack): void {
    this.#drop("unauthenticated", reason);
  }

  close(): void {
    this.#drop("closed", nack("unavailable", "The client is closed."));
  }

  /** When a link is dropped, a listener may close or wake the client. */
  get #isTakenCareOf(): boolean {
    return Boolean(this.#current) || this.state.get().status === "closed";
  }

  #connect(transport: Transport = this.#options.WebSocket ? "websocket" : "sse"): void {
    const { WebSocket, EventSource, fetch: send = globalThis.fetch } = this.#options;
    const attempt: Attempt = { transport };
    this.#current = attempt;
    clearTimeout(this.#nextAttempt);
    this.#liveness.connecting();
    const owner = this.#owner(attempt);
    try {
      if (transport === "websocket" && WebSocket) attempt.link = new SocketLink(WebSocket, owner);
      else if (EventSource)
        attempt.link = new SseLink(EventSource, (...args) => send(...args), owner);
    } catch {
      // Some browsers throw where a policy forbids the socket, and others report it later.
      this.#lost();
    }
  }

  /** Once a link has been replaced, what it still reports is ignored. */
  #owner(attempt: Attempt): LinkOwner {
    const { url, token } = this.#options;
    const current =
      <Args extends unknown[]>(handle: (...args: Args) => void) =>
      (...args: Args) => {
        if (this.#current === attempt) handle(...args);
      };
    return {
      url: url.replace(/\/+$/, ""),
      token: async () => (typeof token === "function" ? token() : token),
      interests: () => this.#peer.interests(this.#room(attempt.transport)),
      load: () => this.#peer.load(),
      opened: current((hello) => this.#opened(attempt, hello)),
      received: current((envelopes) => {
        // Over SSE a reply comes by another road, and says nothing of the stream's health.
        const posted = attempt.transport === "sse" && envelopes.some(isReply);
        if (!posted) this.#liveness.heard(nextBytes(envelopes[0]));
        this.#peer.received(envelopes);
      }),
      refused: current((reason) => this.refuse(reason)),
      lost: current(() => this.#lost()),
    };
  }

  #room(transport: Transport): number {
    const { limits } = this.state.get();
    if (!limits) return 0;
    // On a socket, the watch counts as a subscription.
    return transport === "sse" ? limits.max_sse_subscriptions : limits.max_subscriptions - 1;
  }

  #opened(attempt: Attempt, { heartbeat, identity, scopes, limits, sharing }: Hello): void {
    const first = !attempt.openedAt;
    attempt.openedAt ??= Date.now();
    this.#liveness.opened(heartbeat);
    const before = this.state.get();
    // A socket refuses another user's token. An SSE stream is opened anew with it, and can't.
    if (!first && attempt.transport === "sse" && before.identity !== identity) {
      this.#lost();
      return;
    }
    const changedHands = before.status === "reconnecting" && before.identity !== identity;
    if (changedHands) this.#peer.closed(ANOTHER_USER);
    const { transport } = attempt;
    this.state.set({ status: "open", transport, identity, scopes, limits, sharing });
    if (first && attempt === this.#current && attempt.link) {
      attempt.link.sync();
      this.#peer.opened(attempt.link);
    }
  }

  #lost(): void {
    const { transport, openedAt } = this.#current ?? {};
    const { status, transport: worked } = this.state.get();
    const blocked =
      transport === "websocket" &&
      !openedAt &&
      (worked !== "websocket" || this.#failures >= FAILURES_BEFORE_FALLBACK);
    if (openedAt && Date.now() - openedAt > SETTLED_MS) this.#failures = 0;
    this.#drop(status === "open" ? "reconnecting" : status);
    if (this.#isTakenCareOf) return;
    if (blocked && this.#options.EventSource) this.#connect("sse");
    else this.#nextAttempt = setTimeout(() => this.#connect(), backoff(this.#failures++));
  }

  #drop(status: ConnectionState["status"], reason?: Nack): void {
    const link = this.#current?.link;
    this.#current = undefined;
    clearTimeout(this.#nextAttempt);
    this.#liveness.stop();
    link?.close();
    this.#peer.closed(reason);
    const before = this.state.get();
    const refusal = reason ?? (status === before.status ? before.refusal : undefined);
    this.state.set({ ...before, status, refusal });
  }
}
