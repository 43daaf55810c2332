import { defineConfig } from "vite";

export default defineConfig({
  // The server allows this origin by name, so another port would not do.
  server: { port: 5173, strictPort: true },
  build: {
    // CopilotKit brings hundreds of grammars for code blocks, which take long to measure.
    reportCompressedSize: false,
    // Its packages begin with "use client", which means nothing without a server that renders.
    rolldownOptions: {
      onLog: (level, log, tell) => log.code === "MODULE_LEVEL_DIRECTIVE" || tell(level, log),
    },
  },
});
