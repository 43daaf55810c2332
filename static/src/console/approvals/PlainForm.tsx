import { isRecord } from "../format";
import { FieldList } from "../forms/FieldList";
import { cents } from "../forms/read";
import { Details, type Fact, Facts, Value } from "../parts/Details";
import { CardBody } from "./CardBody";
import { Choice, chosen } from "./Choice";
import type { Form, QuestionProps } from "./question";

const WORDS = { approve: "Approve", reject: "Reject" };
const OFFERED = ["approve" as const, "reject" as const];

export interface FormProps extends QuestionProps {
  form: Form;
}

/** A form drawn from its fields alone. */
export function PlainForm({
  approval,
  answering,
  form,
  approve = "Approve",
}: FormProps & { approve?: string }) {
  const choice = chosen(answering?.form, "form", OFFERED) ?? "approve";
  const approved = choice === "approve";
  // A no needs nothing and names no amount, but takes along whatever else is filled in.
  const fields = approved
    ? form.fields
    : form.fields.flatMap((field) =>
        field.type === "currency" ? [] : { ...field, required: false },
      );
  return (
    <CardBody
      approval={approval}
      answering={answering}
      button={approved ? approve : "Reject"}
      answer={(read) => ({ ...read(fields), approved })}
      declines={!approved}
    >
      {form.context != null && <Details value={form.context} />}
      {answering && (
        <>
          <Choice
            form={answering.form}
            name="form"
            offered={OFFERED}
            words={WORDS}
            value={choice}
          />
          <FieldList form={answering.form} fields={fields} />
        </>
      )}
      <Facts facts={answered(form, approval.decision?.value)} />
    </CardBody>
  );
}

function answered({ fields }: Form, answer: unknown): Fact[] {
  if (!isRecord(answer)) return [];
  return fields
    .filter(({ name }) => Object.hasOwn(answer, name))
    .map(({ name, label, type, options }) => {
      const picked = options?.find(({ value }) => value === answer[name]);
      const value = type === "currency" ? cents(String(answer[name])) : answer[name];
      return [label, <Value key={name} value={picked?.label ?? value} />];
    });
}
