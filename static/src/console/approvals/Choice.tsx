import { useId } from "react";
import { flushSync } from "react-dom";
import type { FormState } from "../forms/use-form";

/** What has been picked under this name, of what is offered. */
export function chosen<T extends string>(form: FormState | undefined, name: string, offered: T[]) {
  return offered.find((each) => each === form?.typed[`choice ${name}`]);
}

interface Props<T extends string> {
  form: FormState;
  name: string;
  offered: T[];
  words: Record<T, string>;
  value: T | undefined;
}

/** Picks a decision, and sends nothing. What a decision asks for goes below it. */
export function Choice<T extends string>({ form, name, offered, words, value }: Props<T>) {
  const group = useId();

  /** A transcript grows upward, so it is scrolled to keep `control` under the pointer. */
  function pick(each: T, control: Element) {
    const { top } = control.getBoundingClientRect();
    flushSync(() => {
      form.type(`choice ${name}`, each);
      form.dismissErrors();
    });
    control.closest(".scroller")?.scrollBy(0, control.getBoundingClientRect().top - top);
  }

  return (
    <div className="choice" role="radiogroup" aria-label="Decision">
      {offered.map((each) => (
        <label key={each}>
          <input
            type="radio"
            name={group}
            checked={each === value}
            onChange={({ target }) => pick(each, target)}
          />
          {words[each]}
        </label>
      ))}
    </div>
  );
}
