import type { ShownTurn } from "../client/keeper.js";
import type { Turn } from "../client/protocol.js";

/** Streamed text is saved this often. What a kill loses of it comes again from the server. */
const STREAMING_MS = 5_000;

/** Decides when a shown thread is saved. */
export class Autosave {
  readonly #save: (latest: () => Turn[]) => Promise<void>;
  #turns: ShownTurn[] = [];
  #outline: unknown[] | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #unsaved = false;
  #queued = false;
  #saving = Promise.resolve();

  /** `save` calls `latest` when its turn has come, so a slow store gets no backlog. */
  constructor(save: (latest: () => Turn[]) => Promise<void>) {
    this.#save = save;
  }

  /** Anything but streaming is saved at once: in the background, a timer may never fire. */
  changed(turns: ShownTurn[]): void {
    const [before, outline] = [this.#outline, outlineOf(turns)];
    this.#turns = turns;
    this.#outline = outline;
    this.#unsaved = true;
    const isSame =
      before?.length === outline.length && before.every((it, at) => it === outline[at]);
    if (isSame) this.#timer ??= setTimeout(() => this.flush(), STREAMING_MS);
    else void this.flush();
  }

  flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#unsaved && !this.#queued) {
      this.#queued = true;
      this.#saving = this.#save(() => {
        this.#unsaved = this.#queued = false;
        return this.#turns.flatMap(({ snapshot, siblings }) =>
          snapshot ? { ...snapshot, siblings } : [],
        );
      });
    }
    return this.#saving;
  }
}

/** What changes with a new turn, a status, a decision, a whole message or a redaction. */
function outlineOf(turns: ShownTurn[]): unknown[] {
  return turns.flatMap(({ snapshot }) => [
    snapshot?.run_id,
    snapshot?.status,
    snapshot?.approvals.filter(({ decision }) => decision).length,
    ...(snapshot?.messages ?? []).map(({ streaming, text }) => streaming || text),
  ]);
}
