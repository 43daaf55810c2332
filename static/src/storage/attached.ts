import { storableJson } from "../client/json.js";
import type { Parts, Unsent } from "../client/keeper.js";
import type { Command } from "../client/outbox.js";
import { nack } from "../client/refusal.js";
import type { Cell } from "../client/store.js";
import { KeptThreads } from "./kept-threads.js";
import { type KeyValueStore, Records } from "./records.js";
import { Sender } from "./sender.js";
import { type SavedThread, Transcripts } from "./transcripts.js";
import { isKept, UnsentList } from "./unsent.js";

export interface DeviceStorageOptions {
  /** Your own id for whoever is signed in. Each user's records are apart. Never a token. */
  user: string;
  /** Milliseconds after which a waiting command is refused rather than sent. By default, a day. */
  maxAge?: number;
  /** Told when the store fails. The client goes on from memory. By default, `console.warn`. */
  onError?: (error: unknown) => void;
}

/** By default, the server remembers a deleted run's id for this long at least. */
const DAY_MS = 86_400_000;

const ANOTHER_USER = nack("unauthenticated", "The token is not that of this storage's user.");

/** All that a command may name its thread by. */
interface Names {
  thread_id?: string | null;
  run_id?: string | null;
  from_run_id?: string;
  answers?: object;
}

/** A storage at work. It lets a link be used only once that is known to be its own user's. */
export class Attached {
  readonly parts: Parts;
  readonly records: Records;
  readonly sender: Sender;
  readonly threads: KeptThreads;
  readonly #list: UnsentList;
  readonly #saved: Cell<SavedThread[]>;
  /** The connection's state when the record was last read for it. */
  #checked: object | undefined;

  constructor(
    parts: Parts,
    store: KeyValueStore,
    { user, maxAge = DAY_MS, onError = console.warn }: DeviceStorageOptions,
    unsent: Cell<Unsent[]>,
    saved: Cell<SavedThread[]>,
  ) {
    this.parts = parts;
    this.#saved = saved;
    this.records = new Records(store, [parts.url.replace(/\/+$/, ""), user], onError);
    const transcripts = new Transcripts(saved, this.records);
    this.#list = new UnsentList(unsent, this.records, () => transcripts.forgetAll());
    this.threads = new KeptThreads(parts.outbox, this.records, transcripts, () => this.#isOwnUser);
    this.sender = new Sender(parts, this.#list, {
      maxAge,
      maySend: () => this.#checked === this.#connection && this.#isOwnUser,
      taken: (command) => this.#taken(command),
    });
    void this.#list.sync();
    void this.records.inTurn(() => transcripts.index());
    unsent.subscribe(() => this.#proceed());
    parts.connection.state.subscribe(() => this.#connectionChanged());
  }

  keep({ command, data, ...rest }: Command): Promise<unknown> | undefined {
    if (!isKept(command) || this.#connection.status === "closed") return;
    const copy = JSON.parse(storableJson(data));
    // Messages that were written in a tunnel arrive together, and must not refuse each other.
    if (command === "start") copy.if_busy ??= "enqueue";
    const [id, threadId, at] = [this.parts.newId(), this.#threadOf(copy), Date.now()];
    return this.sender.add({ ...rest, id, command, data: copy, threadId, at, saved: false });
  }

  get #connection() {
    return this.parts.connection.state.get();
  }

  get #isOwnUser(): boolean {
    return this.#connection.identity === this.#list.identity;
  }

  async #connectionChanged(): Promise<void> {
    const connection = this.#connection;
    if (connection.status !== "open") {
      this.threads.flush();
      if (connection.status === "closed" && connection.refusal)
        this.sender.close(connection.refusal);
      return;
    }
    this.#list.identity ??= connection.identity;
    this.#proceed();
    // Meanwhile, another tab may have sent or discarded what this one restored.
    await this.#list.sync();
    if (connection !== this.#connection) return;
    this.#checked = connection;
    this.#proceed();
    if (this.#isOwnUser) await this.threads.review(this.#saved.get().map((each) => each.threadId));
  }

  #proceed(): void {
    const { status } = this.#connection;
    if (status === "closed") return;
    if (status === "open" && !this.#isOwnUser) this.parts.connection.refuse(ANOTHER_USER);
    this.sender.noteRestored();
    this.sender.sendDue();
  }

  async #taken(taken: Unsent): Promise<void> {
    await this.threads.taken(taken);
    if (taken.command !== "delete_thread") return;
    for (const { id, threadId, refusal } of this.#list.commands.get()) {
      if (refusal && threadId === taken.threadId) void this.#list.remove(id);
    }
  }

  #threadOf({ thread_id, run_id, from_run_id, answers = {} }: Names): string | undefined {
    const runId = from_run_id ?? run_id;
    const shown = () =>
      this.parts.runs.find(
        (run) => run.run_id === runId || run.approvals.some((each) => each.approval_id in answers),
      );
    const waiting = () =>
      this.#list.commands.get().find(({ starts }) => starts && starts === runId);
    return thread_id ?? shown()?.thread_id ?? waiting()?.threadId;
  }
}
