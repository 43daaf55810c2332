import type { ComponentType } from "react";
import { type FormProps, PlainForm } from "./PlainForm";
import { formOf, type QuestionProps } from "./question";
import { RefundForm } from "./RefundForm";

/** Components for particular values of `form_type`. Add yours here. */
const FORMS = new Map<string | undefined, ComponentType<FormProps>>([["refund", RefundForm]]);

export function FormQuestion(props: QuestionProps) {
  const form = formOf(props.approval);
  const Component = FORMS.get(form.form_type) ?? PlainForm;
  return <Component {...props} form={form} />;
}
