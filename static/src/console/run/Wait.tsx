import { Hand } from "lucide-react";
import type { Protocol } from "runwire";
import { markOf, titleOf } from "../approvals/question";
import { Badge } from "../parts/Badge";
import { duration } from "./duration";
import { useNow } from "./use-now";

/** An approval between two legs, and how long it was open. */
export function Wait({ approval, askedAt }: { approval: Protocol.ApprovalItem; askedAt?: string }) {
  const { decision } = approval;
  const now = useNow(!decision);
  const mark = markOf(approval);
  const until = decision ? Date.parse(decision.at) : now;
  return (
    <p className="wait">
      <Hand />
      <strong>{titleOf(approval)}</strong> <Badge tone={mark.tone}>{mark.label}</Badge>{" "}
      {decision?.by && <span>by {decision.by} </span>}
      {askedAt && (
        <span className="wait-took">
          {decision ? "Waited" : "Waiting for"} {duration(until - Date.parse(askedAt))}
        </span>
      )}
    </p>
  );
}
