import { useEffect, useRef } from "react";

/** A ref for a picture's frame, which then scrolls to the node that runs, waits or has failed. */
export function useFollowing(enabled: boolean) {
  const frame = useRef<HTMLElement>(null);
  const followed = useRef<Element>(null);
  useEffect(() => {
    const figure = frame.current;
    const before = followed.current;
    followed.current = figure && enabled ? (litIn(figure) ?? before ?? firstIn(figure)) : null;
    if (!figure || !followed.current || followed.current === before) return;
    // Someone who is looking around the picture is left where they are.
    if (!before || !figure.matches(":hover, :focus")) bringIntoView(followed.current, figure);
  });
  return frame;
}

function litIn(figure: Element): Element | null {
  const withStatus = (status: string) => figure.querySelector(`[data-status=${status}]:not(.open)`);
  return withStatus("started") ?? withStatus("waiting") ?? withStatus("failed");
}

function firstIn(figure: Element): Element | null {
  return figure.querySelector(".node text");
}

/** Unlike `scrollIntoView`, this leaves the page where it is. */
function bringIntoView(node: Element, figure: Element): void {
  const [inner, outer] = [node.getBoundingClientRect(), figure.getBoundingClientRect()];
  const across = (inner.left + inner.right - outer.left - outer.right) / 2;
  const down = (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  figure.scrollBy(
    inner.left < outer.left || inner.right > outer.right ? across : 0,
    inner.top < outer.top || inner.bottom > outer.bottom ? down : 0,
  );
}
