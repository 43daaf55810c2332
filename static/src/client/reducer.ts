import { fold, type RunStatus } from "./fold.js";
import type { LoggedEvent, Nack, Snapshot } from "./protocol.js";

export type Phase =
  | "idle"
  | "submitting"
  | "running"
  | "waiting_for_approval"
  | "completed"
  | "failed"
  | "retrying"
  | "cancelled";

export interface RunState {
  phase: Phase;
  /** What the server has said of the run. Absent until it has said anything. */
  snapshot?: Snapshot;
  /** Why the run could not be started or followed. */
  refusal?: Nack;
}

/** What the server says of a run, or that the command to start it has been sent. */
export type RunAction =
  | LoggedEvent
  | { event: "snapshot"; data: Snapshot }
  | { event: "nack"; data: Nack }
  | { event: "submitting" | "retrying" };

export const IDLE: RunState = { phase: "idle" };

const PHASES: Record<RunStatus, Phase> = {
  queued: "running",
  running: "running",
  cancelling: "running",
  waiting: "waiting_for_approval",
  completed: "completed",
  failed: "failed",
  cancelled: "cancelled",
};

/** The pure reducer of one run. An action that changes nothing gives back the same state. */
export function reduce(state: RunState, action: RunAction): RunState {
  switch (action.event) {
    case "submitting":
    case "retrying":
      return state.snapshot ? state : { phase: action.event };
    case "nack":
      return { ...state, phase: state.snapshot ? state.phase : "failed", refusal: action.data };
    case "snapshot":
      return advance(state, action.data);
    default:
      return advance(state, fold(state.snapshot, action));
  }
}

function advance(state: RunState, snapshot: Snapshot | undefined): RunState {
  if (!snapshot || snapshot === state.snapshot) return state;
  const retrying = state.phase === "retrying" && snapshot.status === "queued";
  return { phase: retrying ? "retrying" : PHASES[snapshot.status], snapshot };
}
