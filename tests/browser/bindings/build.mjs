// Bundles the page of one framework into dist/, and prints what its server renders.
import { resolve } from "node:path";
import { compile } from "svelte/compiler";
import { build } from "vite";

const [framework, url] = process.argv.slice(2);
// Only the frameworks' development builds warn of a page that differs from its server's.
process.env.NODE_ENV = "development";

const svelte = {
  name: "svelte",
  transform(source, filename, { ssr }) {
    if (!filename.endsWith(".svelte")) return;
    return compile(source, { filename, generate: ssr ? "server" : "client", dev: !ssr }).js;
  },
};
const entry = `page-${framework}.js`;
const shared = { plugins: [svelte], logLevel: "error", mode: "development" };

await build({
  ...shared,
  define: {
    "process.env.NODE_ENV": '"development"',
    __VUE_OPTIONS_API__: false,
    __VUE_PROD_DEVTOOLS__: false,
    __VUE_PROD_HYDRATION_MISMATCH_DETAILS__: true,
  },
  build: { lib: { entry, formats: ["es"], fileName: () => "page.js" } },
});
await build({ ...shared, build: { ssr: entry, outDir: "server" } });

const { renderOnServer } = await import(resolve("server", entry));
const { Client } = await import("runwire");
// It is never closed, so this process ends only if it opens nothing.
const client = new Client({ url });
const unfollowed = {
  get: () => "its value",
  subscribe() {
    throw new Error("A store was followed on the server.");
  },
};
process.stdout.write(await renderOnServer({ client, store: unfollowed }));
