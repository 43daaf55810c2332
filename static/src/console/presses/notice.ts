// How a person learns that their press was ignored.

import "./notice.css";

import { foreground } from "./sightings";

const NOTICE_MS = 4000;

const notice = Object.assign(document.createElement("p"), { className: "ignored", role: "alert" });
let noticeTimer: ReturnType<typeof setTimeout> | undefined;
const markTimers = new WeakMap<Element, ReturnType<typeof setTimeout>>();

export function showNotice(words: string): void {
  clearNotice();
  notice.textContent = words;
  foreground().append(notice);
  noticeTimer = setTimeout(clearNotice, NOTICE_MS);
}

export function clearNotice(): void {
  clearTimeout(noticeTimer);
  notice.remove();
}

/** Outlines a control for as long as another press of it would be ignored too. */
export function mark(control: Element, ms: number): void {
  clearTimeout(markTimers.get(control));
  control.setAttribute("data-ignored", "");
  markTimers.set(
    control,
    setTimeout(() => control.removeAttribute("data-ignored"), ms),
  );
}
