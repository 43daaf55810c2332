import type { Following, Keeper, Parts, ShownThread, Unsent } from "../client/keeper.js";
import type { Command } from "../client/outbox.js";
import { Cell, type Store } from "../client/store.js";
import { Attached, type DeviceStorageOptions } from "./attached.js";
import type { KeyValueStore } from "./records.js";
import { type SavedThread, TRANSCRIPT_RECORDS } from "./transcripts.js";
import { UNSENT_RECORD } from "./unsent.js";

/** Keeps one client's unsent commands and last transcripts, through a reload or a killed app. */
export class DeviceStorage implements Keeper {
  readonly #unsent = new Cell<Unsent[]>([]);
  readonly #threads = new Cell<SavedThread[]>([]);
  /** The commands that wait or were refused, of all threads, oldest first. */
  readonly unsent: Store<Unsent[]> = this.#unsent;
  /** The threads that can be shown offline, the last shown first. */
  readonly threads: Store<SavedThread[]> = this.#threads;
  readonly #store: KeyValueStore;
  readonly #options: DeviceStorageOptions;
  #attached: Attached | undefined;

  constructor(store: KeyValueStore, options: DeviceStorageOptions) {
    if (!options?.user)
      throw new TypeError("A DeviceStorage needs a user: whose records are these?");
    this.#store = store;
    this.#options = options;
  }

  /** Removes a refused or a waiting command. Returns false if it is on its way at this moment. */
  discard(id: string): boolean {
    return this.#client.sender.discard(id);
  }

  /** For signing out: closes the client, and erases all of this user's records. */
  async clear(): Promise<void> {
    const { parts, records } = this.#client;
    const erased = records.erase([UNSENT_RECORD, ...TRANSCRIPT_RECORDS]);
    parts.close();
    await erased.finally(() => {
      this.#unsent.set([]);
      this.#threads.set([]);
    });
  }

  // The rest is for the client.

  attach(parts: Parts): void {
    if (this.#attached) throw new TypeError("A DeviceStorage serves one client: make another.");
    this.#attached = new Attached(parts, this.#store, this.#options, this.#unsent, this.#threads);
  }

  keep(command: Command): Promise<unknown> | undefined {
    return this.#client.keep(command);
  }

  follow(thread: ShownThread): Following {
    const { changed, stop } = this.#client.threads.follow(thread);
    const unsubscribe = this.unsent.subscribe((all) =>
      thread.showUnsent(all.filter(({ threadId }) => threadId === thread.id)),
    );
    return {
      changed,
      stop: () => {
        unsubscribe();
        stop();
      },
    };
  }

  get #client(): Attached {
    if (!this.#attached) throw new TypeError("Give this DeviceStorage to a Client first.");
    return this.#attached;
  }
}
