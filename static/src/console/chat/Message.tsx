import { Ban, type LucideIcon, Scissors } from "lucide-react";
import { memo } from "react";
import type { Protocol } from "runwire";
import { Markdown } from "../parts/Markdown";
import { Attachments } from "./Attachments";

type FinishReason = NonNullable<Protocol.MessageItem["finish_reason"]>;

export const UNFINISHED: Record<FinishReason, { words: string; icon: LucideIcon }> = {
  length: { words: "Cut short at the model’s length limit", icon: Scissors },
  content_filter: { words: "Cut short by the provider’s content filter", icon: Scissors },
  refusal: { words: "The model declined to answer", icon: Ban },
};

interface Props {
  message: Protocol.MessageItem;
  /** Whether the run is unfinished. */
  live: boolean;
}

export const Message = memo(function Message({ message, live }: Props) {
  const { role, text, reasoning, streaming, finish_reason, blocks } = message;
  if (role === "user")
    return (
      <div className="from-person">
        <Said message={message} />
      </div>
    );
  const unfinished = finish_reason && UNFINISHED[finish_reason];
  if (!text && !reasoning?.text && !blocks && !unfinished) return null;
  return (
    <div className="from-agent" aria-busy={live && Boolean(streaming)}>
      <span className="visually-hidden">The agent said:</span>
      {reasoning?.text && (
        <details className="reasoning">
          <summary>Reasoning</summary>
          <p className="plain">{reasoning.text}</p>
        </details>
      )}
      {text && <Markdown text={text} />}
      <Attachments blocks={blocks} />
      {unfinished && (
        <p className="activity">
          <unfinished.icon /> {unfinished.words}
        </p>
      )}
    </div>
  );
});

/** A person's words are shown as they were typed. */
export function Said({ message }: { message: Pick<Protocol.Said, "text" | "blocks"> }) {
  return (
    <div className="bubble">
      <span className="visually-hidden">The person said:</span>
      {message.text && <p className="plain">{message.text}</p>}
      <Attachments blocks={message.blocks} />
    </div>
  );
}
