import type { Protocol } from "runwire";
import { humanize } from "../format";

/** What a thread is called, wherever it is named. One that began with no text has no title. */
export function titleOf({ title, graph }: Pick<Protocol.ThreadSummary, "title" | "graph">): string {
  return title.trim() || (graph ? `${humanize(graph)} thread` : "Empty thread");
}
