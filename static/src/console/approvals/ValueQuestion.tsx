import { type ReactNode, useMemo, useState } from "react";
import { isRecord } from "../format";
import { FieldsForm } from "../forms/FieldsForm";
import { type Field, schemaField, schemaFields } from "../forms/fields";
import { Details } from "../parts/Details";
import type { Answering, QuestionProps } from "./question";

/** Keys of a question that the card has already shown in its own way. */
const CARD_KEYS = [
  "action",
  "target",
  "reversible",
  "expires_at",
  "expiresAt",
  "expires_in",
  "required_scope",
];

export function ValueQuestion({ approval, answering }: QuestionProps) {
  const { value, schema, decision } = approval;
  const shown = ([key, each]: [string, unknown]) =>
    !CARD_KEYS.includes(key) || typeof each === "object";
  const question = isRecord(value)
    ? Object.fromEntries(Object.entries(value).filter(shown))
    : value;
  return (
    <>
      <div>
        <Details value={question} />
      </div>
      {answering &&
        (schema ? (
          <BySchema schema={schema} answering={answering} />
        ) : (
          <Freely answering={answering} />
        ))}
      {decision && "value" in decision && typeof decision.value !== "boolean" && (
        <div className="change">
          <p className="eyebrow">Answer</p>
          <Details value={decision.value} />
        </div>
      )}
    </>
  );
}

function BySchema({
  schema,
  answering,
}: {
  schema: Record<string, unknown>;
  answering: Answering;
}) {
  const fields = schemaFields(schema);
  if (fields.length > 0) {
    return (
      <FieldsForm
        fields={fields}
        errors={answering.errors}
        onSubmit={(values) => answering.send(values)}
      >
        <button type="submit" className="primary">
          Send answer
        </button>
      </FieldsForm>
    );
  }
  const field = schemaField("answer", schema);
  if (field.type === "boolean") return <YesOrNo answering={answering} />;
  return <OneField field={field} answering={answering} />;
}

/** With no schema, nothing says whether the graph expects a yes, some words or an object. */
function Freely({ answering }: { answering: Answering }) {
  const [json, setJson] = useState(false);
  return (
    <>
      <YesOrNo answering={answering} />
      <OneField
        field={{
          name: "answer",
          label: "Or answer in your own words",
          type: json ? "json" : "text",
        }}
        answering={answering}
      >
        <button type="button" className="quiet" aria-pressed={json} onClick={() => setJson(!json)}>
          As JSON
        </button>
      </OneField>
    </>
  );
}

function YesOrNo({ answering }: { answering: Answering }) {
  return (
    <div className="buttons">
      <button type="button" className="primary" onClick={() => answering.send(true)}>
        Approve
      </button>
      <button type="button" onClick={() => answering.send(false)}>
        Reject
      </button>
    </div>
  );
}

function OneField({
  field,
  answering,
  children,
}: {
  field: Field;
  answering: Answering;
  children?: ReactNode;
}) {
  // The answer is the field's value itself, so every error is this field's.
  const errors = useMemo(
    () => answering.errors && { answer: Object.values(answering.errors).join(" ") },
    [answering.errors],
  );
  return (
    <FieldsForm
      fields={[{ ...field, required: true }]}
      errors={errors}
      onSubmit={({ answer }) => answering.send(answer)}
    >
      <button type="submit">Send answer</button>
      {children}
    </FieldsForm>
  );
}
