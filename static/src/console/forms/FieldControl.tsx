import { useId } from "react";
import type { Field } from "./fields";
import { initialText } from "./read";

interface Props {
  field: Field;
  name: string;
  error: string | undefined;
}

export function FieldControl({ field, name, error }: Props) {
  const id = useId();
  const hint = field.hint ?? field.currency ?? (field.type === "json" ? "As JSON" : undefined);
  const shared = {
    id,
    name,
    "aria-invalid": Boolean(error),
    "aria-describedby": `${id}-hint ${id}-error`,
  };
  return (
    <div className={`field field-${field.type}`}>
      <label htmlFor={id}>{field.label}</label>
      <span id={`${id}-hint`} className="field-hint">
        {hint}
      </span>
      <Control field={field} {...shared} />
      <p id={`${id}-error`} className="field-error">
        {error}
      </p>
    </div>
  );
}

function Control({ field, ...shared }: { field: Field; id: string; name: string }) {
  if (field.type === "boolean") {
    return <input type="checkbox" defaultChecked={field.default === true} {...shared} />;
  }
  const props = { ...shared, required: field.required, defaultValue: initialText(field) };
  switch (field.type) {
    case "select":
      return (
        <select {...props}>
          <option value="">Choose…</option>
          {field.options?.map(({ label }, index) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: the index is the option's value.
            <option key={index} value={index}>
              {label}
            </option>
          ))}
        </select>
      );
    case "textarea":
    case "json":
      return <textarea rows={2} spellCheck={field.type === "textarea"} {...props} />;
    case "date":
      return <input type="date" min={field.min} max={field.max} {...props} />;
    default:
      // Not `type="number"`, which hides what was typed whenever it doesn't like it.
      return (
        <input
          inputMode={field.type === "currency" ? "decimal" : undefined}
          autoComplete="off"
          {...props}
        />
      );
  }
}
