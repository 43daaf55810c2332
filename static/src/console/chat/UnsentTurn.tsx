import { useRef } from "react";
import type { Protocol } from "runwire";
import { Details } from "../parts/Details";
import { focusWithin } from "./Composer";
import { type Words, wordsOf } from "./draft";
import { Said } from "./Message";
import { type Unsent, useUnsent } from "./unsent";

interface Props {
  unsent: Unsent;
  /** Takes the message back into the box. */
  onEdit(words: Words): void;
}

/** A turn that the server has not taken. Unless it may have left, it can be taken back. */
export function UnsentTurn({ unsent, onEdit }: Props) {
  const { change, remove } = useUnsent();
  const turn = useRef<HTMLElement>(null);
  const { start, left, refusal } = unsent;
  const words = start.message ? wordsOf(start.message) : undefined;

  function button(label: string, act: () => void) {
    function press() {
      focusWithin(turn.current?.closest("main")?.querySelector(".prompt") ?? null);
      act();
    }
    return (
      <button type="button" className="quiet" onClick={press}>
        {label}
      </button>
    );
  }

  /** It then withdraws no approval, as the one that was asked about may be gone. */
  function sendAgain() {
    const { parent_run_id: _, ...rest } = start;
    change(unsent, { start: { ...rest, if_busy: "enqueue" }, refusal: undefined });
  }

  function edit(words: Words) {
    onEdit(words);
    remove(unsent);
  }

  return (
    <article ref={turn} className="unsent" aria-label="Unsent">
      <div className="from-person">
        {words ? (
          <Said message={words} />
        ) : (
          <div className="bubble">
            <Details value={start.input} />
          </div>
        )}
      </div>
      <div className="buttons">
        {refusal ? (
          <small className="refused" role="alert">
            Not sent. {reasonFor(refusal, start)}
          </small>
        ) : (
          <small role="status">
            {left ? "Sending… It can no longer be changed." : "Waiting for a connection"}
          </small>
        )}
        {refusal && button("Send again", sendAgain)}
        {!left && words && button("Edit", () => edit(words))}
        {!left && button("Withdraw", () => remove(unsent))}
      </div>
    </article>
  );
}

/** It says what happened then, which stays true when the thread is no longer busy. */
function reasonFor({ code, message }: Protocol.Nack, start: Protocol.Start): string {
  if (code === "thread_busy") return "Another branch was busy.";
  return code === "conflict" && start.parent_run_id ? "The thread had moved on." : message;
}
