import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build, type Rolldown } from "vite";
import { expect, test } from "vitest";

test("the client imports nothing but itself, and is under 10 KB gzipped", async () => {
  const entry = fileURLToPath(new URL("../src/client/index.ts", import.meta.url));
  const [built] = (await build({
    configFile: false,
    logLevel: "silent",
    build: { write: false, lib: { entry, formats: ["iife"], name: "runwire" } },
  })) as [Rolldown.RolldownOutput];
  const [{ code, moduleIds }] = built.output;

  expect(moduleIds.filter((id) => id.includes("node_modules"))).toEqual([]);
  expect(moduleIds.filter((id) => id.includes("src/storage"))).toEqual([]);
  expect(gzipSync(code).length).toBeLessThan(10_000);
});
