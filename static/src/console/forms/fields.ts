// One description of a field serves approval forms, input schemas, tool arguments and state.

import { toJson } from "runwire";
import * as z from "zod/mini";
import { humanize, isRecord } from "../format";
import { DECIMAL, isLargeInteger } from "./json";

const TYPES = ["text", "textarea", "number", "currency", "select", "boolean", "date"] as const;
const LONG_TEXT = 80;

export type Values = Record<string, unknown>;

export interface Field {
  name: string;
  label: string;
  type: (typeof TYPES)[number] | "integer" | "decimal" | "json" | "group";
  hint?: string;
  placeholder?: string;
  currency?: string;
  /** It can't be left blank or, if it is a checkbox, unticked. */
  required?: boolean;
  /** What it gives if it is left blank. By default it is left out. */
  blank?: "" | null;
  min?: number | bigint | string;
  max?: number | bigint | string;
  max_length?: number;
  options?: { value: unknown; label: string }[];
  default?: unknown;
  /** Of a group, which gives an object. */
  fields?: Field[];
}

/** A key that is missing or malformed is done without: the server has the last word anyway. */
export const lenient = <T extends z.ZodMiniType>(schema: T) =>
  z.catch(z.optional(schema), undefined);

const Bound = lenient(z.union([z.number(), z.bigint(), z.string()]));
const DeclaredField = z.object({
  name: z.string(),
  label: lenient(z.string()),
  type: z.catch(z.enum(TYPES), "text"),
  required: lenient(z.boolean()),
  min: Bound,
  max: Bound,
  max_length: lenient(z.number()),
  options: lenient(z.array(z.unknown())),
  currency: lenient(z.string()),
  default: z.optional(z.unknown()),
});

/** The `fields` of a form approval. One that has `options` offers those, whatever its type. */
export function declaredFields(declared: unknown[]): Field[] {
  return declared.flatMap((each) => {
    const { data } = DeclaredField.safeParse(each);
    if (!data) return [];
    const { label, options, ...field } = data;
    return {
      ...field,
      label: label ?? humanize(field.name),
      type: options ? "select" : field.type,
      options: options?.map(option),
    };
  });
}

function option(declared: unknown): { value: unknown; label: string } {
  if (!isRecord(declared)) return { value: declared, label: String(declared) };
  return { value: declared.value, label: String(declared.label ?? declared.value) };
}

/** Fields for editing an object, each typed by the value that it has now. */
export function valueFields(values: Values): Field[] {
  return Object.entries(values).map(([name, value]) => valueField(name, value));
}

function valueField(name: string, value: unknown): Field {
  const field = { name, label: humanize(name), default: value };
  if (typeof value === "boolean") return { ...field, type: "boolean" };
  if (isNumeric(value)) return { ...field, type: "number", required: true };
  if (typeof value !== "string") return { ...field, type: "json", required: true };
  return { ...field, type: value.length > LONG_TEXT ? "textarea" : "text", blank: "" };
}

function isNumeric(value: unknown): value is number | bigint {
  return typeof value === "number" || typeof value === "bigint";
}

/** Deeper objects are typed as JSON, which also ends a model that holds itself. */
const MAX_DEPTH = 2;

const YES_OR_NO = [
  { value: true, label: "Yes" },
  { value: false, label: "No" },
];

const SCALARS = new Map<string | undefined, Field["type"]>([
  ["string", "text"],
  ["number", "number"],
  ["integer", "integer"],
  ["decimal", "decimal"],
  ["boolean", "boolean"],
]);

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
  nullable: lenient(z.boolean()),
});

interface Within {
  /** The schema that has the `$defs`. */
  root: unknown;
  depth: number;
  /** The object that is being edited. Without one, a field begins with its default. */
  values?: Values;
  /** The object may be left out, so none of its fields may seem to have been filled in. */
  absent?: boolean;
}

/** A field for each property of an object's schema. */
export function schemaFields(schema: Values): Field[] {
  return propertyFields(schema, { root: schema, depth: 0 });
}

/** One field for a whole schema. What has no control of its own is typed as JSON. */
export function schemaField(name: string, schema: unknown): Field {
  return propertyField(name, schema, true, { root: schema, depth: 0 });
}

/** Fields for editing a call. Untouched they give `args`, and no default that it had left out. */
export function argumentFields(args: Values, schema: unknown): Field[] {
  return propertyFields(schema, { root: schema, depth: 0, values: args });
}

function propertyFields(schema: unknown, within: Within): Field[] {
  const { properties = {}, required = [] } = read(schema, within.root);
  const { values = {} } = within;
  return Object.keys({ ...values, ...properties }).map((name) =>
    Object.hasOwn(properties, name)
      ? propertyField(name, properties[name], required.includes(name), within)
      : valueField(name, values[name]),
  );
}

function propertyField(name: string, schema: unknown, needed: boolean, within: Within): Field {
  const found = read(schema, within.root);
  const { values, depth } = within;
  const given = values && Object.hasOwn(values, name) ? values[name] : undefined;
  const fallback = found.type === "integer" ? asInteger(found.default) : found.default;
  const value = (values ? given : fallback) ?? undefined;
  const scalar = found.format === "date" ? "date" : SCALARS.get(found.type);
  const options = found.enum?.flatMap((each) => {
    if (each === null) return [];
    return { value: found.type === "integer" ? asInteger(each) : each, label: String(each) };
  });
  const blank = given === null || (needed && found.nullable) ? null : undefined;
  const field: Field = {
    name,
    label: labelOf(name, found.title),
    type: options ? "select" : (scalar ?? "json"),
    hint: found.description,
    placeholder: blank === null ? "None" : placeholderOf(needed, fallback),
    required: needed && !found.nullable,
    blank,
    min: found.minimum,
    max: found.maximum,
    max_length: found.maxLength,
    options,
    default: value,
  };

  const isGroup = Object.keys(found.properties ?? {}).length > 0 && depth < MAX_DEPTH;
  if (isGroup && (value === undefined || isRecord(value))) {
    const absent = value === undefined && (!field.required || within.absent);
    const inner = {
      ...within,
      depth: depth + 1,
      absent,
      values: value ?? (absent ? {} : values && {}),
    };
    return { ...field, type: "group", fields: propertyFields(schema, inner) };
  }
  // The model may have given what its schema doesn't allow, and the person must see that.
  if (value !== undefined && !fits(field, value)) {
    if (!options) return { ...valueField(name, value), label: field.label, hint: field.hint };
    return { ...field, options: [...options, { value, label: toJson(value) }] };
  }
  if (field.type === "boolean") {
    const mayBeBlank = value === undefined && (!field.required || within.absent);
    return mayBeBlank
      ? { ...field, type: "select", options: YES_OR_NO }
      : { ...field, required: false };
  }
  if (field.type === "text" && typeof given === "string") {
    const text = { ...field, type: valueField(name, given).type, required: false };
    const staysText = field.required || given.trim() === "";
    return staysText ? { ...text, blank: "", placeholder: undefined } : text;
  }
  return field;
}

/** Pydantic makes "Order Id" of `order_id`, which the rest of the console writes as "Order id". */
function labelOf(name: string, title: string | undefined): string {
  const own = humanize(name);
  return title === undefined || title.toLowerCase() === own.toLowerCase() ? own : title;
}

function fits({ type, options }: Field, value: unknown): boolean {
  if (options) return options.some((each) => each.value === value);
  if (type === "number" || type === "integer") return isNumeric(value);
  if (type === "decimal") return isNumeric(value) || DECIMAL.test(String(value));
  if (type === "date") return typeof value === "string" && /^\d{4}-\d\d-\d\d$/.test(value);
  return type === "json" || typeof value === (type === "text" ? "string" : "boolean");
}

function placeholderOf(needed: boolean, fallback: unknown): string | undefined {
  if (needed) return undefined;
  if (fallback === undefined || fallback === null || fallback === "") return "Optional";
  if (typeof fallback === "boolean") return `Default: ${fallback ? "Yes" : "No"}`;
  return `Default: ${typeof fallback === "string" ? fallback : toJson(fallback)}`;
}

/** The server writes a large integer as a string, in a schema too. */
function asInteger(value: unknown): unknown {
  return typeof value === "string" && isLargeInteger(value) ? BigInt(value) : value;
}

/** Pydantic describes a `Decimal` as a number or a string. */
function isDecimal(first: Values | undefined, [second, ...rest]: Values[]): boolean {
  return first?.type === "number" && second?.type === "string" && rest.length === 0;
}

/** Sees through the ways of writing an optional type, a constant, and a reference. */
function read(schema: unknown, root: unknown) {
  const own = isRecord(schema) ? schema : {};
  const types = Array.isArray(own.type) ? own.type.map((type) => ({ type })) : undefined;
  const choices = [own.anyOf ?? own.oneOf ?? own.allOf ?? types ?? []].flat().filter(isRecord);
  const [only, ...others] = choices.filter(({ type }) => type !== "null");
  const whole = only && others.length === 0 ? { ...only, ...own, ...(types && only) } : own;
  const definitions = isRecord(root) && isRecord(root.$defs) ? root.$defs : {};
  const target = definitions[String(whole.$ref).replace("#/$defs/", "")];
  return Schema.parse({
    ...(isRecord(target) && target),
    ...whole,
    ...(isDecimal(only, others) && { ...only, ...own, type: "decimal" }),
    ...("const" in whole && { enum: [whole.const] }),
    // An enum's or a model's title names its class, and not the field.
    title: own.enum || own.properties ? undefined : own.title,
    nullable: choices.some(({ type }) => type === "null"),
  });
}
