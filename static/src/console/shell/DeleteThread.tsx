import { Trash2 } from "lucide-react";
import { useId, useRef } from "react";
import { useClient } from "runwire/react";
import { IconButton } from "../parts/IconButton";
import { Refused } from "../parts/Refused";
import { href } from "../route";
import { useAction } from "../use-action";

export function DeleteThread({ threadId }: { threadId: string }) {
  const client = useClient();
  const id = useId();
  const dialog = useRef<HTMLDialogElement>(null);
  const { busy, refusal, run } = useAction();

  async function remove() {
    await client.command("delete_thread", { thread_id: threadId });
    location.replace(href({ view: "new" }));
  }

  return (
    <>
      <IconButton icon={Trash2} label="Delete thread" onClick={() => dialog.current?.showModal()} />
      <dialog ref={dialog} aria-labelledby={id}>
        <h2 id={id}>Delete this thread?</h2>
        <p className="muted">Its runs, branches and checkpoints go too. This can’t be undone.</p>
        <Refused refusal={refusal} />
        <div className="buttons">
          <button type="button" onClick={() => dialog.current?.close()}>
            Keep it
          </button>
          <button type="button" className="danger" disabled={busy} onClick={() => run(remove)}>
            Delete
          </button>
        </div>
      </dialog>
    </>
  );
}
