import { expect, test } from "vitest";
import { toJson } from "../src/client/index";
import { storableJson } from "../src/client/json";
import {
  argumentFields,
  declaredFields,
  type Field,
  schemaFields,
  valueFields,
} from "../src/console/forms/fields";
import { fromJson, withIntegers } from "../src/console/forms/json";
import {
  type Errors,
  initialText,
  readField,
  readFields,
  type Typed,
} from "../src/console/forms/read";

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
    mixed: "a\r\nb\nc\r",
    id: 1234567890123456789n,
    ids: [-1234567890123456789n, "1234567890123456789"],
    huge: 1e300,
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

test("a text whose lines ended in CRLF keeps that when it is edited", () => {
  const [field] = valueFields({ body: "a\r\nb" }) as [Field];
  expect(readField(field, "a\nb\nc")).toEqual({ value: "a\r\nb\r\nc" });
});

test("a large integer is exact in JSON, in storage and from a card, and text stays text", () => {
  const text =
    '{"id":9007199254740993,"text":"\\\\\\" 9007199254740993","part":0.1234567890123456}';
  const value = fromJson(text);
  expect(value).toMatchObject({ id: 9007199254740993n });
  expect(toJson(value)).toBe(text);
  expect(toJson(JSON.parse(storableJson(value)))).toBe(text);
  expect(withIntegers([{ id: "9007199254740993" }], [[0, "id"]])).toEqual([{ id: 2n ** 53n + 1n }]);
});

const nullable = (schema: object) => ({ anyOf: [schema, { type: "null" }], default: null });
const TOOL = {
  $defs: {
    Box: {
      properties: {
        width: { type: "number" },
        open: { type: "boolean" },
        inner: nullable({ $ref: "#/$defs/Box" }),
      },
      required: ["width", "open"],
    },
  },
  properties: {
    speed: { enum: ["slow", "fast"] },
    count: { type: "integer", default: 1 },
    insured: { type: "boolean", default: true },
    note: { type: ["string", "null"] },
    fee: { anyOf: [{ type: "number", maximum: 9 }, { type: "string" }] },
    box: nullable({ $ref: "#/$defs/Box" }),
  },
  required: ["speed"],
};

function edited(args: Record<string, unknown>, typed: Typed = {}) {
  const errors: Errors = {};
  const values = readFields(argumentFields(args, TOOL), "", typed, errors);
  return Object.keys(errors).length > 0 ? Object.keys(errors) : values;
}

test.each([
  { speed: "slow" },
  { speed: "slow", fee: 1.5 },
  { speed: "slow", fee: "1.50" },
  { speed: "slow", note: null, box: null, insured: false },
  { speed: "slow", note: "", box: { width: 1, open: true, inner: { width: 2, open: false } } },
  { speed: "warp", count: "three", note: ["a"], box: 4, unknown: 5 },
])("the call %j is sent as it is, unless it is touched", (args) => {
  expect(edited(args)).toEqual(args);
});

test("a decimal keeps every digit, and is checked as a number is", () => {
  const args = { speed: "slow", fee: 1.5 };
  const fee = "1.10000000000000000010";
  expect(edited(args, { fee })).toEqual({ speed: "slow", fee });
  expect(edited(args, { fee: "1.25" })).toEqual({ speed: "slow", fee: 1.25 });
  expect(edited(args, { fee: "1,10" })).toEqual(["fee"]);
  expect(edited(args, { fee: "9.5" })).toEqual(["fee"]);
});

test("an optional argument can be added or taken away, and an object only whole", () => {
  const typed = { speed: "1", count: "", insured: "1", "box.width": "2", "box.open": "0" };
  expect(edited({ speed: "slow", count: 2 }, typed)).toEqual({
    speed: "fast",
    insured: false,
    box: { width: 2, open: true },
  });
  expect(edited({ speed: "slow" }, { "box.width": "2" })).toEqual(["box.open"]);
});
