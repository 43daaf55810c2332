// Sends each kept command until the server has answered it, in this life of the app or a later one.
//
// The server takes these commands once, however often they come. So a command goes out while it is
// still being written, and a kill between the `ack` and the removal only has it sent again. But the
// next command of that thread waits for the removal. Otherwise a `delete_thread` that came back
// after a kill could delete what was said after it.

import type { Parts, Unsent } from "../client/keeper.js";
import type { Nack, Snapshot } from "../client/protocol.js";
import { nack, Refusal } from "../client/refusal.js";
import type { UnsentList } from "./unsent.js";

const TOO_OLD = nack("conflict", "It waited too long for a connection, and won't be sent now.");
const DISCARDED = nack("conflict", "It was discarded.");

interface Caller {
  resolve(result: unknown): void;
  reject(refusal: Refusal): void;
}

interface Owner {
  /** In milliseconds. */
  maxAge: number;
  /** Whether there is a link, and it is known to be this user's. */
  maySend(): boolean;
  /** Awaited between a command's `ack` and its removal. */
  taken(command: Unsent): Promise<void>;
}

export class Sender {
  readonly #parts: Parts;
  readonly #list: UnsentList;
  readonly #owner: Owner;
  readonly #callers = new Map<string, Caller>();
  readonly #sending = new Map<string, Unsent>();
  /** The commands that can't have reached the server yet: given to this client, and never sent. */
  readonly #untried = new Set<string>();

  constructor(parts: Parts, list: UnsentList, owner: Owner) {
    this.#parts = parts;
    this.#list = list;
    this.#owner = owner;
  }

  add(command: Unsent): Promise<unknown> {
    const answer = this.#answerTo(command);
    this.#untried.add(command.id);
    void this.#list.put(command);
    return answer;
  }

  /** Returns false if it is on its way at this moment. */
  discard(id: string): boolean {
    const isRefused = this.#list.commands.get().some((each) => each.id === id && each.refusal);
    if (this.#sending.has(id) && !isRefused) return false;
    this.#reject(id, DISCARDED);
    void this.#list.remove(id);
    return true;
  }

  /** Rejects the promises. The commands stay in the list, for the next client. */
  close(reason: Nack): void {
    for (const id of this.#callers.keys()) this.#reject(id, reason);
  }

  /** Shows restored runs as `submitting`, and keeps them from being followed before they exist. */
  noteRestored(): void {
    const waiting = this.#waiting;
    for (const command of waiting) {
      const { id, starts } = command;
      if (!starts || this.#callers.has(id) || this.#sending.has(id)) continue;
      const phase = command.command === "retry" ? "retrying" : "submitting";
      this.#parts.runs.start(starts, phase, () => this.#answerTo(command)).catch(() => {});
    }
    // Another tab has dealt with the rest.
    const ids = new Set(waiting.map(({ id }) => id));
    for (const id of this.#callers.keys()) {
      if (!ids.has(id) && !this.#sending.has(id)) this.#resolve(id, undefined);
    }
  }

  /** Sends the first of each thread. One whose thread is unknown may be of any. */
  sendDue(): void {
    if (!this.#owner.maySend()) return;
    const ahead = new Set([...this.#sending.values()].map(({ threadId }) => threadId));
    for (const command of this.#waiting) {
      const { threadId } = command;
      const waits = threadId ? ahead.has(threadId) || ahead.has(undefined) : ahead.size > 0;
      ahead.add(threadId);
      if (!waits) void this.#deliver(command);
    }
  }

  get #waiting(): Unsent[] {
    return this.#list.commands.get().filter(({ refusal }) => !refusal);
  }

  async #deliver(command: Unsent): Promise<void> {
    const { id } = command;
    this.#sending.set(id, command);
    try {
      this.#resolve(id, await this.#ask(command));
      await this.#owner.taken(command);
      await this.#list.remove(id);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (!error.retryable) {
        const refusal = { ...nack(error.code, error.message), fields: error.fields };
        this.#reject(id, refusal);
        await this.#list.put({ ...command, refusal });
      }
    }
    this.#sending.delete(id);
    this.sendDue();
  }

  async #ask(command: Unsent): Promise<unknown> {
    const mayHaveArrived = !this.#untried.delete(command.id);
    if (Date.now() - command.at > this.#owner.maxAge) return this.#askAfter(command);
    try {
      return await this.#parts.outbox.add(command, "return");
    } catch (error) {
      const isGone = error instanceof Refusal && error.code === "not_found";
      if (isGone && mayHaveArrived && command.command === "delete_thread") return {};
      throw error;
    }
  }

  /** A command that is too old to send may have started its run long ago. */
  async #askAfter({ starts }: Unsent): Promise<unknown> {
    if (!starts) throw new Refusal(TOO_OLD);
    try {
      const read = { command: "get_run", data: { run_id: starts } };
      const { run_id, thread_id } = (await this.#parts.outbox.add(read, "return")) as Snapshot;
      return { run_id, thread_id };
    } catch (error) {
      throw error instanceof Refusal && error.code === "not_found" ? new Refusal(TOO_OLD) : error;
    }
  }

  #answerTo({ id }: Unsent): Promise<unknown> {
    return new Promise((resolve, reject) => this.#callers.set(id, { resolve, reject }));
  }

  #resolve(id: string, result: unknown): void {
    this.#callers.get(id)?.resolve(result);
    this.#callers.delete(id);
  }

  #reject(id: string, reason: Nack): void {
    this.#callers.get(id)?.reject(new Refusal(reason));
    this.#callers.delete(id);
    this.#untried.delete(id);
  }
}
