import type { ReactNode, SubmitEvent } from "react";
import type { Read } from "../forms/use-form";
import { Refused } from "../parts/Refused";
import type { QuestionProps } from "./question";
import { Stakes } from "./Stakes";

interface Props extends QuestionProps {
  /** Says what the answer does. */
  button: string;
  /** Makes the answer from the fields that are shown. Absent while there is more to choose. */
  answer: ((read: Read) => unknown) | undefined;
  declines?: boolean;
  editing?: boolean;
  children?: ReactNode;
}

/** The body of every kind of card, with the one button that sends. */
export function CardBody({
  approval,
  answering,
  button,
  answer,
  declines,
  editing,
  children,
}: Props) {
  function submit(event: SubmitEvent) {
    event.preventDefault();
    if (answer) answering?.form.submit(answer, answering.send);
  }

  return (
    <form ref={answering?.form.ref} className="question" noValidate onSubmit={submit}>
      <Stakes approval={approval} editing={editing} />
      {children}
      {answering && (
        <div className="send">
          <button type="submit" className={declines ? "danger" : "primary"} disabled={!answer}>
            {button}
          </button>
          <Refused refusal={answering.refusal} />
        </div>
      )}
    </form>
  );
}
