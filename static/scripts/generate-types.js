// Writes the protocol's types from its JSON Schema. With --check, fails if they have drifted.

import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const SOURCE = new URL("../../protocol/schema.json", import.meta.url);
const TARGET = new URL("../src/client/protocol.ts", import.meta.url);

/** Keeps the generator from naming a type after every property, or reading "any" as "object". */
function simplify(key, value) {
  if (key === "title" && typeof value === "string") return undefined;
  if (key.startsWith("x-")) return undefined;
  if (key === "properties") {
    for (const property of Object.values(value)) {
      if (Object.keys(property).every((word) => word === "default")) property.tsType = "unknown";
    }
  }
  return value;
}

const schema = JSON.parse(readFileSync(SOURCE, "utf8"), simplify);
const roots = ["LoggedEvent", "UnloggedEvent", "Commands", "Results", "Upload"];
const types = await compile(
  { anyOf: roots.map((name) => ({ $ref: `#/$defs/${name}` })), $defs: schema.$defs },
  "Protocol",
  {
    bannerComment: "// Generated from protocol/schema.json by `npm run generate`. Do not edit.",
    additionalProperties: false,
    ignoreMinAndMaxItems: true,
    style: { printWidth: 100 },
  },
);

if (!process.argv.includes("--check")) {
  writeFileSync(TARGET, types);
} else if (readFileSync(TARGET, "utf8").replaceAll("\r\n", "\n") !== types) {
  console.error("src/client/protocol.ts is behind protocol/schema.json: run `npm run generate`.");
  process.exitCode = 1;
}
