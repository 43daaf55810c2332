import { Pencil } from "lucide-react";
import { useRef, useState } from "react";
import { flushSync } from "react-dom";
import type { Protocol } from "runwire";
import { Details } from "../parts/Details";
import { IconButton } from "../parts/IconButton";
import { inputOf, openingOf } from "./asked";
import { Said } from "./Message";
import { MessageBox } from "./MessageBox";

interface Props {
  run: Protocol.Snapshot;
  disabled: boolean;
  onEdit?(message: string): void;
}

/** What the person said or filled in to begin a turn. */
export function Opening({ run, disabled, onEdit }: Props) {
  const [draft, setDraft] = useState<string>();
  const editButton = useRef<HTMLButtonElement>(null);
  const [message, input] = [openingOf(run), inputOf(run)];

  function cancel() {
    flushSync(() => setDraft(undefined));
    editButton.current?.focus();
  }

  if (!message) {
    return (
      input && (
        <div className="from-person">
          <div className="bubble">
            <Details value={input} />
          </div>
        </div>
      )
    );
  }
  if (draft === undefined) {
    // Editing sends text alone, so it would drop a message's attachments.
    const editable = onEdit && !message.blocks?.some(({ type }) => type !== "text");
    return (
      <div className="from-person">
        {editable && (
          <IconButton
            ref={editButton}
            icon={Pencil}
            label="Edit"
            disabled={disabled}
            onClick={() => setDraft(message.text)}
          />
        )}
        <Said message={message} />
      </div>
    );
  }

  const ready = !disabled && draft.trim() !== "";
  const send = () => ready && onEdit?.(draft);
  return (
    <div className="composer editing">
      <MessageBox
        label="Edited text"
        text={draft}
        onChange={setDraft}
        onEnter={send}
        onEscape={cancel}
      />
      <div className="buttons">
        <button type="button" onClick={cancel}>
          Cancel
        </button>
        <button type="button" className="primary" disabled={!ready} onClick={send}>
          Send as a new branch
        </button>
      </div>
    </div>
  );
}
