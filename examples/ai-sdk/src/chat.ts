// All that is particular to Runwire is here. The components are those of any `useChat` app.
import { Chat } from "@ai-sdk/react";
import {
  APICallError,
  DefaultChatTransport,
  generateId,
  lastAssistantMessageIsCompleteWithApprovalResponses as isAnswered,
  type UIMessage,
} from "ai";

// With the chat's id in the address, a reload restores it, even in mid-answer.
const id = new URLSearchParams(location.search).get("thread") ?? generateId();
history.replaceState(null, "", `?thread=${encodeURIComponent(id)}`);

const api = "http://127.0.0.1:8080/ai-sdk/support";
// Ask your own sign-in here. `runwire serve --demo` needs no token.
const token = localStorage.getItem("token");
const headers = token ? { Authorization: `Bearer ${token}` } : undefined;

export const chat: Chat<UIMessage> = new Chat({
  id,
  transport: new DefaultChatTransport({ api: `${api}?version=7`, headers }),
  sendAutomaticallyWhen: isAnswered,
  onData(part) {
    if (part.type === "data-runwire-messages") chat.messages = part.data as UIMessage[];
  },
  onError(error) {
    if (isOutage(error)) setTimeout(reconnect, 1000);
  },
});

export function isOutage(error: Error) {
  const status = APICallError.isInstance(error) ? error.statusCode : undefined;
  return error instanceof TypeError || (status ?? 0) > 500;
}

/** Sending again does no harm: the server starts one run, and records one decision. */
function reconnect() {
  if (chat.status !== "error") return;
  const isUnsent = chat.lastMessage?.role === "user" || isAnswered(chat);
  return isUnsent ? chat.sendMessage() : chat.resumeStream();
}

export async function stop() {
  const isWaiting = chat.status === "ready";
  await fetch(`${api}/${encodeURIComponent(id)}/stop`, { method: "POST", headers });
  if (isWaiting) await chat.resumeStream();
}
