import type { Following, Parts, ShownThread, Unsent } from "../client/keeper.js";
import type { Transcript, Turn } from "../client/protocol.js";
import { Refusal } from "../client/refusal.js";
import { Autosave } from "./autosave.js";
import type { Records } from "./records.js";
import type { Transcripts } from "./transcripts.js";

/** How often, at most, the transcripts that nothing shows are checked against the server. */
const REVIEW_MS = 3_600_000;

/** Keeps the saved transcripts in step with the threads that are shown, and with the server. */
export class KeptThreads {
  readonly #outbox: Parts["outbox"];
  readonly #records: Records;
  readonly #transcripts: Transcripts;
  readonly #isOwnUser: () => boolean;
  readonly #shown = new Map<ShownThread, Autosave>();
  #reviewedAt = 0;

  /** What the server says is saved only while `isOwnUser`. */
  constructor(
    outbox: Parts["outbox"],
    records: Records,
    transcripts: Transcripts,
    isOwnUser: () => boolean,
  ) {
    this.#outbox = outbox;
    this.#records = records;
    this.#transcripts = transcripts;
    this.#isOwnUser = isOwnUser;
  }

  follow(thread: ShownThread): Following {
    const autosave = new Autosave((latest) => this.#write(thread.id, latest));
    this.#shown.set(thread, autosave);
    void this.#read(thread.id, (turns) => this.#shown.has(thread) && thread.restore(turns));
    return {
      changed: (turns) => autosave.changed(turns),
      stop: () => {
        this.#shown.delete(thread);
        void autosave.flush();
      },
    };
  }

  /** A message leaves the unsent commands only once it is in the transcript, shown and saved. */
  async taken({ command, threadId, starts }: Unsent): Promise<void> {
    if (command === "delete_thread" && threadId) await this.#write(threadId, () => []);
    if (!starts) return;
    const showing = [...this.#shown].filter(([thread]) => thread.id === threadId);
    await Promise.all(
      showing.map(([thread, autosave]) => thread.showRun(starts).then(() => autosave.flush())),
    );
  }

  flush(): void {
    for (const autosave of this.#shown.values()) void autosave.flush();
  }

  /** Follows what was deleted, redacted or said elsewhere. */
  async review(threadIds: string[]): Promise<void> {
    if (Date.now() - this.#reviewedAt < REVIEW_MS) return;
    this.#reviewedAt = Date.now();
    try {
      for (const threadId of threadIds) await this.#reviewOne(threadId);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#reviewedAt = 0;
    }
  }

  async #reviewOne(threadId: string): Promise<void> {
    const isShown = () => [...this.#shown.keys()].some(({ id }) => id === threadId);
    if (isShown()) return;
    let saved: Turn | undefined;
    await this.#read(threadId, (turns) => {
      saved = turns.at(-1);
    });
    const [last] = await this.#ask(threadId, 1);
    if (last && last.run_id === saved?.run_id && last.seq === saved.seq) return;
    const turns = last ? await this.#ask(threadId) : [];
    if (!isShown()) await this.#write(threadId, () => turns, { refresh: true });
  }

  async #ask(thread_id: string, limit?: number): Promise<Turn[]> {
    const read = { command: "get_thread", data: { thread_id, limit } };
    try {
      return ((await this.#outbox.add(read, "return")) as Transcript).runs;
    } catch (error) {
      if (error instanceof Refusal && ["not_found", "forbidden"].includes(error.code)) return [];
      throw error;
    }
  }

  /** `found` is called however long the store takes, unless nothing is saved. */
  #read(threadId: string, found: (turns: Turn[]) => void): Promise<void> {
    return this.#records.inTurn(async () => {
      const turns = await this.#transcripts.read(threadId);
      if (turns.length > 0) found(turns);
    });
  }

  #write(threadId: string, latest: () => Turn[], how?: { refresh: boolean }): Promise<void> {
    return this.#records.inTurn(async () => {
      const turns = latest();
      if (this.#isOwnUser()) await this.#transcripts.write(threadId, turns, how);
    });
  }
}
