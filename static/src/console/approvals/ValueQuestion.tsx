import { isRecord } from "../format";
import { FieldList } from "../forms/FieldList";
import { type Field, schemaField, schemaFields } from "../forms/fields";
import type { FormState, Read } from "../forms/use-form";
import { Details } from "../parts/Details";
import { Note } from "./CallList";
import { CardBody } from "./CardBody";
import { Choice, chosen } from "./Choice";
import type { QuestionProps } from "./question";

const WORDS = { yes: "Approve", no: "Reject", text: "In words", json: "As JSON" };
type Way = keyof typeof WORDS;

/** With no name, a field is the whole answer, and has all of its errors. */
const WHOLE = { name: "", label: "Answer", required: true };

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
  const form = answering?.form;
  const { offered, way, fields } = waysToAnswer(schema, form);
  const yesOrNo = way === "yes" || way === "no";

  function answer(read: Read): unknown {
    if (yesOrNo) return way === "yes";
    const values = read(fields);
    return WHOLE.name in values ? values[WHOLE.name] : values;
  }

  return (
    <CardBody
      approval={approval}
      answering={answering}
      button={yesOrNo ? WORDS[way] : "Send answer"}
      answer={answer}
      declines={way === "no"}
    >
      <div>
        <Details value={question} />
      </div>
      {form && way && <Choice form={form} name="way" offered={offered} words={WORDS} value={way} />}
      {form && <FieldList form={form} fields={fields} />}
      {decision && "value" in decision && typeof decision.value !== "boolean" && (
        <Note title="Answer" value={decision.value} />
      )}
    </CardBody>
  );
}

function waysToAnswer(
  schema: Record<string, unknown> | undefined,
  form: FormState | undefined,
): { offered: Way[]; way?: Way; fields: Field[] } {
  if (schema && schema.type !== "boolean") {
    const fields = schemaFields(schema);
    return {
      offered: [],
      fields: fields.length > 0 ? fields : [{ ...schemaField("", schema), label: WHOLE.label }],
    };
  }
  // With no schema, nothing says whether the graph expects a yes, some words or an object.
  const offered: Way[] = schema ? ["yes", "no"] : ["yes", "no", "text", "json"];
  const way = chosen(form, "way", offered) ?? "yes";
  return {
    offered,
    way,
    fields: way === "text" || way === "json" ? [{ ...WHOLE, type: way }] : [],
  };
}
