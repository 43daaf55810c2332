import { hasEnded } from "./fold.js";
import type { Following, Keeper, Unsent } from "./keeper.js";
import type { Commands, Fork, Nack, Results, Start, Started, Transcript } from "./protocol.js";
import type { Phase, RunState } from "./reducer.js";
import { Refusal } from "./refusal.js";
import type { Runs } from "./runs.js";
import { Cell, type Store } from "./store.js";
import type { Watches, WatchState } from "./watches.js";

export interface Turn extends RunState {
  runId: string;
  /** Every run with this one's parent, itself too, oldest first: the branches at this turn. */
  siblings: string[];
  /** The retry of a run that failed, which may be on another branch. */
  retriedAs?: string;
  /** What a `replay` changed in the state before it ran. Empty if the caller may not read state. */
  edits?: Record<string, unknown>;
}

export interface ThreadState {
  loaded: boolean;
  /** `submitting` or `retrying` while such a command is in flight; else that of the last turn. */
  phase: Phase;
  /** The shown branch, oldest first. A thread that doesn't exist yet has none. */
  turns: Turn[];
  /** Whether the shown branch is the one that `send` continues. */
  atHead: boolean;
  hasEarlier: boolean;
  /** Whether the turns are those that the storage had, and the server has yet to be asked. */
  restored: boolean;
  /** The storage's commands for this thread, oldest first. With no storage, there are none. */
  unsent: Unsent[];
  /** Why the thread could not be read. */
  refusal?: Nack;
}

/** The part of the client that a thread uses. */
interface ThreadCommands {
  command<Name extends "start" | "retry" | "fork" | "cancel" | "get_thread">(
    name: Name,
    data: Commands[Name],
  ): Promise<Results[Name]>;
}

const PAGE = 20;

const NEW: ThreadState = {
  loaded: false,
  phase: "idle",
  turns: [],
  atHead: true,
  hasEarlier: false,
  restored: false,
  unsent: [],
};

/** One branch of a conversation, kept up to date whichever client or device adds to it. */
export class Thread implements Store<ThreadState> {
  readonly id: string;
  readonly #client: ThreadCommands;
  readonly #runs: Runs;
  readonly #state: Cell<ThreadState>;
  /** How to stop following each shown run. */
  readonly #following = new Map<string, () => void>();
  /** Runs whose place in the tree the transcript already reflects. */
  readonly #placed = new Set<string>();
  #branch: string | undefined;
  #cursor: string | undefined;
  #sending: Phase | undefined;
  /** Counts reads of the transcript, so that only the newest is shown. */
  #reads = 0;
  #reading: Promise<void> | undefined;
  #newest: { runId: string; shown: Promise<unknown> } | undefined;
  #kept: Following | undefined;

  constructor(id: string, client: ThreadCommands, runs: Runs, watches: Watches, keeper?: Keeper) {
    this.id = id;
    this.#client = client;
    this.#runs = runs;
    this.#state = new Cell(NEW, () => {
      // The transcript is read once the watch is open, so that no run can slip in between.
      const unwatch = watches.add({ thread_id: id }, (state, whole) => this.#watched(state, whole));
      this.#kept = keeper?.follow({
        id,
        restore: (runs) => {
          if (!this.get().loaded) this.#show(this.#turns({ runs }), { restored: true });
        },
        showUnsent: (unsent) => this.#publish({ unsent }),
        showRun: (runId) => this.#showRun(runId),
      });
      return () => {
        unwatch();
        this.#kept?.stop();
        this.#kept = undefined;
        this.#reads++;
        this.#reading = undefined;
        this.#follow([]);
      };
    });
  }

  get = (): ThreadState => this.#state.get();

  subscribe = (listener: (state: ThreadState) => void) => this.#state.subscribe(listener);

  /** Starts the next turn, from a message or from the fields of `start`. */
  send = (turn: string | Omit<Start, "thread_id">): Promise<Started> => {
    const fields = typeof turn === "string" ? { message: turn } : turn;
    return this.#start(
      "submitting",
      this.#client.command("start", { ...fields, thread_id: this.id }),
    );
  };

  /** Continues a failed run from its last checkpoint. */
  retry = (runId: string): Promise<Started> =>
    this.#start("retrying", this.#client.command("retry", { from_run_id: runId }));

  /** Runs a turn again as a new branch: with `message` to edit it, without to regenerate it. */
  fork = (runId: string, message?: Fork["message"]): Promise<Started> =>
    this.#start("submitting", this.#client.command("fork", { from_run_id: runId, message }));

  /** Cancels the shown runs that are unfinished, the last first so that none gets to start. */
  stop = async (): Promise<void> => {
    const unfinished = this.get().turns.filter(
      ({ snapshot }) => !snapshot || !hasEnded(snapshot.status),
    );
    await Promise.all(
      unfinished.reverse().map(({ runId }) => this.#client.command("cancel", { run_id: runId })),
    );
  };

  /**
   * Shows the newest branch through a run, back to that run at least. With no run, or one that the
   * thread lacks, it shows the head's. Resolves to whether the run is shown.
   */
  showBranch = async (runId?: string): Promise<boolean> => {
    this.#branch = runId;
    await this.#read();
    return this.get().turns.some((turn) => turn.runId === runId);
  };

  loadEarlier = async (): Promise<void> => {
    const [cursor, reads] = [this.#cursor, this.#reads];
    if (!cursor) return;
    const page = await this.#page({ cursor });
    if (cursor !== this.#cursor || reads !== this.#reads) return;
    this.#cursor = page.cursor;
    this.#show([...this.#turns(page), ...this.get().turns]);
  };

  async #start(phase: Phase, command: Promise<Started>): Promise<Started> {
    this.#sending = phase;
    this.#publish({});
    let release: (() => void) | undefined;
    try {
      const started = await command;
      // Its events are already coming, and must not be dropped while the transcript is read.
      release = this.#runs.state(started.run_id).subscribe(() => {});
      await this.#showRun(started.run_id);
      return started;
    } finally {
      release?.();
      this.#sending = undefined;
      this.#publish({});
    }
  }

  /** The sender and the storage both wait for this, and share one read. */
  #showRun(runId: string): Promise<unknown> {
    if (this.#newest?.runId !== runId) this.#newest = { runId, shown: this.showBranch() };
    return this.#newest.shown;
  }

  #watched({ runs = [] }: WatchState, whole: boolean): void {
    const unplaced = runs.filter(({ run_id }) => !this.#placed.has(run_id));
    for (const { run_id, status } of unplaced) {
      // A run gets its parent, and so its siblings, only when it leaves the queue.
      if (status !== "queued") this.#placed.add(run_id);
    }
    // A watch never drops a run by itself, so an empty one means that the thread was deleted.
    if (whole || runs.length === 0 || unplaced.length > 0) void this.#read();
  }

  /** Resolves once a transcript is shown that is no older than this call. */
  async #read(): Promise<void> {
    if (!this.#state.active) return;
    this.#reading = this.#readAndShow(++this.#reads);
    await this.#reading;
  }

  async #readAndShow(read: number): Promise<void> {
    const branch = this.#branch;
    try {
      const [page, head = page] = await Promise.all([
        this.#page({ branch }),
        branch ? this.#get({ limit: 1 }) : undefined,
      ]);
      if (read !== this.#reads) return this.#reading;
      const atHead = page.runs.at(-1)?.run_id === head.runs.at(-1)?.run_id;
      if (atHead) this.#branch = undefined;
      // Earlier pages stay if this one joins on to them.
      const turns = this.get().restored ? [] : this.get().turns;
      const joint = turns.findIndex(({ runId }) => runId === page.runs[0]?.run_id);
      if (joint <= 0) this.#cursor = page.cursor;
      this.#show([...turns.slice(0, Math.max(joint, 0)), ...this.#turns(page)], { atHead });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (read !== this.#reads) return this.#reading;
      if (branch && error.code === "not_found") return void (await this.showBranch());
      this.#cursor = undefined;
      this.#show([], { atHead: true, refusal: error.code === "not_found" ? undefined : error });
    }
  }

  /** The server may cut a page short. This one is whole, with `branch` and all that is unfinished. */
  async #page(which: { branch?: string; cursor?: string }): Promise<Transcript> {
    const page = await this.#get(which);
    const beginsUnfinished = () => page.runs[0] && !hasEnded(page.runs[0].status);
    const lacksBranch = () => which.branch && page.runs.every((run) => run.run_id !== which.branch);
    while (page.cursor && (page.runs.length < PAGE || beginsUnfinished() || lacksBranch())) {
      const limit = page.runs.length < PAGE ? PAGE - page.runs.length : PAGE;
      const earlier = await this.#get({ cursor: page.cursor, limit });
      page.runs.unshift(...earlier.runs);
      page.cursor = earlier.cursor;
    }
    return page;
  }

  #get(which: { branch?: string; cursor?: string; limit?: number }): Promise<Transcript> {
    return this.#client.command("get_thread", { thread_id: this.id, ...which });
  }

  #turns(page: Pick<Transcript, "runs">): Turn[] {
    return page.runs.map(({ siblings, retried_as: retriedAs, edits, ...snapshot }) => {
      this.#runs.offer(snapshot);
      const runId = snapshot.run_id;
      return { ...this.#runs.state(runId).get(), runId, siblings, retriedAs, edits };
    });
  }

  #show(turns: Turn[], more: Partial<ThreadState> = {}): void {
    this.#publish({
      loaded: true,
      turns,
      hasEarlier: Boolean(this.#cursor),
      restored: false,
      refusal: undefined,
      ...more,
    });
    if (this.#state.active) this.#follow(turns.map(({ runId }) => runId));
  }

  #follow(runIds: string[]): void {
    for (const [runId, unsubscribe] of this.#following) {
      if (runIds.includes(runId)) continue;
      this.#following.delete(runId);
      unsubscribe();
    }
    for (const runId of runIds) {
      if (this.#following.has(runId)) continue;
      this.#following.set(
        runId,
        this.#runs.state(runId).subscribe((run) => this.#advance(runId, run)),
      );
    }
  }

  #advance(runId: string, run: RunState): void {
    if (run.phase === "idle") return;
    const turns = this.get().turns.map((turn) =>
      turn.runId === runId ? { ...turn, ...run } : turn,
    );
    this.#publish({ turns });
  }

  #publish(changes: Partial<ThreadState>): void {
    const state = { ...this.get(), ...changes };
    const { turns, loaded, restored, atHead, refusal } = state;
    // A turn can be shown before its command's `ack` has come.
    const isShown = ({ starts }: Unsent) => turns.some(({ runId }) => runId === starts);
    if (state.unsent.some(isShown)) state.unsent = state.unsent.filter((each) => !isShown(each));
    const starting = state.unsent.some((each) => each.starts && !each.refusal);
    const phase = this.#sending ?? (starting ? "submitting" : turns.at(-1)?.phase) ?? "idle";
    const isKnown = loaded && !restored && (!refusal || refusal.code === "forbidden");
    if (changes.turns && isKnown && atHead) this.#kept?.changed(turns);
    this.#state.set({ ...state, phase });
  }
}
