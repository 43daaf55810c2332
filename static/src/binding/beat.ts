import type { Store } from "../client/index.js";

/** Frames can come every few milliseconds, and nobody reads faster than this. */
const RENDER_INTERVAL_MS = 30;

/**
 * Follows `store`, and calls `render` soon after it begins to, and after each burst of changes.
 * Every store is on the same beat, so that a framework draws their changes together.
 */
export function onBeat(store: Store<unknown>, render: () => void): () => void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const unsubscribe = store.subscribe(() => {
    timer ??= setTimeout(
      () => {
        timer = undefined;
        render();
      },
      RENDER_INTERVAL_MS - (Date.now() % RENDER_INTERVAL_MS),
    );
  });
  return () => {
    unsubscribe();
    clearTimeout(timer);
  };
}
