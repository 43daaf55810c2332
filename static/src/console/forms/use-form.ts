import { useEffect, useRef, useState } from "react";
import { useKept } from "../kept";
import type { Field, Values } from "./fields";
import { type Errors, readFields, type Typed } from "./read";

/** Gives the values of some of a form's fields, which are those under `path`. */
export type Read = (fields: Field[], path?: string) => Values;
export type FormState = ReturnType<typeof useForm>;

const NONE = {};

/**
 * What has been typed in a form, which is kept under `key`, and what is wrong with it.
 * A field's dotted path names both its text and its error, as it does in the server's `refused`.
 */
export function useForm(key: string, refused: Errors = NONE) {
  const ref = useRef<HTMLFormElement>(null);
  const [typed, setTyped, forget] = useKept<Typed>(`form ${key}`, NONE);
  const [found, setFound] = useState({ errors: refused, fresh: false });

  useEffect(() => setFound({ errors: refused, fresh: true }), [refused]);
  useEffect(() => {
    if (found.fresh) ref.current?.querySelector<HTMLElement>("[aria-invalid=true]")?.focus();
  }, [found]);

  return {
    ref,
    typed,
    forget,
    hasErrors: Object.keys(found.errors).length > 0,

    type(path: string, text: string): void {
      setTyped((now) => ({ ...now, [path]: text }));
      const others = Object.entries(found.errors).filter(([at]) => !isUnder(at, path));
      setFound({ errors: Object.fromEntries(others), fresh: false });
    },

    dismissErrors(): void {
      setFound({ errors: NONE, fresh: false });
    },

    errorOf(path: string): string | undefined {
      const [at, error] = Object.entries(found.errors).find(([at]) => isUnder(at, path)) ?? [];
      const inside = at?.slice(path.length).replace(/^\./, "");
      return inside ? `${inside} ${error}` : error;
    },

    /** Gives `send` what `compose` makes of the fields, unless one that it read is at fault. */
    submit<T>(compose: (read: Read) => T, send: (value: T) => void): void {
      const errors: Errors = {};
      const value = compose((fields, path = "") => readFields(fields, path, typed, errors));
      // A browser gives a half-typed date as no date at all.
      for (const input of ref.current?.querySelectorAll("input") ?? []) {
        if (input.validity.badInput)
          errors[input.dataset.path ?? ""] = "Enter a whole date, or clear it.";
      }
      setFound({ errors, fresh: true });
      if (Object.keys(errors).length === 0) send(value);
    },
  };
}

function isUnder(at: string, path: string): boolean {
  return path === "" || `${at}.`.startsWith(`${path}.`);
}
