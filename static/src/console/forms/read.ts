import type { Field } from "./fields";

/** With neither key, the field was left blank and may be. */
type Reading = { value?: unknown; error?: string };

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** What a field's control holds at first. A select's is the index of an option. */
export function initialText(field: Field): string {
  if (field.default === undefined) return "";
  if (field.type === "json") return JSON.stringify(field.default, null, 2);
  if (field.type === "currency" && typeof field.default === "number") return cents(field.default);
  if (field.type !== "select") return String(field.default ?? "");
  const index = field.options?.findIndex(({ value }) => value === field.default) ?? -1;
  return index < 0 ? "" : String(index);
}

/** 129.5 is written 129.50. Nothing is rounded. */
export function cents(amount: number | string): string {
  return String(amount).replace(/\.\d$/, "$&0");
}

/** Turns a control's text into the field's value, or says what is wrong with it. */
export function readField(field: Field, text: string): Reading {
  if (field.type === "boolean") return { value: text !== "" };
  if (text.trim() === "") {
    if (field.required) return { error: "This is required." };
    return field.keepBlank ? { value: text } : {};
  }
  switch (field.type) {
    case "select":
      return { value: field.options?.[Number(text)]?.value };
    case "number":
    case "integer":
    case "currency":
      return readNumber(field, text.trim());
    case "date":
      return within(field, text);
    case "json":
      return readJson(text);
    default: {
      // The server counts code points, where `length` counts UTF-16 units.
      const excess = [...text].length - (field.max_length ?? Infinity);
      return excess > 0
        ? { error: `Use at most ${field.max_length} characters: ${excess} too many.` }
        : { value: text };
    }
  }
}

function readNumber(field: Field, text: string): Reading {
  // "1,250" is more than a thousand in some countries and less than two in others.
  if (text.includes(","))
    return { error: "Leave out commas, and use a point for decimals: 1250.50" };
  const value = Number(text);
  if (!DECIMAL.test(text)) return { error: "Enter a number, in digits only." };
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER) return { error: "This number is too large." };
  if (field.type === "integer" && !Number.isInteger(value))
    return { error: "Enter a whole number." };
  if (field.type === "currency" && value <= 0) return { error: "Enter an amount above zero." };
  return within(field, value);
}

function within({ min, max }: Field, value: number | string): Reading {
  if (min !== undefined && value < min) return { error: `The least allowed is ${min}.` };
  if (max !== undefined && value > max) return { error: `The most allowed is ${max}.` };
  return { value };
}

function readJson(text: string): Reading {
  try {
    return { value: JSON.parse(text) };
  } catch (error) {
    return { error: `This is not JSON. ${(error as SyntaxError).message}` };
  }
}
