// What a person has typed and not yet sent. It is kept in the tab's `sessionStorage` under their
// identity, so it outlives navigation, a reload and signing in again, and the next user never gets it.

import { useMemo, useSyncExternalStore } from "react";
import { toJson } from "runwire";
import { useConnection } from "runwire/react";
import { fromJson } from "./forms/json";

/** What has been read or set in this life of the page. A full storage loses none of it. */
const values = new Map<string, unknown>();
const listeners = new Set<() => void>();

type Update<T> = T | ((now: T) => T);

/**
 * Like `useState`, for a JSON value. `key` names what it is about, as in `draft ${threadId}`, and
 * components with the same key share it. The value is `initial` until it is set, and again after
 * `forget`, which is for when the server has taken it. Both work after the component has gone.
 */
export function useKept<T>(
  key: string,
  initial: T,
): [value: T, set: (update: Update<T>) => void, forget: () => void] {
  const { identity } = useConnection();
  const name = `runwire:kept:${JSON.stringify([location.pathname, identity, key])}`;
  const value = useSyncExternalStore(subscribe, () => read(name));
  const orInitial = (kept: unknown) => (kept === undefined ? initial : (kept as T));
  const forget = useMemo(() => () => write(name, undefined), [name]);
  const set = (update: Update<T>) =>
    write(name, update instanceof Function ? update(orInitial(read(name))) : update);
  return [orInitial(value), set, forget];
}

function read(name: string): unknown {
  if (!values.has(name)) {
    const text = sessionStorage.getItem(name);
    values.set(name, text === null ? undefined : fromJson(text));
  }
  return values.get(name);
}

function write(name: string, value: unknown): void {
  values.set(name, value);
  // First, so that an older value can't come back in place of one that doesn't fit.
  sessionStorage.removeItem(name);
  try {
    if (value !== undefined) sessionStorage.setItem(name, toJson(value));
  } catch (error) {
    console.warn("What was typed will not outlast a reload.", error);
  }
  for (const listener of listeners) listener();
}

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}
