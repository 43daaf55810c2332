import { hasEnded } from "./fold.js";
import type { Subscription } from "./link.js";
import type { LoggedEvent, Snapshot } from "./protocol.js";
import { IDLE, type RunAction, type RunState, reduce } from "./reducer.js";
import { Refusal } from "./refusal.js";
import { Cell, type Store } from "./store.js";

export interface RunLog {
  /** Grows in place, so that a long log isn't copied for each event. */
  events: readonly LoggedEvent[];
  /** The server no longer has the events, only the snapshot. */
  expired: boolean;
}

const NO_LOG: RunLog = { events: [], expired: false };
const ENDINGS = ["done", "error", "cancelled"];

/** One run that something is listening to. */
class Followed {
  readonly state = new Cell(IDLE);
  readonly log = new Cell(NO_LOG);
  subscription: Subscription;
  /** Commands in flight that start the run. Until they are answered, it may not exist. */
  starting = 0;
  #events: LoggedEvent[] = [];

  constructor(runId: string) {
    const after = () => (this.log.active ? this.#logged : this.state.get().snapshot?.seq);
    this.subscription = { runId, after };
  }

  get held(): boolean {
    return this.state.active || this.log.active || this.starting > 0;
  }

  get hasMoreToCome(): boolean {
    const { snapshot, refusal } = this.state.get();
    if (refusal || this.starting) return false;
    const logEnded = this.log.get().expired || ENDINGS.includes(this.#events.at(-1)?.event ?? "");
    return !snapshot || !hasEnded(snapshot.status) || (this.log.active && !logEnded);
  }

  get #logged(): number {
    return this.#events.at(-1)?.seq ?? 0;
  }

  /** Subscribes anew, from the first event. */
  rewind(): void {
    this.#events = [];
    this.log.set(NO_LOG);
    this.subscription = { ...this.subscription };
  }

  apply(actions: RunAction[]): void {
    this.state.set(actions.reduce(reduce, this.state.get()));
    if (!this.log.active) return;
    let { expired } = this.log.get();
    for (const action of actions) {
      if (action.event === "snapshot") expired = true;
      if (!("seq" in action) || action.seq <= this.#logged) continue;
      // Until the replay arrives, live events of the earlier subscription may still come.
      if (this.#logged > 0 || action.seq === 1) this.#events.push(action);
    }
    this.log.set({ events: this.#events, expired });
  }
}

/** The runs that are being followed. Everything that listens to a run shares one subscription. */
export class Runs {
  readonly #runs = new Map<string, Followed>();
  readonly #changed: () => void;

  /** `changed` is called when `subscriptions` may have another answer. */
  constructor(changed: () => void) {
    this.#changed = changed;
  }

  /** Whether any run is about to say more. One that waits for a person holds up its whole thread. */
  get executing(): boolean {
    const open = [...this.#runs.values()].filter((run) => run.hasMoreToCome);
    const snapshots = open.map((run) => run.state.get().snapshot);
    const paused = new Set(snapshots.map((run) => run?.status === "waiting" && run.thread_id));
    return snapshots.some((run) => !paused.has(run?.thread_id ?? ""));
  }

  state(runId: string): Store<RunState> {
    return {
      get: () => this.#runs.get(runId)?.state.get() ?? IDLE,
      subscribe: (listener) => this.#hold(this.#follow(runId).state.subscribe(listener)),
    };
  }

  log(runId: string): Store<RunLog> {
    return {
      get: () => this.#runs.get(runId)?.log.get() ?? NO_LOG,
      subscribe: (listener) => {
        const run = this.#follow(runId);
        if (!run.log.active) run.rewind();
        return this.#hold(run.log.subscribe(listener));
      },
    };
  }

  /** Keeps a run's first events while the command that starts it is in flight. */
  async start<T>(
    runId: string,
    phase: "submitting" | "retrying",
    send: () => Promise<T>,
  ): Promise<T> {
    const run = this.#follow(runId);
    run.starting++;
    run.apply([{ event: phase }]);
    try {
      return await send();
    } catch (error) {
      if (error instanceof Refusal) run.apply([{ event: "nack", data: error }]);
      throw error;
    } finally {
      run.starting--;
      this.#changed();
    }
  }

  /** Takes a snapshot that was read on the side, unless the subscription is already past it. */
  offer(snapshot: Snapshot): void {
    const { state } = this.#follow(snapshot.run_id);
    const known = state.get().snapshot;
    if (known && snapshot.seq < known.seq) return;
    // A redaction can change a message and leave the `seq`.
    if (snapshot.seq === known?.seq && said(snapshot) === said(known)) return;
    state.set(reduce(state.get(), { event: "snapshot", data: snapshot }));
  }

  /** The first followed run that passes a test. */
  find(test: (snapshot: Snapshot) => boolean): Snapshot | undefined {
    const snapshots = [...this.#runs.values()].flatMap((run) => run.state.get().snapshot ?? []);
    return snapshots.find(test);
  }

  apply(runId: string, actions: RunAction[]): void {
    const run = this.#runs.get(runId);
    run?.apply(actions);
    if (!run?.hasMoreToCome) this.#changed();
  }

  /** Past `room`, the runs that were asked for first wait until others end. */
  subscriptions(room: number): Subscription[] {
    const wanted = [...this.#runs.values()].filter((run) => run.hasMoreToCome);
    return wanted.slice(Math.max(0, wanted.length - room)).map((run) => run.subscription);
  }

  /** Forgets the runs that nothing listens to. */
  sweep(): void {
    for (const [runId, run] of this.#runs) {
      if (!run.held) this.#runs.delete(runId);
    }
  }

  #follow(runId: string): Followed {
    const run = this.#runs.get(runId) ?? new Followed(runId);
    this.#runs.set(runId, run);
    this.#changed();
    return run;
  }

  #hold(unsubscribe: () => void): () => void {
    return () => {
      unsubscribe();
      this.#changed();
    };
  }
}

function said({ messages }: Snapshot): string {
  return JSON.stringify(messages.map(({ text, blocks }) => [text, blocks]));
}
