import { expect, test } from "vitest";
import { isAffordable } from "../src/console/parts/markdown-cost";

test.each([
  ["a long answer", "Some **bold** words and a [link](https://a.test).\n\n".repeat(900)],
  ["a long list", "- **Name**: a_value\n".repeat(300)],
  ["a rule", `${"-".repeat(80)}\n> > 1. - nested`],
])("%s is parsed", (_, markdown) => {
  expect(isAffordable(markdown)).toBe(true);
});

test.each([
  ["lists in lists", `Fine.\n${"- ".repeat(5000)}x`],
  ["quotes in quotes", `${">".repeat(5000)}x`],
  ["a paragraph of marks", "*a _".repeat(2500)],
  ["many paragraphs of nearly too many marks", `${"*a _".repeat(900)}\n\n`.repeat(10)],
  ["a book", "word ".repeat(20_000)],
])("%s is not", (_, markdown) => {
  expect(isAffordable(markdown)).toBe(false);
});
