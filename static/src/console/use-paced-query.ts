import { useEffect, useRef, useState } from "react";
import { Refusal } from "runwire";

const LEAST_REST_MS = 1000;
const MOST_REST_MS = 30_000;
/** A rest is this many times as long as the call before it, so that a slow one is made seldom. */
const REST_PER_CALL = 10;

/**
 * `useQuery`, for a `version` that may change all the time, and a result that also ages by itself.
 * A new `load` is called at once. After that it is called again when `version` has changed and it
 * has rested, and at the latest after the longest rest.
 */
export function usePacedQuery<T>(load: () => Promise<T>, version?: unknown) {
  const [query, setQuery] = useState<{ data?: T; refusal?: Refusal }>({});
  const changed = useRef(() => {});

  // biome-ignore lint/correctness/useExhaustiveDependencies: `version` is there to load again.
  useEffect(() => changed.current(), [version]);

  useEffect(() => {
    let stopped = false;
    let timer: ReturnType<typeof setTimeout> | undefined;

    async function call() {
      const began = performance.now();
      let hasChanged = false;
      changed.current = () => {
        hasChanged = true;
      };
      const result = await load().then(
        (data) => ({ data }),
        (error) => (error instanceof Refusal ? { refusal: error } : reportError(error)),
      );
      if (stopped) return;
      if (result) setQuery(result);
      const ended = performance.now();
      const rest = Math.min(Math.max(LEAST_REST_MS, REST_PER_CALL * (ended - began)), MOST_REST_MS);
      const callAfter = (ms: number) => {
        clearTimeout(timer);
        timer = setTimeout(call, ended + ms - performance.now());
      };
      changed.current = () => callAfter(rest);
      callAfter(hasChanged ? rest : MOST_REST_MS);
    }

    void call();
    return () => {
      stopped = true;
      changed.current = () => {};
      clearTimeout(timer);
    };
  }, [load]);

  return query;
}
