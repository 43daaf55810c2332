import { defaultClientConditions, defineConfig } from "vite";

export default defineConfig({
  // The gateway may be mounted under any prefix.
  base: "./",
  resolve: {
    tsconfigPaths: true,
    // The Markdown parser's browser build decodes entities through `innerHTML`, which the
    // Content-Security-Policy forbids. Its worker build uses a table.
    conditions: ["worker", ...defaultClientConditions],
  },
  build: {
    outDir: "../gateway/runwire/static",
    emptyOutDir: true,
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 600,
    // "use client" is for frameworks that render on a server, and means nothing here.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    license: { fileName: "licenses.md" },
  },
});
