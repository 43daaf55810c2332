import { FieldsForm } from "../forms/FieldsForm";
import type { Answering, Form } from "./question";

export interface FormProps {
  form: Form;
  answering: Answering;
}

/** A form drawn from its fields alone. */
export function PlainForm({
  form,
  answering,
  approve = "Approve",
}: FormProps & { approve?: string }) {
  return (
    <FieldsForm
      fields={form.fields}
      errors={answering.errors}
      onSubmit={(values, declined) => answering.send({ ...values, approved: !declined })}
    >
      <button type="submit" className="primary">
        {approve}
      </button>
      <button type="submit" formNoValidate>
        Reject
      </button>
    </FieldsForm>
  );
}
