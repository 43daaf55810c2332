// The URL says which branch the chat shows, and which run is in view.

import { type RefObject, useCallback, useEffect, useLayoutEffect, useRef, useState } from "react";
import type { ThreadState } from "runwire";
import type { ThreadActions } from "runwire/react";
import { navigate, useRoute } from "../route";

export function useBranch(
  threadId: string,
  { turns, showBranch }: ThreadState & ThreadActions,
  scroller: RefObject<HTMLElement | null>,
) {
  const route = useRoute();
  const wanted = route.view === "chat" ? route.run : undefined;
  const isShown = turns.some(({ runId }) => runId === wanted);
  const [missing, setMissing] = useState<string>();
  /** The run that was last brought into view. */
  const [reached, setReached] = useState<string>();
  const [openedAt] = useState(wanted);
  const pressed = useRef<{ button: HTMLElement; top: number }>(undefined);

  useEffect(() => {
    let current = true;
    void showBranch(wanted).then((found) => current && setMissing(found ? undefined : wanted));
    return () => {
      current = false;
    };
  }, [wanted, showBranch]);

  useLayoutEffect(() => {
    if (reached === wanted) {
      // A newer branch has taken its place, from this tab or another.
      if (wanted && !isShown) navigate({ view: "chat", thread: threadId }, { replace: true });
      return;
    }
    if (wanted && !isShown) return;
    const { button, top = 0 } = pressed.current ?? {};
    if (button?.isConnected)
      scroller.current?.scrollBy({ top: button.getBoundingClientRect().top - top });
    else if (wanted) scroller.current?.querySelector("[aria-current=true]")?.scrollIntoView();
    else scroller.current?.scrollTo({ top: 0 });
    pressed.current = undefined;
    setReached(wanted);
  }, [wanted, reached, isShown, threadId, scroller]);

  const switchTo = useCallback(
    (run: string, button: HTMLElement) => {
      pressed.current = { button, top: button.getBoundingClientRect().top };
      navigate({ view: "chat", thread: threadId, run });
    },
    [threadId],
  );

  const toLatest = useCallback(() => {
    // The person may have gone elsewhere while a command waited for a connection.
    if (!scroller.current) return;
    navigate({ view: "chat", thread: threadId });
    scroller.current.scrollTo({ top: 0 });
  }, [threadId, scroller]);

  const isMissing = wanted !== undefined && missing === wanted && !isShown;
  /** Whether the turns are still those of another branch than the URL's. */
  const seeking = wanted !== undefined && !isShown && !isMissing;
  /** A link to a run shows no other branch first. */
  const opening = seeking && wanted === openedAt && reached === undefined;
  return { wanted, isMissing, seeking, opening, switchTo, toLatest };
}
