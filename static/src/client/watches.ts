import { hasEnded } from "./fold.js";
import type { Nack, RunSummary, ThreadDetails, Watch } from "./protocol.js";

export interface WatchState {
  /** Newest first. Absent until the server has sent them. */
  runs?: RunSummary[];
  /** By id, the last thousand whose title or metadata was heard to change. */
  threads?: ReadonlyMap<string, ThreadDetails>;
  refusal?: Nack;
}

const THREADS_KEPT = 1000;
/** By a watch with no `since`, which would otherwise grow for as long as its page is open. */
const ENDED_KEPT = 1000;

/** `whole` says that the server sent the set afresh, so changes may have been missed before. */
type Listener = (state: WatchState, whole: boolean) => void;

interface Watcher {
  filter: Watch;
  listener: Listener;
  runs?: Map<string, RunSummary>;
  threads?: Map<string, ThreadDetails>;
}

/**
 * All of the client's watches, served by one on the server that is wide enough for each.
 * An SSE stream has room for only one.
 */
export class Watches {
  /** The server's watch. A new object asks for the whole set again, which a newcomer needs. */
  widest: Watch | undefined;
  readonly #watchers = new Set<Watcher>();
  readonly #changed: () => void;
  /** A set whose end has yet to come. */
  #coming: Map<string, RunSummary> | undefined;

  constructor(changed: () => void) {
    this.#changed = changed;
  }

  add(filter: Watch, listener: Listener): () => void {
    if (filter.since && Number.isNaN(Date.parse(filter.since))) {
      throw new RangeError(`A watch's since must be an RFC 3339 time, not "${filter.since}".`);
    }
    const watcher = { filter, listener };
    this.#watchers.add(watcher);
    this.#widen();
    return () => {
      this.#watchers.delete(watcher);
      this.#widen();
    };
  }

  /** With `more`, the set is shown only at `complete`, so that nothing vanishes meanwhile. */
  replace(runs: RunSummary[], more = false): void {
    this.#coming = byId(runs);
    if (!more) this.complete();
  }

  complete(): void {
    if (!this.#coming) return;
    const runs = [...this.#coming.values()];
    this.#coming = undefined;
    for (const watcher of this.#watchers) {
      const { since } = watcher.filter;
      const recent = (run: RunSummary) => since && Date.parse(run.updated_at) >= Date.parse(since);
      const kept = runs.filter(
        (run) => matches(watcher.filter, run) && (!hasEnded(run.status) || recent(run)),
      );
      watcher.runs = byId(kept);
      watcher.listener({ runs: newestFirst(watcher.runs), threads: watcher.threads }, true);
    }
  }

  update(changes: RunSummary[]): void {
    if (this.#coming) {
      apply(changes, this.#coming);
      return;
    }
    for (const { filter, listener, runs, threads } of this.#watchers) {
      const matching = changes.filter((run) => matches(filter, run));
      if (!runs || matching.length === 0) continue;
      apply(matching, runs);
      if (!filter.since) forgetOldest(runs);
      listener({ runs: newestFirst(runs), threads }, false);
    }
  }

  updateThread(thread: ThreadDetails): void {
    for (const watcher of this.#watchers) {
      const { filter, listener, runs, threads } = watcher;
      const known = threads?.get(thread.thread_id) ?? thread;
      if (!matches(filter, thread) || known.updated_at > thread.updated_at) continue;
      watcher.threads = withLatest(threads, thread);
      if (runs) listener({ runs: newestFirst(runs), threads: watcher.threads }, false);
    }
  }

  refuse(refusal: Nack): void {
    for (const { listener } of this.#watchers) listener({ refusal }, true);
  }

  #widen(): void {
    const filters = [...this.#watchers].map(({ filter }) => filter);
    const shared = (key: "thread_id" | "graph") =>
      filters.every((filter) => filter[key] === filters[0]?.[key]) ? filters[0]?.[key] : undefined;
    const times = filters.flatMap(({ since }) => (since ? Date.parse(since) : []));
    const since = times.length > 0 ? new Date(Math.min(...times)).toISOString() : undefined;
    const widest = { thread_id: shared("thread_id"), graph: shared("graph"), since };
    this.widest = filters.length > 0 ? widest : undefined;
    this.#changed();
  }
}

function byId(runs: RunSummary[]): Map<string, RunSummary> {
  return new Map(runs.map((run) => [run.run_id, run]));
}

function apply(changes: RunSummary[], runs: Map<string, RunSummary>): void {
  for (const run of changes) {
    if (run.deleted) runs.delete(run.run_id);
    else if (run.seq >= (runs.get(run.run_id)?.seq ?? 0)) runs.set(run.run_id, run);
  }
}

function forgetOldest(runs: Map<string, RunSummary>): void {
  const ended = [...runs.values()].filter((run) => hasEnded(run.status));
  for (const { run_id } of latestFirst(ended, "updated_at").slice(ENDED_KEPT)) runs.delete(run_id);
}

/** A copy, since a listener may hold the old one. The thread that changed longest ago makes room. */
function withLatest(threads: WatchState["threads"], thread: ThreadDetails) {
  const others = [...(threads ?? [])].filter(([id]) => id !== thread.thread_id);
  return new Map(others.slice(1 - THREADS_KEPT)).set(thread.thread_id, thread);
}

function matches({ thread_id, graph }: Watch, item: RunSummary | ThreadDetails): boolean {
  return (!thread_id || thread_id === item.thread_id) && (!graph || graph === item.graph);
}

function newestFirst(runs: Map<string, RunSummary>): RunSummary[] {
  return latestFirst([...runs.values()], "created_at");
}

/** The server writes all times alike, so they sort as text, and far sooner than if parsed. */
function latestFirst(runs: RunSummary[], time: "created_at" | "updated_at"): RunSummary[] {
  return runs.sort((a, b) => Number(a[time] < b[time]) - Number(a[time] > b[time]));
}
