import type { ComponentType } from "react";
import { isRecord } from "../format";
import { Details, type Fact, Facts, Value } from "../parts/Details";
import { type FormProps, PlainForm } from "./PlainForm";
import { type Form, formOf, type QuestionProps } from "./question";
import { RefundForm } from "./RefundForm";

/** Components for particular values of `form_type`. Add yours here. */
const FORMS = new Map<string | undefined, ComponentType<FormProps>>([["refund", RefundForm]]);

export function FormQuestion({ approval, answering }: QuestionProps) {
  const form = formOf(approval);
  const Component = FORMS.get(form.form_type) ?? PlainForm;
  return (
    <>
      {form.context != null && <Details value={form.context} />}
      {answering && <Component form={form} answering={answering} />}
      <Facts facts={answered(form, approval.decision?.value)} />
    </>
  );
}

function answered({ fields }: Form, answer: unknown): Fact[] {
  if (!isRecord(answer)) return [];
  return fields
    .filter(({ name }) => Object.hasOwn(answer, name))
    .map(({ name, label, options }) => {
      const chosen = options?.find(({ value }) => value === answer[name]);
      return [label, <Value key={name} value={chosen?.label ?? answer[name]} />];
    });
}
