// One description of a field serves approval forms, input schemas, tool arguments and state.

import * as z from "zod/mini";
import { humanize, isRecord } from "../format";

const TYPES = ["text", "textarea", "number", "currency", "select", "boolean", "date"] as const;
const LONG_TEXT = 80;

export interface Field {
  name: string;
  label: string;
  type: (typeof TYPES)[number] | "integer" | "json";
  hint?: string;
  currency?: string;
  required?: boolean;
  /** Left blank, the field gives `""` instead of being left out. */
  keepBlank?: boolean;
  min?: number | string;
  max?: number | string;
  max_length?: number;
  options?: { value: unknown; label: string }[];
  default?: unknown;
}

/** A key that is missing or malformed is done without: the server has the last word anyway. */
export const lenient = <T extends z.ZodMiniType>(schema: T) =>
  z.catch(z.optional(schema), undefined);

const DeclaredField = z.object({
  name: z.string(),
  label: lenient(z.string()),
  type: z.catch(z.enum(TYPES), "text"),
  required: lenient(z.boolean()),
  min: lenient(z.union([z.number(), z.string()])),
  max: lenient(z.union([z.number(), z.string()])),
  max_length: lenient(z.number()),
  options: lenient(z.array(z.unknown())),
  currency: lenient(z.string()),
  default: z.optional(z.unknown()),
});

/** The `fields` of a form approval. */
export function declaredFields(declared: unknown[]): Field[] {
  return declared.flatMap((each) => {
    const { data } = DeclaredField.safeParse(each);
    if (!data) return [];
    const { label, options, ...field } = data;
    return {
      ...field,
      label: label ?? humanize(field.name),

      options: options?.map(option),
    };
  });
}

function option(declared: unknown): { value: unknown; label: string } {
  if (!isRecord(declared)) return { value: declared, label: String(declared) };
  return { value: declared.value, label: String(declared.label ?? declared.value) };
}

/** Fields for editing an object, each typed by the value that it has now. */
export function valueFields(values: Record<string, unknown>): Field[] {
  return Object.entries(values).map(([name, value]): Field => {
    const field = { name, label: humanize(name), default: value };
    if (typeof value === "boolean") return { ...field, type: "boolean" };
    if (typeof value === "number") return { ...field, type: "number", required: true };
    if (typeof value !== "string") return { ...field, type: "json", required: true };
    const long = value.length > LONG_TEXT || /[\r\n]/.test(value);
    return { ...field, type: long ? "textarea" : "text", keepBlank: true };
  });
}

const Schema = z.object({
  type: lenient(z.string()),
  title: lenient(z.string()),
  description: lenient(z.string()),
  format: lenient(z.string()),
  enum: lenient(z.array(z.unknown())),
  minimum: lenient(z.number()),
  maximum: lenient(z.number()),
  maxLength: lenient(z.number()),
  default: z.optional(z.unknown()),
  properties: lenient(z.record(z.string(), z.unknown())),
  required: lenient(z.array(z.string())),
});

const SCALARS = new Map<string | undefined, Field["type"]>([
  ["string", "text"],
  ["number", "number"],
  ["integer", "integer"],
  ["boolean", "boolean"],
]);

/** A field for each property of an object's JSON Schema. */
export function schemaFields(schema: Record<string, unknown>): Field[] {
  const { properties = {}, required = [] } = Schema.parse(resolve(schema, schema));
  return Object.entries(properties).map(([name, property]) => ({
    ...schemaField(name, property, schema),
    required: required.includes(name),
  }));
}

/** One field for a whole schema. What has no control of its own is typed as JSON. */
export function schemaField(name: string, schema: unknown, root = schema): Field {
  const found = Schema.parse(resolve(schema, root));
  const scalar = found.format === "date" ? "date" : SCALARS.get(found.type);
  return {
    name,
    label: found.title ?? humanize(name),
    type: found.enum ? "select" : (scalar ?? "json"),
    hint: found.description,
    min: found.minimum,
    max: found.maximum,
    max_length: found.maxLength,
    options: found.enum?.map((value) => ({ value, label: String(value) })),
    default: found.default ?? undefined,
  };
}

/** Sees through what pydantic writes for an optional type, and for an enum or a model. */
function resolve(schema: unknown, root: unknown): Record<string, unknown> {
  if (!isRecord(schema)) return {};
  const choices = Array.isArray(schema.anyOf)
    ? schema.anyOf.filter((each) => each?.type !== "null")
    : [];
  const whole = choices.length === 1 ? { ...choices[0], ...schema } : schema;
  const definitions = isRecord(root) && isRecord(root.$defs) ? root.$defs : {};
  const target = definitions[String(whole.$ref).replace("#/$defs/", "")];
  return isRecord(target) ? { ...target, title: undefined, ...whole } : whole;
}
