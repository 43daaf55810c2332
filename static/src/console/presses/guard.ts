// A press must go to what the person was looking at. Say that they double-click Approve: the first
// click removes the card, the next card slides up, and the second click would approve that too.
// So for the whole console, and before React hears of it, a press is ignored if it is
//
// - a repeat: it follows another at once, with the pointer unmoved or no other key between; or
// - early: its button appeared, moved, changed or was handed the focus too lately to be seen.
//
// Only buttons act. Links, fields and buttons marked `data-harmless` are never early, and may be
// pressed again and again. A click with no press before it, as from a screen reader, always counts.

import { clearNotice, mark, showNotice } from "./notice";
import { type Sightings, sight, wordsOf } from "./sightings";

/** Longer than the gap in a slow double click. */
const REPEAT_MS = 800;
/** Longer than it takes to see a change and hold back a finger, and shorter than it takes to aim. */
const REACTION_MS = 400;
const SIGHTING_MS = 100;
/** How far the second press of a pair may stray from the first. */
const STRAY_PX = { mouse: 12, finger: 32 };

const CONTROLS = "button, a, summary, label, input, select, textarea";
const ACTING = "button:not([data-harmless])";

interface Press {
  event: PointerEvent | KeyboardEvent;
  /** What the first press of this series was on, with its words at the time. */
  meant: { control: Element | null; words: string | null };
  repeat: boolean;
  endedAt: number;
  sightings: Sightings;
}

export function guardPresses(): void {
  let sightings: Sightings = new Map();
  let last: Press | undefined;
  /** The press whose click is still to come. */
  let pending: Press | undefined;
  let tabbing = false;
  let focusHandedAt = -Infinity;

  function begin(event: Press["event"]): Press {
    const control = controlOf(event);
    const earlier = last && follows(last, event) ? last : undefined;
    const meant = earlier?.meant ?? { control, words: control && wordsOf(control) };
    sightings = sight(sightings);
    last = { event, meant, repeat: Boolean(earlier), endedAt: event.timeStamp, sightings };
    return last;
  }

  function isEarly({ event, sightings }: Press, control: Element): boolean {
    if (!control.matches(ACTING)) return false;
    // A key goes to the focus, wherever on the screen that is.
    if (event instanceof KeyboardEvent) return event.timeStamp - focusHandedAt < REACTION_MS;
    const seen = sightings.get(control);
    return seen?.words !== wordsOf(control) || event.timeStamp - seen.since < REACTION_MS;
  }

  /** Stops `activation` unless `press` was meant for its control. */
  function judge(press: Press, activation: Event) {
    press.endedAt = activation.timeStamp;
    const control = controlOf(activation);
    if (!control) return;
    const stray = press.repeat ? !mayRepeat(press, control) : isEarly(press, control);
    if (!stray) return clearNotice();
    activation.preventDefault();
    activation.stopImmediatePropagation();
    mark(control, REPEAT_MS);
    // Someone who double-clicks out of habit got what they wanted, and needs no telling.
    if (!press.repeat) showNotice("That had only just changed, so nothing was done. Look again.");
    else if (control !== press.meant.control) showNotice("A second press was ignored.");
  }

  setInterval(() => {
    if (!document.hidden) sightings = sight(sightings);
  }, SIGHTING_MS);

  listen("pointerdown", (event) => {
    pending = event.button === 0 ? begin(event) : undefined;
  });
  listen("keydown", (event) => {
    tabbing = event.key === "Tab";
    if (event.key === " " && controlOf(event)?.matches("button")) {
      // Space clicks once, when it is let go.
      if (!event.repeat) pending = begin(event);
      return;
    }
    pending = undefined;
    // Enter is judged here, since in a field it sends with no click.
    if (event.key === "Enter") judge(begin(event), event);
    else last = undefined;
  });
  listen("click", (event) => {
    if (pending) judge(pending, event);
    pending = undefined;
  });
  listen("pointercancel", () => {
    // The finger was scrolling.
    pending = last = undefined;
  });
  listen("input", () => {
    if (last?.event instanceof KeyboardEvent) last = undefined;
  });
  listen("focusin", (event) => {
    focusHandedAt = tabbing ? -Infinity : event.timeStamp;
    tabbing = false;
  });
}

function follows({ event: earlier, endedAt }: Press, event: Press["event"]): boolean {
  const soon = event.timeStamp - endedAt < REPEAT_MS;
  if (event instanceof KeyboardEvent) {
    return earlier instanceof KeyboardEvent && (soon || event.repeat);
  }
  if (!(soon && earlier instanceof PointerEvent)) return false;
  const strayed = Math.hypot(event.clientX - earlier.clientX, event.clientY - earlier.clientY);
  return strayed <= STRAY_PX[event.pointerType === "mouse" ? "mouse" : "finger"];
}

/** Words are compared, since a control may have been drawn anew by its own press. */
function mayRepeat({ event, meant }: Press, control: Element): boolean {
  const submits = event instanceof KeyboardEvent && control.matches("form input");
  if (submits || control.matches(ACTING)) return false;
  return control === meant.control || (Boolean(meant.words) && wordsOf(control) === meant.words);
}

function controlOf({ target }: Event): Element | null {
  return target instanceof Element ? target.closest(CONTROLS) : null;
}

function listen<Name extends keyof WindowEventMap>(
  name: Name,
  listener: (event: WindowEventMap[Name]) => void,
) {
  addEventListener(name, (event) => event.isTrusted && listener(event), { capture: true });
}
