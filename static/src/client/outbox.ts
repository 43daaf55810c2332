import { backoff } from "./backoff.js";
import { toJson } from "./json.js";
import type { Link, Outgoing, Reply } from "./link.js";
import type { Load } from "./liveness.js";
import type { Nack } from "./protocol.js";
import { nack, Refusal } from "./refusal.js";

const UNSURE = nack(
  "unavailable",
  "The connection was lost, and the command may have taken effect.",
);

const CUT_OFF: Nack = { ...UNSURE, retryable: true };
/** A command of this size may take seconds to cross a poor network. */
const LARGE_CHARS = 16_000;

export interface Command {
  command: string;
  data: object;
  traceparent?: string;
  /** The id of the run that it starts, if it starts one. */
  starts?: string;
}

/**
 * What becomes of a command when its link is lost. `repeat` is for those that the server takes only
 * once, however often they come. `return` rejects it as retryable, for its sender to decide.
 */
type IfCutOff = "repeat" | "refuse" | "return";

interface Pending extends Outgoing {
  ifCutOff: IfCutOff;
  sent?: boolean;
  refusals: number;
  timer?: ReturnType<typeof setTimeout>;
  resolve(result: unknown): void;
  reject(refusal: Refusal): void;
}

/** Holds each command until the server answers it, and sends it again on every new link. */
export class Outbox {
  readonly #pending = new Map<unknown, Pending>();
  readonly #maxBytes: () => number;
  #link: Link | undefined;
  #refusal: Nack | undefined;
  #count = 0;

  constructor(maxBytes: () => number) {
    this.#maxBytes = maxBytes;
  }

  get load(): Load {
    if ([...this.#pending.values()].some(({ text }) => text.length > LARGE_CHARS)) return "heavy";
    return this.#pending.size > 0 ? "light" : "idle";
  }

  add({ command, data, traceparent, starts }: Command, ifCutOff: IfCutOff): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#refusal) throw new Refusal(this.#refusal);
      const id = ++this.#count;
      const text = toJson({ id, command, data, traceparent });
      const pending = { id, text, starts, ifCutOff, refusals: 0, resolve, reject };
      this.#pending.set(id, pending);
      this.#send(pending);
    });
  }

  /** A link is on its way, so commands wait for it rather than fail. */
  expectLink(): void {
    this.#refusal = undefined;
  }

  opened(link: Link): void {
    this.#link = link;
    this.#refusal = undefined;
    for (const pending of this.#pending.values()) this.#send(pending);
  }

  closed(reason?: Nack): void {
    this.#link = undefined;
    this.#refusal = reason;
    for (const pending of this.#pending.values()) {
      clearTimeout(pending.timer);
      if (pending.ifCutOff === "return") this.#refuse(pending, CUT_OFF);
      else if (reason) this.#refuse(pending, reason);
      else if (pending.sent && pending.ifCutOff === "refuse") this.#refuse(pending, UNSURE);
    }
  }

  settle(reply: Reply): void {
    const pending = this.#pending.get(reply.id);
    if (!pending) return;
    if (reply.event === "ack") {
      this.#pending.delete(pending.id);
      pending.resolve(reply.data);
    } else if (reply.data.retryable) {
      pending.sent = false;
      pending.timer = setTimeout(() => this.#send(pending), backoff(pending.refusals++));
    } else {
      this.#refuse(pending, reply.data);
    }
  }

  #send(pending: Pending): void {
    if (!this.#link) return;
    // The server would close the socket, and the command would then be sent again for ever.
    const limit = this.#maxBytes();
    if (new TextEncoder().encode(pending.text).length > limit) {
      this.#refuse(pending, nack("invalid", `The command is larger than ${limit} bytes.`));
    } else {
      pending.sent = true;
      this.#link.send(pending);
    }
  }

  #refuse(pending: Pending, reason: Nack): void {
    this.#pending.delete(pending.id);
    pending.reject(new Refusal(reason));
  }
}
