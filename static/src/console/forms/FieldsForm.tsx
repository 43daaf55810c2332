import "./forms.css";

import { type ReactNode, type SubmitEvent, useEffect, useRef, useState } from "react";
import { FieldControl } from "./FieldControl";
import type { Field } from "./fields";
import { readField } from "./read";

export type Errors = Record<string, string>;

interface Props {
  fields: Field[];
  /** The server's errors, by dotted path. A field's path is `path` and then its name. */
  errors?: Errors;
  path?: string;
  /** `declined` is true for a button with `formNoValidate`, which sends only optional fields. */
  onSubmit(values: Record<string, unknown>, declined: boolean): void;
  /** The buttons. */
  children: ReactNode;
}

/** Draws fields, checks them, and shows each error beside its own. What was typed always stays. */
export function FieldsForm({ fields, errors, path = "", onSubmit, children }: Props) {
  const form = useRef<HTMLFormElement>(null);
  const [own, setOwn] = useState<Map<Field["name"], string>>();

  useEffect(() => {
    if (own || errors) form.current?.querySelector<HTMLElement>("[aria-invalid=true]")?.focus();
  }, [own, errors]);

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const declined = event.nativeEvent.submitter?.hasAttribute("formnovalidate") ?? false;
    const texts = new FormData(event.currentTarget);
    const values = new Map<string, unknown>();
    const faults = new Map<string, string>();
    for (const [index, field] of fields.entries()) {
      const { value, error } = readField(field, String(texts.get(controlName(index)) ?? ""));
      if (declined && (field.required || field.type === "currency")) continue;
      if (error) faults.set(field.name, error);
      else if (value !== undefined) values.set(field.name, value);
    }
    setOwn(faults.size > 0 ? faults : undefined);
    if (faults.size === 0) onSubmit(Object.fromEntries(values), declined);
  }

  function errorOf({ name }: Field): string | undefined {
    if (own) return own.get(name);
    const under = ([at]: [string, string]) => `${at}.`.startsWith(`${path}${name}.`);
    return Object.entries(errors ?? {}).find(under)?.[1];
  }

  return (
    <form ref={form} className="form" noValidate onSubmit={submit}>
      {fields.map((field, index) => (
        <FieldControl
          key={field.name}
          field={field}
          name={controlName(index)}
          error={errorOf(field)}
        />
      ))}
      <div className="buttons">{children}</div>
    </form>
  );
}

/** Not the field's own name: a control named "remove" would shadow that method of its form. */
function controlName(index: number): string {
  return `field-${index}`;
}
