import "./forms.css";

import { type ChangeEvent, useId } from "react";
import type { Field } from "./fields";
import { pathOf, TICKED, textOf } from "./read";
import type { FormState } from "./use-form";

interface Props {
  form: FormState;
  fields: Field[];
  path?: string;
}

/** The controls of the fields under `path`, each with its own error. */
export function FieldList({ form, fields, path = "" }: Props) {
  return fields.map((field) => {
    const Part = field.fields ? Group : Labelled;
    return <Part key={field.name} form={form} field={field} path={pathOf(path, field.name)} />;
  });
}

interface PartProps {
  form: FormState;
  field: Field;
  path: string;
}

function Group({ form, field, path }: PartProps) {
  const optional = !field.required && field.default === undefined;
  return (
    <fieldset className="field-group">
      <legend>
        {field.label} {optional && <span className="field-hint">Optional</span>}
      </legend>
      <FieldList form={form} fields={field.fields ?? []} path={path} />
    </fieldset>
  );
}

function Labelled({ form, field, path }: PartProps) {
  const id = useId();
  const hint = field.hint ?? field.currency ?? (field.type === "json" ? "JSON" : undefined);
  return (
    <div className={`field field-${field.type}`}>
      <label htmlFor={id}>{field.label}</label>
      <span id={`${id}-hint`} className="field-hint">
        {hint}
      </span>
      <Control form={form} field={field} path={path} id={id} />
      <p id={`${id}-error`} className="field-error">
        {form.errorOf(path)}
      </p>
    </div>
  );
}

function Control({ form, field, path, id }: PartProps & { id: string }) {
  const { type, placeholder, required } = field;
  const value = textOf(field, path, form.typed);
  const shared = {
    id,
    required,
    "aria-invalid": Boolean(form.errorOf(path)),
    "aria-describedby": `${id}-hint ${id}-error`,
  };
  if (type === "boolean") {
    return (
      <input
        type="checkbox"
        checked={value !== ""}
        onChange={({ target }) => form.type(path, target.checked ? TICKED : "")}
        {...shared}
      />
    );
  }
  const onChange = ({ target }: ChangeEvent<HTMLElement & { value: string }>) =>
    form.type(path, target.value);
  const props = { ...shared, value, onChange };
  if (type === "select") {
    return (
      <select {...props}>
        <option value="">{placeholder ?? "Choose…"}</option>
        {field.options?.map(({ label }, index) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: the index is the option's value.
          <option key={index} value={index}>
            {label}
          </option>
        ))}
      </select>
    );
  }
  if (type === "date") {
    const [min, max] = [field.min?.toString(), field.max?.toString()];
    return <input type="date" data-path={path} min={min} max={max} {...props} />;
  }
  // An input would hide a text's line breaks.
  const hasLines = type === "text" && /[\r\n]/.test(String(field.default));
  if (type === "textarea" || type === "json" || hasLines) {
    return <textarea rows={2} spellCheck={type !== "json"} placeholder={placeholder} {...props} />;
  }
  // Not `type="number"`, which hides what was typed whenever it doesn't like it.
  return (
    <input
      inputMode={type === "currency" ? "decimal" : undefined}
      autoComplete="off"
      placeholder={placeholder}
      {...props}
    />
  );
}
