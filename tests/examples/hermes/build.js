// Usage: node build.js FILE. Bundles app.js, and lowers its syntax as Metro does for an older Hermes.

import { writeFileSync } from "node:fs";
import Babel from "@babel/standalone";
import { build } from "rolldown";

const { output } = await build({ input: "app.js", write: false, output: { format: "iife" } });
writeFileSync(process.argv[2], Babel.transform(output[0].code, { presets: ["env"] }).code);
