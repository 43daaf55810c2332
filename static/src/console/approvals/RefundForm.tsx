import type { Field } from "../forms/fields";
import { cents } from "../forms/read";
import { type FormProps, PlainForm } from "./PlainForm";

/** Says how much can be refunded, and that approving pays it. */
export function RefundForm({ form, ...props }: FormProps) {
  const fields = form.fields.map(withCeiling);
  return <PlainForm {...props} form={{ ...form, fields }} approve="Approve refund" />;
}

function withCeiling(field: Field): Field {
  if (field.type !== "currency" || field.max === undefined) return field;
  return { ...field, hint: `Up to ${cents(field.max)} ${field.currency ?? ""}` };
}
