import { type ReactNode, useEffect, useId, useRef } from "react";
import { useAction } from "../use-action";
import { Refused } from "./Refused";

interface Props {
  /** The question: "Delete this thread?" */
  title: string;
  /** The words of the button that goes ahead, and of the one that does not. */
  yes: string;
  no?: string;
  /** If it throws a `Refusal`, the dialog stays open and says why. */
  onConfirm: () => unknown;
  /** Called after either answer, or Escape, once the focus is back where it was. */
  onClose: () => void;
  /** What will happen, and to what. */
  children: ReactNode;
}

/** Asks before something is done. It is open for as long as it is drawn. */
export function Confirm({ title, yes, no = "Go back", onConfirm, onClose, children }: Props) {
  const id = useId();
  const dialog = useRef<HTMLDialogElement>(null);
  const { busy, refusal, run } = useAction();
  useEffect(() => dialog.current?.showModal(), []);

  async function confirm() {
    if (await run(async () => onConfirm())) dialog.current?.close();
  }

  return (
    <dialog
      ref={dialog}
      aria-labelledby={`${id}-title`}
      aria-describedby={`${id}-effect`}
      onClose={onClose}
    >
      <h2 id={`${id}-title`}>{title}</h2>
      <div id={`${id}-effect`} className="muted">
        {children}
      </div>
      <Refused refusal={refusal} />
      <div className="buttons">
        {/* The first button gets the focus, so a stray Enter does nothing. */}
        <button type="button" data-harmless onClick={() => dialog.current?.close()}>
          {no}
        </button>
        <button type="button" className="danger" disabled={busy} onClick={confirm}>
          {yes}
        </button>
      </div>
    </dialog>
  );
}
