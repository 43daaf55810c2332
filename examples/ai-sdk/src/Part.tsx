import { type DynamicToolUIPart, isDataUIPart, type UIMessage } from "ai";
import { Approval } from "./Approval";

export function Part({ part }: { part: UIMessage["parts"][number] }) {
  switch (part.type) {
    case "text":
      return <p className="message">{part.text}</p>;
    case "reasoning":
      return <p className="note">{part.text}</p>;
    case "file":
      if (part.mediaType.startsWith("image/")) return <img src={part.url} alt="Attachment" />;
      return <a href={part.url}>{part.filename ?? "Attachment"}</a>;
    case "source-url":
      return <a href={part.url}>{part.title ?? part.url}</a>;
    case "dynamic-tool":
      if (part.state === "approval-requested") {
        return <Approval key={part.approval.id} part={part} approvalId={part.approval.id} />;
      }
      return <p className="tool">{`${part.title} · ${outcomeOf(part)}`}</p>;
    default:
      // What the graph gave to `push_ui_message`. Draw each name with a component of your own.
      return isDataUIPart(part) && <pre>{JSON.stringify(part.data, null, 2)}</pre>;
  }
}

function outcomeOf(part: DynamicToolUIPart) {
  switch (part.state) {
    case "output-available":
      return (part.output as { status?: string }).status ?? "answered";
    case "output-denied":
      return "rejected";
    case "output-error":
      return "not completed";
    case "approval-responded":
      return "answered";
    default:
      return "running";
  }
}
