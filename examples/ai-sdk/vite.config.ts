import { defineConfig } from "vite";

// The server allows this origin by name, so another port would not do.
export default defineConfig({ server: { port: 5173, strictPort: true } });
