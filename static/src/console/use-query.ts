import { useEffect, useRef, useState } from "react";
import { Refusal } from "runwire";

interface Query<T> {
  data?: T;
  refusal?: Refusal;
}

/**
 * Calls `load` whenever it or `version` changes, and keeps the last result meanwhile.
 * One call runs at a time, so a burst of changes costs two.
 */
export function useQuery<T>(load: () => Promise<T>, version?: unknown): Query<T> {
  const [query, setQuery] = useState<Query<T>>({});
  const queue = useRef(Promise.resolve());

  // biome-ignore lint/correctness/useExhaustiveDependencies: `version` is there to load again.
  useEffect(() => {
    let superseded = false;
    queue.current = queue.current.then(async () => {
      try {
        if (!superseded) setQuery({ data: await load() });
      } catch (error) {
        if (error instanceof Refusal) setQuery({ refusal: error });
        else reportError(error);
      }
    });
    return () => {
      superseded = true;
    };
  }, [load, version]);

  return query;
}

/** Reads pages of a listing until it has `count` items. `cursor` is left if there are more. */
export async function readItems<T>(
  count: number,
  read: (cursor?: string) => Promise<{ items: T[]; cursor?: string }>,
): Promise<{ items: T[]; cursor?: string }> {
  let { items, cursor } = await read();
  while (items.length < count && cursor) {
    const next = await read(cursor);
    items = items.concat(next.items);
    cursor = next.cursor;
  }
  return { items, cursor };
}
