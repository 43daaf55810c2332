import { CopilotKitProvider } from "@copilotkit/react-core/v2";
import { createRoot } from "react-dom/client";
import { RunwireAgent } from "./agent";
import { Chat } from "./Chat";
import "@copilotkit/react-core/v2/styles.css";
import "./style.css";

// With the thread's id in the address, a reload restores the chat, even in mid-answer.
const threadId = new URLSearchParams(location.search).get("thread") ?? crypto.randomUUID();
history.replaceState(null, "", `?thread=${encodeURIComponent(threadId)}`);

// Ask your own sign-in here. `runwire serve --demo` needs no token.
const token = localStorage.getItem("token");
const agent = new RunwireAgent({
  url: "http://127.0.0.1:8080/ag-ui/support",
  headers: token ? { Authorization: `Bearer ${token}` } : {},
});

// CopilotKit offers this prop for development. docs/ag-ui.md has its terms for production.
createRoot(document.getElementById("app") as HTMLElement).render(
  <CopilotKitProvider agents__unsafe_dev_only={{ default: agent }} enableInspector={false}>
    <Chat threadId={threadId} />
  </CopilotKitProvider>,
);
