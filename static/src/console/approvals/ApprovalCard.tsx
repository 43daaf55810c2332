import "./approvals.css";

import { CircleAlert, Hand } from "lucide-react";
import { type ComponentType, type ReactNode, useMemo, useRef } from "react";
import type { Protocol } from "runwire";
import { useConnection } from "runwire/react";
import { withIntegers } from "../forms/json";
import { Badge } from "../parts/Badge";
import { Time } from "../parts/Time";
import { usePermissions } from "../permissions";
import { CardBody } from "./CardBody";
import { FormQuestion } from "./FormQuestion";
import { useFocusOnward } from "./focus";
import { InboxQuestion } from "./InboxQuestion";
import { type Approval, markOf, type QuestionProps, titleOf, wasNotApplied } from "./question";
import { Stakes } from "./Stakes";
import { ToolsQuestion } from "./ToolsQuestion";
import { useAnswering } from "./use-answering";
import { ValueQuestion } from "./ValueQuestion";

const QUESTIONS: Record<Approval["kind"], ComponentType<QuestionProps>> = {
  tools: ToolsQuestion,
  form: FormQuestion,
  value: ValueQuestion,
  breakpoint: Breakpoint,
};

interface Props {
  approval: Approval;
  owner: string | undefined;
  /** Where the approval comes from, for a card that is shown outside its thread. */
  origin?: ReactNode;
}

/** The card is marked decided by the server's `decision`, never by the click. */
export function ApprovalCard({ approval, owner, origin }: Props) {
  const { decision } = approval;
  const mayDecide = usePermissions(owner).decide(approval);
  const card = useRef<HTMLElement>(null);
  const { answering, sending, lost } = useAnswering(approval);
  useFocusOnward(card, !decision);
  const exact = useMemo(
    () => ({ ...approval, value: withIntegers(approval.value, approval.integers) }),
    [approval],
  );

  function send(answer: unknown) {
    // The control that has the focus is about to be disabled.
    card.current?.focus({ preventScroll: true });
    answering.send(answer);
  }

  const [title, mark] = [titleOf(approval), markOf(approval)];
  const Kind = approval.choices ? InboxQuestion : QUESTIONS[approval.kind];
  return (
    <article
      ref={card}
      className={`card approval ${decision ? "" : "open"}`}
      aria-label={`Approval: ${title}`}
      tabIndex={-1}
    >
      <header>
        <Hand />
        <h2>{title}</h2>
        <Badge tone={mark.tone}>{mark.label}</Badge>
      </header>
      <fieldset disabled={!decision && sending}>
        {"value" in approval || mayDecide ? (
          <Kind
            approval={exact}
            answering={mayDecide && !decision ? { ...answering, send } : undefined}
          />
        ) : (
          <div className="question">
            <Stakes approval={approval} />
          </div>
        )}
      </fieldset>
      {(decision || !mayDecide || origin) && (
        <footer>
          {decision && lost && <Lost decision={decision} verdict={mark.label} />}
          {decision && !lost && <Decided decision={decision} />}
          {!decision && !mayDecide && <WaitingFor scope={approval.required_scope} />}
          {origin}
        </footer>
      )}
    </article>
  );
}

function Breakpoint(props: QuestionProps) {
  return <CardBody {...props} button="Continue" answer={() => null} />;
}

function Lost({
  decision: { outcome, by },
  verdict,
}: {
  decision: Protocol.Decision;
  verdict: string;
}) {
  const { identity } = useConnection();
  const causes = {
    answered: `${verdict} first by ${by === identity ? "you, in another tab or on another device" : by}.`,
    expired: "The approval had expired.",
    withdrawn: "The agent no longer asks this.",
  };
  return (
    <p className="refused" role="alert">
      <CircleAlert />
      <span>
        <strong>Your answer did not count.</strong> {causes[outcome]}
      </span>
    </p>
  );
}

function Decided({ decision }: { decision: Protocol.Decision }) {
  const { outcome, by, at } = decision;
  const words = {
    answered: "Decided",
    expired: "Nobody answered in time",
    withdrawn: wasNotApplied(decision)
      ? `The agent no longer asks this, so the answer by ${by} was not applied`
      : "No longer asked",
  };
  return (
    <span>
      {words[outcome]}
      {outcome === "answered" && by && ` by ${by}`} · <Time at={at} />
    </span>
  );
}

function WaitingFor({ scope }: { scope: string | undefined }) {
  if (!scope) return <span>Only the thread’s owner can decide this.</span>;
  return (
    <span>
      Waiting for a reviewer with the scope <code>{scope}</code>.
    </span>
  );
}
