// What the chat asks before it withdraws an approval, or stops a run that is someone else's.

import { useCallback, useState } from "react";
import type { Protocol } from "runwire";
import { titlesOf } from "../approvals/question";
import { Confirm } from "../parts/Confirm";

export interface Intent {
  /** The button that goes ahead, in a word or two: "Regenerate". */
  verb: string;
  /** Whose run it stops, if that is not the person's own. */
  stranger?: string;
  act(): unknown;
}

export type Ask = (intent: Intent) => void;

/** `open` are the approvals that would be withdrawn. `after` is called when an intent is under way. */
export function useAsking(open: Protocol.Interrupt[], after: () => void) {
  const [asked, setAsked] = useState<Intent & { about: string; agreed?: boolean }>();
  const about = open.map(({ approval_id }) => approval_id).join();
  // The answer would be to a question that no longer holds.
  if (asked && asked.about !== about && !asked.agreed) setAsked(undefined);

  const ask: Ask = useCallback(
    (intent) => {
      if (about || intent.stranger) return setAsked({ ...intent, about });
      intent.act();
      after();
    },
    [about, after],
  );

  function close() {
    setAsked(undefined);
    if (asked?.agreed) after();
  }

  const dialog = asked && (
    <Confirm
      title={asked.stranger ? `Stop ${asked.stranger}’s run?` : "Withdraw the waiting approval?"}
      yes={asked.about ? `Withdraw and ${asked.verb.toLowerCase()}` : `${asked.verb} it`}
      onConfirm={() => {
        setAsked({ ...asked, agreed: true });
        asked.act();
      }}
      onClose={close}
    >
      {asked.about
        ? `Nobody will be able to decide ${titlesOf(open)}, and the run that waits will stop.`
        : "It will end where it is, and they will see that it was stopped."}
    </Confirm>
  );
  return { ask, dialog };
}
