import "@fontsource-variable/inter/wght.css";
import "./theme.css";
import "./parts/parts.css";

import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Client } from "runwire";
import { RunwireProvider } from "runwire/react";
import { guardPresses } from "./presses/guard";
import { App } from "./shell/App";
import { savedToken } from "./shell/token";

const client = new Client({ url: new URL(".", location.href).href, token: savedToken() });

guardPresses();
createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <RunwireProvider client={client}>
      <App />
    </RunwireProvider>
  </StrictMode>,
);
