import { Connection, type ConnectionState } from "./connection.js";
import { type FileBody, Files, type Upload, type UploadOptions } from "./files.js";
import type { Keeper } from "./keeper.js";
import { type Envelope, isReply } from "./link.js";
import type { Load } from "./liveness.js";
import { type ClientOptions, newId } from "./options.js";
import { type Command, Outbox } from "./outbox.js";
import type { Commands, Results, RunSummary, Watch } from "./protocol.js";
import type { RunAction, RunState } from "./reducer.js";
import { type RunLog, Runs } from "./runs.js";
import { Cell, type Store } from "./store.js";
import { Thread } from "./thread.js";
import { Watches, type WatchState } from "./watches.js";

/** The commands that are yours to send. The client sends the others itself. */
export type CommandName = Exclude<
  keyof Commands,
  "auth" | "subscribe" | "unsubscribe" | "watch" | "unwatch"
>;

const STARTING = ["start", "retry", "fork", "replay"];
/** What a browser says when a link may have died, or the network may be back. */
const WAKING = ["online", "offline", "visibilitychange", "pageshow"];

/**
 * One connection to a server, for any number of runs. It lasts from the first command or listener
 * until `close`. A page that is rendered on a server has neither, and so leaves nothing open.
 */
export class Client {
  readonly connection: Store<ConnectionState> = {
    get: () => this.#connection.state.get(),
    subscribe: (listener) => {
      this.#begin();
      return this.#connection.state.subscribe(listener);
    },
  };
  readonly #connection: Connection;
  readonly #files: Files;
  readonly #keeper: Keeper | undefined;
  readonly #newId: () => string;
  readonly #traceparent: ClientOptions["traceparent"];
  readonly #runs = new Runs(() => this.#syncSoon());
  readonly #watches = new Watches(() => this.#syncSoon());
  readonly #outbox: Outbox;
  #syncing: ReturnType<typeof setTimeout> | undefined;
  #begun = false;

  constructor(options: ClientOptions) {
    this.#newId = options.newId ?? newId;
    this.#traceparent = options.traceparent;
    this.#keeper = options.storage;
    const maxBytes = () => this.connection.get().limits?.max_command_bytes ?? Infinity;
    this.#outbox = new Outbox(maxBytes);
    this.#files = new Files(options);
    this.#connection = new Connection(options, {
      interests: (room) => ({
        subscriptions: this.#runs.subscriptions(room),
        watch: this.#watches.widest,
      }),
      load: () => this.#load,
      opened: (link) => this.#outbox.opened(link),
      closed: (reason) => this.#outbox.closed(reason),
      received: (envelopes) => this.#dispatch(envelopes),
    });
    this.#keeper?.attach({
      url: options.url,
      connection: this.#connection,
      outbox: this.#outbox,
      runs: this.#runs,
      newId: this.#newId,
      close: () => this.close(),
    });
    // It may have commands from before a kill.
    if (this.#keeper) this.#begin();
  }

  /**
   * Sends a command, again and again if need be, and resolves to its result.
   * Rejects with a `Refusal`. A command that starts a run is given a `run_id` if it has none.
   */
  command<Name extends CommandName>(name: Name, data: Commands[Name]): Promise<Results[Name]>;
  command(name: CommandName, data: { run_id?: string | null; expected_checkpoint_id?: unknown }) {
    this.#begin();
    const command = { command: name, data, traceparent: this.#traceparent?.() };
    if (!STARTING.includes(name)) {
      // Nothing but the expected checkpoint tells a second `update_state` from a repeated one.
      const repeatable = name !== "update_state" || Boolean(data.expected_checkpoint_id);
      return repeatable ? this.#send(command) : this.#outbox.add(command, "refuse");
    }
    const run_id = data.run_id ?? this.#newId();
    return this.#runs.start(run_id, name === "retry" ? "retrying" : "submitting", () =>
      this.#send({ ...command, data: { ...data, run_id }, starts: run_id }),
    );
  }

  run(runId: string): Store<RunState> {
    return this.#runs.state(runId);
  }

  /** A run's events from the first, as they were logged. */
  log(runId: string): Store<RunLog> {
    return this.#runs.log(runId);
  }

  thread(threadId: string): Thread {
    return new Thread(threadId, this, this.#runs, this.#watches, this.#keeper);
  }

  /** The unfinished runs that the caller may see, and those that ended after `filter.since`. */
  watch(filter: Watch = {}): Store<WatchState> {
    const store: Cell<WatchState> = new Cell({}, () =>
      this.#watches.add(filter, (state) => store.set(state)),
    );
    return store;
  }

  /** Stores a file, and resolves to a content block that names it. It is tried once. */
  upload(file: FileBody, options: UploadOptions = {}): Promise<Upload> {
    return this.#files.upload(file, options);
  }

  download(uploadId: string): Promise<Blob> {
    return this.#files.download(uploadId);
  }

  /** An address for an `<img>` or a player. It opens this upload alone, for up to an hour. */
  uploadUrl(uploadId: string): Promise<string> {
    return this.#files.url(uploadId);
  }

  /** Checks the connection now. Call it when an app returns to the foreground, or has a new token. */
  wake = (): void => {
    if (this.connection.get().status === "closed") return;
    this.#outbox.expectLink();
    this.#begin();
    this.#connection.wake();
  };

  /** Replaces the connection without checking it. Call it when the device changes network. */
  reconnect = (): void => {
    if (this.connection.get().status === "closed") return;
    this.#outbox.expectLink();
    if (this.#begun) this.#connection.reconnect();
    else this.#begin();
  };

  /** Ends the connection, and rejects the commands in flight. Runs go on. */
  close(): void {
    for (const event of WAKING) globalThis.removeEventListener?.(event, this.wake);
    this.#connection.close();
  }

  #begin(): void {
    if (this.#begun || this.connection.get().status === "closed") return;
    this.#connection.open();
    this.#begun = true;
    for (const event of WAKING) globalThis.addEventListener?.(event, this.wake);
  }

  get #load(): Load {
    if (this.#files.busy) return "heavy";
    const { load } = this.#outbox;
    return load === "idle" && this.#runs.executing ? "light" : load;
  }

  #send(command: Command): Promise<unknown> {
    return this.#keeper?.keep(command) ?? this.#outbox.add(command, "repeat");
  }

  /** Each store is told once for a whole frame. */
  #dispatch(envelopes: Envelope[]): void {
    const byRun = new Map<string, RunAction[]>();
    const watched: RunSummary[] = [];
    for (const envelope of envelopes) {
      if (isReply(envelope)) {
        this.#outbox.settle(envelope);
      } else if (envelope.event === "runs") {
        watched.length = 0;
        this.#watches.replace(envelope.data.runs, envelope.data.more);
      } else if (envelope.event === "runs_end") {
        this.#watches.update(watched.splice(0));
        this.#watches.complete();
      } else if (envelope.event === "run") {
        watched.push(envelope.data);
      } else if (envelope.event === "thread") {
        this.#watches.updateThread(envelope.data);
      } else if (envelope.run_id && isRunAction(envelope)) {
        const actions = byRun.get(envelope.run_id) ?? [];
        byRun.set(envelope.run_id, actions);
        actions.push(envelope);
      } else if (envelope.event === "nack") {
        this.#watches.refuse(envelope.data);
      }
    }
    for (const [runId, actions] of byRun) this.#runs.apply(runId, actions);
    this.#watches.update(watched);
  }

  /** Waits a tick, so that a listener that leaves and returns at once costs the server nothing. */
  #syncSoon(): void {
    this.#begin();
    this.#syncing ??= setTimeout(() => {
      this.#syncing = undefined;
      this.#runs.sweep();
      this.#connection.sync();
    });
  }
}

function isRunAction(envelope: Envelope): envelope is Envelope & RunAction {
  return "seq" in envelope || envelope.event === "snapshot" || envelope.event === "nack";
}
