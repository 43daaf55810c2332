// Since when each button has been where it is, as it is. No event tells of every way in which a
// button can move, such as a scroll anchor or a late image, so the page is measured at intervals.

const MAX_DRIFT_PX = 4;

export interface Sighting {
  x: number;
  y: number;
  words: string;
  /** On the clock of `performance.now()` and of events. */
  since: number;
}

export type Sightings = ReadonlyMap<Element, Sighting>;

/** The buttons that can be pressed now. One that has not changed keeps its sighting. */
export function sight(before: Sightings): Sightings {
  const sightings = new Map<Element, Sighting>();
  for (const button of foreground().querySelectorAll("button:enabled:not([aria-disabled=true])")) {
    if (!button.checkVisibility({ contentVisibilityAuto: true, visibilityProperty: true }))
      continue;
    const { x, y } = button.getBoundingClientRect();
    const words = wordsOf(button);
    const old = before.get(button);
    const same = old?.words === words && Math.hypot(x - old.x, y - old.y) <= MAX_DRIFT_PX;
    sightings.set(button, same ? old : { x, y, words, since: performance.now() });
  }
  return sightings;
}

export function wordsOf(control: Element): string {
  return control.getAttribute("aria-label") ?? control.textContent;
}

/** The part of the page that no dialog covers. */
export function foreground(): Element {
  return document.querySelector("dialog:modal") ?? document.body;
}
