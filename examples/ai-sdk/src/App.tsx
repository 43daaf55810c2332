import { useChat } from "@ai-sdk/react";
import { isToolUIPart, type UIMessage } from "ai";
import { type SubmitEvent, useState } from "react";
import { chat, isOutage, stop } from "./chat";
import { Part } from "./Part";

export function App() {
  const { messages, status, error } = useChat({ chat, resume: true });
  const [draft, setDraft] = useState("");
  const [edited, setEdited] = useState<UIMessage>();

  const last = messages.at(-1);
  const isAsking = last?.parts.some((p) => isToolUIPart(p) && p.state === "approval-requested");
  const isOffline = error !== undefined && isOutage(error);
  const isBusy = status === "submitted" || status === "streaming" || isAsking || isOffline;

  function edit(message?: UIMessage) {
    setEdited(message);
    setDraft(message ? textOf(message) : "");
  }

  function send(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (isBusy || !draft.trim()) return;
    const files = edited?.parts.filter((part) => part.type === "file");
    chat.sendMessage({ text: draft, files, messageId: edited?.id });
    edit(undefined);
  }

  /** The server's transcript has no refused message, so that goes back to where it was written. */
  function dismiss() {
    if (last?.role === "user") setDraft(draft || textOf(last));
    chat.resumeStream();
  }

  return (
    <>
      <header>
        <h1>Support</h1>
        <span role="status">{isOffline && "reconnecting"}</span>
        <a href="?">New chat</a>
      </header>

      <main>
        <div role="log">
          {!last && <p className="note">Try “Where is order A1001?” or “Refund order A1001”.</p>}
          {messages.map((message) => (
            <article key={message.id} className={message.role}>
              {message.parts.map((part, index) => (
                // biome-ignore lint/suspicious/noArrayIndexKey: parts have no ids, and keep their order
                <Part key={index} part={part} />
              ))}
              {!isBusy && message.role === "user" && (
                <button type="button" onClick={() => edit(message)}>
                  Edit
                </button>
              )}
              {!isBusy && message.role === "assistant" && message === last && (
                <button type="button" onClick={() => chat.regenerate({ messageId: message.id })}>
                  Regenerate
                </button>
              )}
            </article>
          ))}
        </div>
      </main>

      {error && !isOffline && (
        <p role="alert">
          {refusalIn(error) ?? error.message}
          {refusalIn(error) && (
            <button type="button" onClick={dismiss}>
              OK
            </button>
          )}
        </p>
      )}
      <form className="composer" onSubmit={send}>
        <input
          aria-label="Message"
          placeholder="Write a message"
          autoComplete="off"
          value={draft}
          onChange={(event) => setDraft(event.target.value)}
        />
        {edited && (
          <button type="button" onClick={() => edit(undefined)}>
            Cancel
          </button>
        )}
        {isBusy ? (
          <button key="stop" type="button" disabled={isOffline} onClick={stop}>
            Stop
          </button>
        ) : (
          <button type="submit" className="primary">
            Send
          </button>
        )}
      </form>
    </>
  );
}

function textOf(message: UIMessage) {
  return message.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
}

/** A refused request's error has the reply's JSON as its message. A failed run's has plain text. */
function refusalIn(error: Error): string | undefined {
  try {
    return JSON.parse(error.message).error.message;
  } catch {
    return undefined;
  }
}
