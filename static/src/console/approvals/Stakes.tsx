import { dateAndTime } from "../format";
import { Facts } from "../parts/Details";
import { Time } from "../parts/Time";
import { type Approval, titleOf } from "./question";

/** What will be done, to what, whether it can be undone, and when the chance to say so ends. */
export function Stakes({ approval, editing }: { approval: Approval; editing?: boolean }) {
  const { kind, reversible, expires_at, decision } = approval;
  const { action, target } = { ...approval, ...decision };
  // Only the server can word a target, and only from a policy.
  const edited = decision?.outcome === "answered" && decision.verdicts?.includes("edited");
  const mayBeStale = editing || (edited && !decision.target);
  const acts =
    kind === "tools" ||
    kind === "form" ||
    approval.choices?.flat().includes("accept") ||
    reversible !== undefined;
  const facts = {
    Action: action && !titleOf(approval).startsWith(action) && action,
    [mayBeStale ? "Before the edit" : "Applies to"]: target,
    "Can be undone": acts && <Reversible reversible={reversible} />,
    Expires: expires_at && !decision && <Deadline at={expires_at} />,
  };
  return <Facts facts={Object.entries(facts).filter(([, value]) => value)} />;
}

function Reversible({ reversible }: { reversible: boolean | undefined }) {
  if (reversible === undefined) return "Not known";
  return reversible ? "Yes" : <strong className="warning">No</strong>;
}

function Deadline({ at }: { at: string }) {
  const exact = dateAndTime.format(Date.parse(at));
  return (
    <>
      <Time at={at} /> <span className="muted deadline">({exact})</span>
    </>
  );
}
