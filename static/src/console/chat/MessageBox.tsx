import { type KeyboardEvent, useEffect, useRef } from "react";

/** Safari ends a composition before the Enter that confirms it, which it then gives this code. */
const COMPOSING = 229;

interface Props {
  label: string;
  placeholder?: string;
  text: string;
  onChange(text: string): void;
  onEnter(): void;
  onEscape?(): void;
}

/** A text box in which Enter sends and Shift+Enter breaks the line. */
export function MessageBox({ label, placeholder, text, onChange, onEnter, onEscape }: Props) {
  const box = useRef<HTMLTextAreaElement>(null);

  useEffect(() => {
    // Not where the focus is in use, as among the graphs, or would bring up a phone's keyboard.
    const free = !document.activeElement?.matches("input");
    if (free && matchMedia("(pointer: fine)").matches) box.current?.focus();
    box.current?.setSelectionRange(box.current.value.length, box.current.value.length);
  }, []);

  function press(event: KeyboardEvent) {
    if (event.nativeEvent.isComposing || event.keyCode === COMPOSING) return;
    if (event.key === "Escape") onEscape?.();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    onEnter();
  }

  return (
    <textarea
      ref={box}
      rows={1}
      aria-label={label}
      placeholder={placeholder}
      enterKeyHint="send"
      value={text}
      onChange={(event) => onChange(event.target.value)}
      onKeyDown={press}
    />
  );
}
