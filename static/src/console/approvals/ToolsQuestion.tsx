import { useState } from "react";
import { isRecord } from "../format";
import { Badge } from "../parts/Badge";
import { Details } from "../parts/Details";
import { CallChoices, type CallDecision } from "./CallChoices";
import { type QuestionProps, toolCalls, VERDICTS } from "./question";

/** One call is decided by one click. Several are decided one by one, and sent together. */
export function ToolsQuestion({ approval, answering }: QuestionProps) {
  const { calls, batched } = toolCalls(approval);
  const [chosen, setChosen] = useState<Record<number, CallDecision | undefined>>({});
  const several = calls.length > 1;
  const given = approval.decision?.value;
  const decided: unknown[] =
    isRecord(given) && Array.isArray(given.decisions) ? given.decisions : [given];

  function choose(index: number, decision?: CallDecision) {
    if (several) setChosen({ ...chosen, [index]: decision });
    else if (decision) answering?.send(batched ? { decisions: [decision] } : decision);
  }

  return (
    <>
      {calls.map((call, index) => {
        const verdict = approval.decision?.verdicts?.[index];
        return (
          // biome-ignore lint/suspicious/noArrayIndexKey: the server knows a call by its position.
          <fieldset key={index} className="call" aria-label={call.name}>
            <p className="call-name">
              <code>{call.name}</code>
              {several && verdict && (
                <Badge tone={VERDICTS[verdict].tone}>{VERDICTS[verdict].label}</Badge>
              )}
            </p>
            {call.description && !isBoilerplate(call.description) && (
              <p className="plain">{call.description}</p>
            )}
            <Details value={call.args} />
            <Change decision={approval.decision ? decided[index] : chosen[index]} />
            {answering && (
              <CallChoices
                call={call}
                chosen={several ? (chosen[index]?.type ?? null) : undefined}
                errors={answering.errors}
                path={batched ? `decisions.${index}.` : ""}
                onChoose={(decision) => choose(index, decision)}
              />
            )}
          </fieldset>
        );
      })}
      {answering && several && (
        <div className="buttons">
          <button
            type="button"
            className="primary"
            disabled={calls.some((_, index) => !chosen[index])}
            onClick={() => answering.send({ decisions: calls.map((_, index) => chosen[index]) })}
          >
            Send {calls.length} decisions
          </button>
        </div>
      )}
    </>
  );
}

/** The middleware's default description only repeats the name and the arguments. */
function isBoilerplate(description: string): boolean {
  return description.startsWith("Tool execution requires approval");
}

/** What a decision says beyond yes or no. */
function Change({ decision }: { decision: unknown }) {
  if (!isRecord(decision)) return null;
  const { edited_action: edited, message } = decision;
  if (!isRecord(edited) && !message) return null;
  return (
    <div className="change">
      <p className="eyebrow">{isRecord(edited) ? "Changed to" : "Told the agent"}</p>
      <Details value={isRecord(edited) ? edited.args : message} />
    </div>
  );
}
