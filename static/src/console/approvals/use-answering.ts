import { useEffect, useState } from "react";
import { newId } from "runwire";
import { useClient } from "runwire/react";
import { useForm } from "../forms/use-form";
import { useKept } from "../kept";
import { useAction } from "../use-action";
import type { Answering, Approval } from "./question";

/** The refusals after which a decision is on its way, and says the rest. */
const TOO_LATE = ["already_decided", "approval_expired"];

/**
 * Sends a card's answer, and keeps what is typed until there is a decision.
 * `lost` says that an answer was sent from here, and that the decision is not that answer.
 */
export function useAnswering({ approval_id, decision }: Approval) {
  const client = useClient();
  const { busy, refusal, run } = useAction();
  const form = useForm(`approval ${approval_id}`, refusal?.fields);
  // Kept too, since the reply may come after a reload.
  const [sent, setSent, forgetSent] = useKept<string | null>(`answer ${approval_id}`, null);
  // The `ack` comes a moment before the `decision`, and the button must not return in between.
  const [recorded, setRecorded] = useState(false);
  const [lost, setLost] = useState(false);
  const isLosing = Boolean(decision && sent && decision.answer_id !== sent);
  if (isLosing && !lost) setLost(true);

  const { forget } = form;
  const hasLeftovers = Boolean(decision) && (sent !== null || Object.keys(form.typed).length > 0);
  useEffect(() => {
    if (!hasLeftovers) return;
    forget();
    forgetSent();
  }, [hasLeftovers, forget, forgetSent]);

  const send = (answer: unknown) =>
    run(async () => {
      const answer_id = newId();
      setSent(answer_id);
      await client.command("resume", { answers: { [approval_id]: answer }, answer_id });
      setRecorded(true);
    });

  const isMended = refusal?.code === "invalid_answer" && !form.hasErrors;
  const answering: Answering = { form, send, refusal: isMended ? undefined : refusal };
  const sending = busy || recorded || TOO_LATE.includes(refusal?.code ?? "");
  return { answering, sending, lost };
}
