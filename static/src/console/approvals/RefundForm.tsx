import type { Field } from "../forms/fields";
import { cents } from "../forms/read";
import { type FormProps, PlainForm } from "./PlainForm";

/** Says how much can be refunded, and that approving pays it. */
export function RefundForm({ form, answering }: FormProps) {
  const fields = form.fields.map(withCeiling);
  return <PlainForm form={{ ...form, fields }} answering={answering} approve="Approve refund" />;
}

function withCeiling(field: Field): Field {
  if (field.type !== "currency" || field.max === undefined) return field;
  return { ...field, hint: `Up to ${cents(field.max)} ${field.currency ?? ""}` };
}
