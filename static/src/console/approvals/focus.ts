// The focus goes from card to card, and never to a control: a key that repeats must decide nothing.

import { type RefObject, useEffect } from "react";

const OPEN = ".approval.open";

/** Passes the focus from a card that is decided to the next open one, or to the next that opens. */
export function useFocusOnward(card: RefObject<HTMLElement | null>, open: boolean): void {
  useEffect(() => {
    const focused = document.activeElement;
    if (!card.current || !focused?.matches(`.approval:not(${OPEN})`)) return;
    if (!open && focused !== card.current) return;
    const cards = [...document.querySelectorAll<HTMLElement>(OPEN)];
    const follows = (other: Node) =>
      focused.compareDocumentPosition(other) & Node.DOCUMENT_POSITION_FOLLOWING;
    // Scrolling would bring its button under the pointer.
    (cards.find(follows) ?? cards[0])?.focus({ preventScroll: true });
  }, [card, open]);
}
