import { expect, test } from "vitest";
import { declaredFields, type Field, schemaFields, valueFields } from "../src/console/forms/fields";
import { initialText, readField } from "../src/console/forms/read";

const AMOUNT: Field = {
  name: "amount",
  label: "Amount",
  type: "currency",
  required: true,
  max: 100,
};

test.each([
  [" 12.50 ", 12.5],
  ["+.5", 0.5],
  ["100", 100],
])("the amount %j is %d", (text, value) => {
  expect(readField(AMOUNT, text)).toEqual({ value });
});

test.each([
  ["", "required"],
  ["0", "above zero"],
  ["-5", "above zero"],
  ["12,50", "commas"],
  ["$12", "digits"],
  ["0x10", "digits"],
  ["100.01", "most allowed is 100"],
  ["1e999", "too large"],
])("the amount %j is refused, with the cause", (text, cause) => {
  expect(readField(AMOUNT, text).error).toContain(cause);
});

test("length is counted in characters, as the server counts it", () => {
  const field: Field = { name: "note", label: "Note", type: "text", max_length: 2 };
  expect(readField(field, "😀😀")).toEqual({ value: "😀😀" });
  expect(readField(field, "abc").error).toContain("1 too many");
});

test("values that are not touched come back as they were", () => {
  const values = {
    blank: "",
    padded: " a ",
    lines: "a\nb",
    zero: 0,
    small: 1e-7,
    none: null,
    list: [1],
  };
  const read = valueFields(values).map((field) => [
    field.name,
    readField(field, initialText(field)).value,
  ]);
  expect(Object.fromEntries(read)).toEqual(values);
});

test("an option keeps its type, and a malformed field costs only itself", () => {
  const options = ["a", { value: 2, label: "Two" }];
  const fields = declaredFields([
    null,
    { name: "pick", type: "select", options, default: 2, min: {} },
  ]);
  expect(fields.map((field) => readField(field, initialText(field)))).toEqual([{ value: 2 }]);
});

test("pydantic's optional types and enums get their own controls", () => {
  const fields = schemaFields({
    $defs: { Size: { enum: ["s", "m"], title: "Size", type: "string" } },
    properties: {
      count: { anyOf: [{ type: "integer" }, { type: "null" }], default: null },
      shirt_size: { $ref: "#/$defs/Size" },
      tags: { type: "array" },
    },
    required: ["shirt_size"],
  });
  expect(fields.map(({ label, type, required }) => [label, type, required])).toEqual([
    ["Count", "integer", false],
    ["Shirt size", "select", true],
    ["Tags", "json", false],
  ]);
});
