import { useState } from "react";
import { humanize } from "../format";
import { type Errors, FieldsForm } from "../forms/FieldsForm";
import { type Field, valueFields } from "../forms/fields";
import type { ToolCall } from "./question";

export type CallDecision =
  | { type: "approve" | "reject" }
  | { type: "edit"; edited_action: { name: string; args: Record<string, unknown> } }
  | { type: "respond"; message: unknown };

const CHOICES = ["approve", "edit", "respond", "reject"] as const;
const REPLY: Field = {
  name: "message",
  label: "Answer in the tool’s place",
  type: "text",
  required: true,
};

interface Props {
  call: ToolCall;
  /** Given, even as null, where a choice is held to be sent later with others. */
  chosen: CallDecision["type"] | null | undefined;
  errors: Errors | undefined;
  path: string;
  /** Called with nothing when a form opens: an earlier choice must not be sent in its place. */
  onChoose(decision?: CallDecision): void;
}

/** The decisions that one tool call allows. */
export function CallChoices({ call, chosen, errors, path, onChoose }: Props) {
  const [writing, setWriting] = useState<"edit" | "respond">();
  const held = chosen !== undefined;
  const editing = writing === "edit";

  function choose(type: CallDecision["type"]) {
    const needsForm = type === "edit" || type === "respond";
    setWriting(needsForm && type !== writing ? type : undefined);
    onChoose(needsForm ? undefined : { type });
  }

  function submit(values: Record<string, unknown>) {
    if (held) setWriting(undefined);
    onChoose(
      editing
        ? { type: "edit", edited_action: { name: call.name, args: values } }
        : { type: "respond", message: values.message },
    );
  }

  return (
    <>
      <div className="buttons">
        {CHOICES.filter((type) => call.allowed.includes(type)).map((type) => (
          <button
            key={type}
            type="button"
            className={type === "approve" && !held && !writing ? "primary" : undefined}
            aria-pressed={held ? type === chosen : undefined}
            aria-expanded={type === "edit" || type === "respond" ? type === writing : undefined}
            onClick={() => choose(type)}
          >
            {humanize(type)}
          </button>
        ))}
      </div>
      {writing && (
        <FieldsForm
          key={writing}
          fields={editing ? valueFields(call.args) : [REPLY]}
          errors={errors}
          path={editing ? `${path}edited_action.args.` : path}
          onSubmit={submit}
        >
          <button type="submit" className={held ? undefined : "primary"}>
            {held ? "Save" : editing ? "Approve with changes" : "Send answer"}
          </button>
        </FieldsForm>
      )}
    </>
  );
}
