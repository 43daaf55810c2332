import type { Protocol } from "runwire";
import type { RouteTo } from "../route";

/** What each part of a history knows of its thread. */
export interface Place {
  route: RouteTo<"history">;
  owner: string | undefined;
  /** The runs, on any branch, that have begun and not ended. They are in a new branch's way. */
  begun: Protocol.RunSummary[];
}
