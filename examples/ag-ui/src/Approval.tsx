import type { Interrupt } from "@ag-ui/client";
import { type SubmitEvent, useState } from "react";

type Field = { name: string; label?: string; type: string; default?: string | number };
type Props = { interrupt: Interrupt; onAnswer: (answer: object) => void };

const isNumber = (field: Field) => ["number", "currency"].includes(field.type);

/** A tool call or a form. The interrupt's `metadata` is Runwire's card. */
export function Approval({ interrupt, onAnswer }: Props) {
  const fields: Field[] = interrupt.metadata?.value?.fields ?? [];
  const [isAnswered, setAnswered] = useState(false);

  // CopilotKit sends the answers once every interrupt has one.
  function answerWith(answer: object) {
    setAnswered(true);
    onAnswer(answer);
  }

  function approve(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const answer: Record<string, unknown> = { approved: true };
    for (const field of fields) {
      const text = form.get(field.name);
      if (text) answer[field.name] = isNumber(field) ? Number(text) : text;
    }
    answerWith(answer);
  }

  if (isAnswered) return null;
  return (
    <form className="approval" onSubmit={approve}>
      <p>{interrupt.message ?? "Go on?"}</p>
      {fields.map((field) => (
        <label key={field.name}>
          {field.label ?? field.name}
          <input
            name={field.name}
            type={isNumber(field) ? "number" : "text"}
            step="any"
            defaultValue={field.default}
          />
        </label>
      ))}
      <div>
        <button type="submit">Approve</button>
        <button type="button" onClick={() => answerWith({ approved: false })}>
          Reject
        </button>
      </div>
    </form>
  );
}
