// Where the client meets `runwire/storage`. There are only types here, so that an app with no
// storage pays for none of it.

import type { Command, Outbox } from "./outbox.js";
import type { Commands, Nack, Turn } from "./protocol.js";
import type { RunState } from "./reducer.js";
import type { Runs } from "./runs.js";
import type { Store } from "./store.js";

/** The commands that a storage keeps. */
export type KeptName =
  "start" | "retry" | "fork" | "replay" | "resume" | "cancel" | "update_thread" | "delete_thread";

/** A command that the server has not confirmed. It waits, unless it has a `refusal`. */
export type Unsent = {
  [Name in KeptName]: {
    id: string;
    command: Name;
    data: Commands[Name];
    traceparent?: string;
    /** Absent if the command names no thread, and no run or approval that was being followed. */
    threadId?: string;
    /** The run that it starts, if it starts one. */
    starts?: string;
    /** When it was given, in milliseconds since 1970. */
    at: number;
    /** Whether it would now outlast a kill. */
    saved: boolean;
    refusal?: Nack;
  };
}[KeptName];

/** The parts of a client that its storage works with. */
export interface Parts {
  url: string;
  connection: {
    state: Store<{ status: string; identity?: string; refusal?: Nack }>;
    refuse(reason: Nack): void;
  };
  outbox: Outbox;
  runs: Runs;
  newId(): string;
  close(): void;
}

/** A thread that has a listener. */
export interface ShownThread {
  id: string;
  /** Shows these turns until the server's are read. */
  restore(turns: Turn[]): void;
  showUnsent(unsent: Unsent[]): void;
  /** Resolves once the transcript has been read with this new run in it. */
  showRun(runId: string): Promise<unknown>;
}

export type ShownTurn = RunState & { siblings: string[] };

export interface Following {
  /** The head's branch, as the server has it. A thread that is gone has no turns. */
  changed(turns: ShownTurn[]): void;
  stop(): void;
}

export interface Keeper {
  attach(parts: Parts): void;
  /** Takes over the sending of a command, if it is of a kind that is kept. */
  keep(command: Command): Promise<unknown> | undefined;
  follow(thread: ShownThread): Following;
}
