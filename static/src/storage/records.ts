/** What AsyncStorage, `localStorage` and `sessionStorage` have in common. */
export interface KeyValueStore {
  getItem(key: string): string | null | undefined | Promise<string | null | undefined>;
  setItem(key: string, value: string): unknown;
  removeItem(key: string): unknown;
}

/** The longest that anything waits for the store. */
const PATIENCE_MS = 3_000;

/** By store, so that a new client reads only when the last one's writes are done. */
const queues = new WeakMap<KeyValueStore, Promise<unknown>>();

/** One user's JSON records for one server. Only inside `inTurn` may they be read and written. */
export class Records {
  readonly #store: KeyValueStore;
  readonly #prefix: string;
  readonly #onError: (error: unknown) => void;
  #erased = false;

  constructor(store: KeyValueStore, owner: string[], onError: (error: unknown) => void) {
    this.#store = store;
    this.#prefix = ["runwire1", ...owner.map(plain)].join(".");
    this.#onError = onError;
  }

  /**
   * Does `work` after all earlier work. Resolves when it is done or has failed, or is taking too
   * long: a store that is broken or slow must not stop a conversation.
   */
  inTurn(work: () => Promise<unknown>): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, PATIENCE_MS);
      this.#enqueue(async () => this.#erased || work())
        .catch(this.#onError)
        .finally(() => {
          clearTimeout(timer);
          resolve();
        });
    });
  }

  /** What is not JSON counts as missing. If the store itself fails, this rejects. */
  async read(name: string): Promise<unknown> {
    const text = await this.#store.getItem(`${this.#prefix}.${name}`);
    try {
      return JSON.parse(text ?? "null");
    } catch (error) {
      this.#onError(error);
      return null;
    }
  }

  async write(name: string, value: unknown): Promise<void> {
    await this.#store.setItem(`${this.#prefix}.${name}`, JSON.stringify(value));
  }

  async remove(name: string): Promise<void> {
    await this.#store.removeItem(`${this.#prefix}.${name}`);
  }

  /** Removes these records, and lets no later work begin. Rejects if any of them may remain. */
  async erase(names: string[]): Promise<void> {
    this.#erased = true;
    await this.#enqueue(() => Promise.all(names.map((name) => this.remove(name))));
  }

  #enqueue(work: () => Promise<unknown>): Promise<unknown> {
    const done = (queues.get(this.#store) ?? Promise.resolve()).then(work, work);
    queues.set(this.#store, done);
    return done;
  }
}

/** Expo's SecureStore takes only letters, digits and `._-` in a key. No two texts give the same. */
function plain(text: string): string {
  return text.replace(/[^a-z0-9]/gi, (character) => `_${character.charCodeAt(0).toString(16)}-`);
}
