import { type ReactNode, useEffect, useLayoutEffect, useRef, useState } from "react";
import { count } from "../format";

/** A finger is not over the list between its touches, but is about to be. */
const AFTER_TOUCH_MS = 5000;

export interface Row<Item> {
  id: string;
  item: Item;
}

interface Props<Item> {
  title: string;
  /** All that match, in order. The first `limit` are drawn. */
  rows: Row<Item>[] | undefined;
  limit: number;
  /** What is now known of a held row that no longer matches. */
  latest?(id: string): Item | undefined;
  /** `gone` says that nothing is known of it any more. */
  draw(item: Item, gone: boolean): ReactNode;
  empty: ReactNode;
  onMore: (() => void) | undefined;
  /** Called when the rows begin to be held. What it returns is called when they are let go. */
  onHold(): () => void;
}

/**
 * A live list whose rows keep their places while the pointer or the keyboard is in it. Meanwhile
 * each row stays up to date, one that no longer matches stays too, and new ones wait.
 */
export function HeldList<Item>(props: Props<Item>) {
  const { title, rows, limit, latest, draw, empty, onMore, onHold } = props;
  const section = useRef<HTMLElement>(null);
  const heading = useRef<HTMLHeadingElement>(null);
  const list = useRef<HTMLUListElement>(null);
  const [pointer, setPointer] = useState<"in" | "lifted" | "out">("out");
  /** By the keyboard, or in a row's dialog. */
  const [focused, setFocused] = useState(false);
  const [held, setHeld] = useState<Row<Item>[]>([]);
  const holds = pointer !== "out" || focused;

  useLayoutEffect(() => (holds ? onHold() : undefined), [holds, onHold]);
  useEffect(() => {
    if (pointer !== "lifted") return;
    const timer = setTimeout(setPointer, AFTER_TOUCH_MS, "out");
    return () => clearTimeout(timer);
  }, [pointer]);

  // A mouse is out once it moves outside. When a dialog closes under it, the list may or may not
  // be told that it has left.
  useEffect(() => {
    function follow({ target, pointerType }: PointerEvent) {
      const isInside = section.current?.contains(target as Node);
      if (pointerType === "mouse" && !isInside) setPointer("out");
    }
    addEventListener("pointermove", follow);
    return () => removeEventListener("pointermove", follow);
  }, []);

  const live = rows ?? [];
  const heldIds = new Set(held.map(({ id }) => id));
  const lastHeld = live.findLastIndex(({ id }) => heldIds.has(id));
  // Rows that go after all the others move nothing.
  const added = live.slice(lastHeld + 1, lastHeld + 1 + Math.max(0, limit - held.length));
  if (holds && added.length > 0) setHeld([...held, ...added]);
  if (!holds && held.length > 0) setHeld([]);
  const shown = holds ? held : live.slice(0, limit);
  const waiting = holds ? live.slice(0, limit).filter(({ id }) => !heldIds.has(id)).length : 0;
  const current = new Map(live.map(({ id, item }) => [id, item]));

  function leave({ pointerType, relatedTarget }: PointerEvent) {
    if (pointerType !== "mouse") setPointer("lifted");
    else if (!relatedTarget) setPointer("out"); // Of the window.
  }

  function catchUp() {
    setHeld([]);
    heading.current?.focus();
  }

  /** The button may go, and from the last row Tab leads to those that it brings. */
  function showMore() {
    list.current?.lastElementChild?.querySelector("a")?.focus({ preventScroll: true });
    onMore?.();
  }

  return (
    <section
      ref={section}
      className="runs"
      aria-label={title}
      onPointerEnter={() => setPointer("in")}
      onPointerLeave={({ nativeEvent }) => leave(nativeEvent)}
      onFocus={({ target }) => setFocused(target.matches(":focus-visible, dialog *"))}
      onBlur={() => setFocused(false)}
    >
      <div className="section-bar">
        <h2 ref={heading} tabIndex={-1}>
          {title}
        </h2>
        {waiting > 0 && (
          <button type="button" data-harmless onClick={catchUp}>
            Show {count(waiting, "new row")}
          </button>
        )}
      </div>
      {shown.length === 0 ? (
        empty
      ) : (
        <ul className="card" ref={list}>
          {shown.map(({ id, item }) => {
            const known = current.get(id) ?? latest?.(id);
            return (
              <li key={id} className="run">
                {draw(known ?? item, !known)}
              </li>
            );
          })}
        </ul>
      )}
      {onMore && (
        <button type="button" data-harmless onClick={showMore}>
          Show more runs
        </button>
      )}
    </section>
  );
}
