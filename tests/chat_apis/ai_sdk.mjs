// The class behind `useChat`, with the lines of docs/ai-sdk.md. It checks each chunk's schema itself.
import { setTimeout } from "node:timers/promises";

export async function open({ client, url, threadId: id, headers, faults, errors, changed, track }) {
  const ai = await import(client === "ai 6" ? "ai6" : "ai");
  const messages = await (await fetch(`${url}/${id}/messages`, { headers })).json();
  if (messages.length) await ai.validateUIMessages({ messages });

  const state = new Proxy(
    {
      status: "ready",
      messages,
      snapshot: (value) => structuredClone(value),
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
      },
    },
    { set: (target, key, value) => Reflect.set(target, key, value) && (changed() || true) },
  );
  const api = client === "ai 7" ? `${url}?version=7` : url;
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport: new ai.DefaultChatTransport({ api, headers }),
    sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    onData(part) {
      // Version 7 must get its own answers right without this.
      const isNeeded = client === "ai 6" || JSON.stringify(part.data).includes("REDACTED");
      if (part.type === "data-runwire-messages" && isNeeded) chat.messages = part.data;
    },
    onError(error) {
      if (error instanceof TypeError) track(setTimeout(100).then(reconnect));
      else (/Validation|UIMessageStream/.test(error.name) ? faults : errors).push(error.message);
    },
  });
  track(chat.resumeStream());

  function reconnect() {
    const isUnsent =
      chat.lastMessage?.role === "user" ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat);
    return isUnsent ? chat.sendMessage() : chat.resumeStream();
  }

  const said = () => chat.messages.filter((message) => message.role === "user");
  const asking = () => chat.lastMessage?.parts.filter((p) => p.state === "approval-requested") ?? [];

  return {
    say(text, file) {
      const part = { type: "file", mediaType: "image/png", url: `data:image/png;base64,${file}` };
      return chat.sendMessage({ text, files: file ? [part] : [] });
    },
    edit: (number, text) => chat.sendMessage({ text, messageId: said().at(number).id }),
    regenerate: () => chat.regenerate(),
    async decide(...verdicts) {
      for (const [number, { approval }] of asking().entries()) {
        await chat.addToolApprovalResponse({ id: approval.id, approved: verdicts[number] });
      }
    },
    async answer(...outputs) {
      for (const [number, { toolName: tool, toolCallId }] of asking().entries()) {
        await chat.addToolOutput({ tool, toolCallId, output: outputs[number] });
      }
      await chat.sendMessage();
    },
    async stop() {
      const isStreaming = chat.status !== "ready";
      await fetch(`${url}/${id}/stop`, { method: "POST", headers });
      if (!isStreaming) await chat.resumeStream();
    },
    close: () => chat.stop(),
    isBusy: () => ["submitted", "streaming"].includes(chat.status),
    view: () => ({
      shown: chat.messages.flatMap(({ role, parts }) => parts.flatMap((part) => shown(role, part))),
      asked: asking().map((p) => (p.toolName === "question" ? (p.input.value ?? null) : p.input)),
      ids: said().map((message) => message.id),
    }),
  };
}

function shown(role, part) {
  if (part.type === "text") return [[role, part.text]];
  if (part.type === "reasoning") return [["reasoning", part.text]];
  if (part.type === "file") return [["file", part.url]];
  if (part.type.startsWith("source-")) return [["source", part.title, part.url ?? null]];
  if (part.type.startsWith("data-")) return [["ui", part.type.slice(5), part.data]];
  if (part.toolName === "question") return [];
  const status = {
    "output-available": part.output?.status,
    "output-denied": "rejected",
    "output-error": part.errorText?.split(": ").at(-1),
  }[part.state];
  return [["tool", part.toolName, status && status !== "waiting" ? status : "open"]];
}
