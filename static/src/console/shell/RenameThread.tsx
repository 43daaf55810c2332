import { Check, Pencil, X } from "lucide-react";
import { type SubmitEvent, useRef } from "react";
import { flushSync } from "react-dom";
import { useClient } from "runwire/react";
import { useKept } from "../kept";
import { IconButton } from "../parts/IconButton";
import { Refused } from "../parts/Refused";
import { useAction } from "../use-action";

const TITLE_LENGTH = 200;

export function RenameThread({ threadId, title }: { threadId: string; title: string }) {
  const client = useClient();
  const [draft, setDraft, forget] = useKept<string | null>(`title ${threadId}`, null);
  const { refusal, run } = useAction();
  const button = useRef<HTMLButtonElement>(null);
  const input = useRef<HTMLInputElement>(null);

  function open() {
    flushSync(() => setDraft(title));
    input.current?.focus();
    input.current?.select();
  }

  function close() {
    flushSync(forget);
    button.current?.focus();
  }

  if (draft === null)
    return <IconButton ref={button} icon={Pencil} label="Rename thread" onClick={open} />;

  const save = (event: SubmitEvent) => {
    event.preventDefault();
    void run(async () => {
      await client.command("update_thread", { thread_id: threadId, title: draft.trim() });
      close();
    });
  };
  return (
    <form className="rename" onSubmit={save}>
      <input
        ref={input}
        aria-label="Title"
        maxLength={TITLE_LENGTH}
        value={draft}
        onChange={(event) => setDraft(event.target.value)}
        onKeyDown={({ key, nativeEvent }) =>
          key === "Escape" && !nativeEvent.isComposing && close()
        }
      />
      <IconButton type="submit" icon={Check} label="Save the title" disabled={!draft.trim()} />
      <IconButton icon={X} label="Keep the old title" onClick={close} />
      <Refused refusal={refusal} />
    </form>
  );
}
