import { Pencil } from "lucide-react";
import { useRef } from "react";
import { flushSync } from "react-dom";
import type { Protocol, Turn } from "runwire";
import { Details } from "../parts/Details";
import { IconButton } from "../parts/IconButton";
import { isUpload } from "./Attachments";
import { inputOf, openingOf } from "./asked";
import { Composer } from "./Composer";
import { type Content, useDraft } from "./draft";
import { Said } from "./Message";

interface Props {
  run: Protocol.Snapshot;
  edits: Turn["edits"];
  disabled: boolean;
  /** Calls `sent` once the server has the new branch. */
  onEdit?(message: Content, sent: () => void): void;
}

/** What the person said or filled in to begin a turn, as a replay may have changed it. */
export function Opening({ run, edits, ...editing }: Props) {
  const message = openingOf(run);
  const values = (message ? edits : inputOf(run, edits)) ?? {};
  return (
    <>
      {message && <Editable run={run} message={message} {...editing} />}
      {(edits || Object.keys(values).length > 0) && (
        <div className="from-person">
          <div className="bubble">
            {edits && <small>Replayed with changes</small>}
            <Details value={values} />
          </div>
        </div>
      )}
    </>
  );
}

function Editable({
  run,
  message,
  disabled,
  onEdit,
}: Omit<Props, "edits"> & { message: Protocol.MessageItem }) {
  const draft = useDraft(`edit ${run.run_id}`);
  const editButton = useRef<HTMLButtonElement>(null);

  function cancel() {
    flushSync(draft.forget);
    editButton.current?.focus();
  }

  if (!draft.begun || !onEdit) {
    // An edit can name an upload again, and would drop any other attachment.
    const editable = (message.blocks ?? []).every((each) => each.type === "text" || isUpload(each));
    return (
      <div className="from-person">
        {onEdit && editable && (
          <IconButton
            ref={editButton}
            icon={Pencil}
            label="Edit"
            disabled={disabled}
            onClick={() => draft.add(message)}
          />
        )}
        <Said message={message} />
      </div>
    );
  }

  const content = disabled ? undefined : draft.content;
  const send = () => content && onEdit(content, draft.forget);
  return (
    <Composer label="Edited text" draft={draft} graph={run.graph} onEnter={send} onEscape={cancel}>
      <div className="buttons">
        <button type="button" onClick={cancel}>
          Cancel
        </button>
        <button type="button" className="primary" disabled={!content} onClick={send}>
          Send as a new branch
        </button>
      </div>
    </Composer>
  );
}
