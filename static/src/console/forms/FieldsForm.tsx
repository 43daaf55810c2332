import type { ReactNode, SubmitEvent } from "react";
import { FieldList } from "./FieldList";
import type { Field, Values } from "./fields";
import { useForm } from "./use-form";

interface Props {
  /** What is typed is kept under this key, as by `useKept`. */
  keep: string;
  fields: Field[];
  /**
   * If this resolves to true, as `useAction`'s `run` does, what was typed is forgotten.
   * A large integer is a bigint, which a command takes and `toJson` writes.
   */
  onSubmit(values: Values): unknown;
  /** The buttons. */
  children: ReactNode;
}

/** Draws fields, checks them, and shows each error beside its own. */
export function FieldsForm({ keep, fields, onSubmit, children }: Props) {
  const form = useForm(keep);

  function submit(event: SubmitEvent) {
    event.preventDefault();
    form.submit(
      (read) => read(fields),
      async (values) => (await onSubmit(values)) === true && form.forget(),
    );
  }

  return (
    <form ref={form.ref} className="form" noValidate onSubmit={submit}>
      <FieldList form={form} fields={fields} />
      <div className="buttons">{children}</div>
    </form>
  );
}
