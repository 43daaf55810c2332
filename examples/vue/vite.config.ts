import vue from "@vitejs/plugin-vue";
import { defineConfig } from "vite";

export default defineConfig({
  plugins: [vue()],
  // The server allows this origin by name, so another port would not do.
  server: { port: 5173, strictPort: true },
});
