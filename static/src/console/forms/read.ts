import { toJson } from "runwire";
import type { Field, Values } from "./fields";
import { DECIMAL, fromJson, isLargeInteger } from "./json";

/** With neither key, the field was left blank and may be. */
type Reading = { value?: unknown; error?: string };
/** The text of each control that has been touched, by its field's dotted path. */
export type Typed = Record<string, string>;
/** What is wrong, by dotted path. */
export type Errors = Record<string, string>;

const FLOAT_DIGITS = 15;
export const TICKED = "yes";

export function pathOf(...steps: (string | number)[]): string {
  return steps.filter((step) => step !== "").join(".");
}

/** What the control of the field at `path` holds. */
export function textOf(field: Field, path: string, typed: Typed): string {
  return Object.hasOwn(typed, path) ? (typed[path] as string) : initialText(field);
}

/** What a field's control holds at first. A select's is the index of an option. */
export function initialText({ type, options, default: value }: Field): string {
  if (value === undefined) return "";
  if (type === "json") return toJson(value, 2);
  if (type === "boolean") return value === true ? TICKED : "";
  if (type === "currency" && typeof value === "number") return cents(value);
  if (type !== "select") return String(value ?? "");
  const index = options?.findIndex((each) => each.value === value) ?? -1;
  return index < 0 ? "" : String(index);
}

/** 129.5 is written 129.50. Nothing is rounded. */
export function cents(amount: number | bigint | string): string {
  return String(amount).replace(/\.\d$/, "$&0");
}

/** The values of the fields under `path`. What is wrong with any is added to `errors`. */
export function readFields(fields: Field[], path: string, typed: Typed, errors: Errors): Values {
  const entries = fields.map((field) => {
    const at = pathOf(path, field.name);
    if (field.fields) {
      const leftOut = !field.required && field.default === undefined && isBlank(field, at, typed);
      return [field.name, leftOut ? field.blank : readFields(field.fields, at, typed, errors)];
    }
    const { value, error } = readField(field, textOf(field, at, typed));
    if (error) errors[at] = error;
    return [field.name, value];
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

function isBlank(field: Field, path: string, typed: Typed): boolean {
  if (!field.fields) return textOf(field, path, typed).trim() === "";
  return field.fields.every((each) => isBlank(each, pathOf(path, each.name), typed));
}

/** Turns a control's text into the field's value, or says what is wrong with it. */
export function readField(field: Field, text: string): Reading {
  if (field.type === "boolean") {
    return field.required && !text ? { error: "This must be ticked." } : { value: text !== "" };
  }
  if (text.trim() === "") {
    if (field.required) return { error: "This is required." };
    return { value: field.blank === "" ? text : field.blank };
  }
  switch (field.type) {
    case "select":
      return { value: field.options?.[Number(text)]?.value };
    case "number":
    case "integer":
    case "currency":
      return readNumber(field, text.trim());
    case "decimal":
      return readDecimal(field, text.trim());
    case "date":
      return within(field, text);
    case "json":
      return readJson(text);
    default:
      return readText(field, text);
  }
}

function readText({ max_length, default: before }: Field, text: string): Reading {
  // A browser turns every line's end into LF as soon as one character is typed.
  const wasCrlf =
    typeof before === "string" && before.includes("\r\n") && !/(?<!\r)\n/.test(before);
  const value = wasCrlf ? text.replace(/\r?\n/g, "\r\n") : text;
  // The server counts code points, where `length` counts UTF-16 units.
  const excess = [...value].length - (max_length ?? Infinity);
  return excess > 0
    ? { error: `Use at most ${max_length} characters: ${excess} too many.` }
    : { value };
}

function readNumber(field: Field, text: string): Reading {
  // "1,250" is more than a thousand in some countries and less than two in others.
  if (text.includes(","))
    return { error: "Leave out commas, and use a point for decimals: 1250.50" };
  if (!DECIMAL.test(text)) return { error: "Enter a number, in digits only." };
  const value = isLargeInteger(text) ? BigInt(text) : Number(text);
  if (typeof value === "number" && value !== field.default) {
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) return { error: "This number is too large." };
    if (field.type === "integer" && value % 1 !== 0) return { error: "Enter a whole number." };
  }
  if (field.type === "currency" && value <= 0) return { error: "Enter an amount above zero." };
  return within(field, value);
}

/** It goes as a string if it came as one, or if a float might round it. */
function readDecimal(field: Field, text: string): Reading {
  const reading = readNumber(field, text);
  const isLong = text.length > FLOAT_DIGITS && text !== initialText(field);
  const asString = isLong || typeof field.default === "string";
  return asString && !reading.error ? { value: text } : reading;
}

function within({ min, max }: Field, value: number | bigint | string): Reading {
  if (min !== undefined && value < min) return { error: `The least allowed is ${min}.` };
  if (max !== undefined && value > max) return { error: `The most allowed is ${max}.` };
  return { value };
}

function readJson(text: string): Reading {
  try {
    return { value: fromJson(text) };
  } catch (error) {
    return { error: `This is not JSON. ${(error as SyntaxError).message}` };
  }
}
