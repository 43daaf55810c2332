import { newId } from "runwire";

export const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Whether these digits are an integer that a number would round. */
export function isLargeInteger(text: string): boolean {
  return /^[+-]?\d+$/.test(text) && !Number.isSafeInteger(Number(text));
}

/** As `JSON.parse`, but a large integer becomes a bigint. */
export function fromJson(text: string): unknown {
  JSON.parse(text); // So that an error is about the text as it was typed.
  const mark = newId();
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    isLargeInteger(token) ? `"${mark}${token}"` : token,
  );
  return JSON.parse(marked, (_, each) =>
    typeof each === "string" && each.startsWith(mark) ? BigInt(each.slice(mark.length)) : each,
  );
}

/** The server writes a large integer as a string. This makes a bigint of the one at each path. */
export function withIntegers(value: unknown, paths: (string | number)[][] = []): unknown {
  if (paths.length === 0) return value;
  const holder = { value: structuredClone(value) };
  for (const path of paths) {
    const steps = ["value", ...path];
    const last = steps.pop() as string | number;
    // biome-ignore lint/suspicious/noExplicitAny: the server has walked this path.
    const parent = steps.reduce((within: any, step) => within[step], holder);
    parent[last] = BigInt(parent[last]);
  }
  return holder.value;
}
