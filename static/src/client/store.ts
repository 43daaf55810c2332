/** A value that changes. A store of the server's facts follows them while it has a listener. */
export interface Store<T> {
  get(): T;
  /** Calls `listener` now and at each change. Returns the function that stops it. */
  subscribe(listener: (value: T) => void): () => void;
}

/** A store that can be written. `activate` runs at its first listener, and is undone at its last. */
export class Cell<T> implements Store<T> {
  readonly #listeners = new Set<() => void>();
  readonly #activate: (() => () => void) | undefined;
  #deactivate: (() => void) | undefined;
  #value: T;

  constructor(value: T, activate?: () => () => void) {
    this.#value = value;
    this.#activate = activate;
  }

  get active(): boolean {
    return this.#listeners.size > 0;
  }

  get(): T {
    return this.#value;
  }

  set(value: T): void {
    if (value === this.#value) return;
    this.#value = value;
    for (const notify of this.#listeners) {
      try {
        notify();
      } catch (error) {
        // Thrown from here, it would cost other runs the rest of the frame.
        setTimeout(() => {
          throw error;
        });
      }
    }
  }

  subscribe(listener: (value: T) => void): () => void {
    const notify = () => listener(this.#value);
    if (!this.active) this.#deactivate = this.#activate?.();
    this.#listeners.add(notify);
    notify();
    return () => {
      if (this.#listeners.delete(notify) && !this.active) this.#deactivate?.();
    };
  }
}
