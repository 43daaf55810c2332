// Prints what AsyncAPI's own parser makes of the document on standard input.
import { text } from "node:stream/consumers";
import { DiagnosticSeverity, Parser } from "@asyncapi/parser";

const { document, diagnostics } = await new Parser().parse(await text(process.stdin));
const faults = diagnostics.filter(({ severity }) => severity <= DiagnosticSeverity.Warning);
const received = document?.operations().filterByReceive() ?? [];
console.log(
  JSON.stringify({
    faults: faults.map(({ path, message }) => `${path.join(".")}: ${message}`),
    received: received.map((operation) => operation.id()),
  }),
);
