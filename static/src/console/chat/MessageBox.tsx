import { type ClipboardEvent, type KeyboardEvent, useEffect, useRef } from "react";

/** Safari ends a composition before the Enter that confirms it, which it then gives this code. */
const COMPOSING = 229;

interface Props {
  label: string;
  placeholder?: string;
  text: string;
  onChange(text: string): void;
  onEnter(): void;
  onEscape?(): void;
  onFiles(files: File[]): void;
}

/** A text box in which Enter sends and Shift+Enter breaks the line. */
export function MessageBox({
  label,
  placeholder,
  text,
  onChange,
  onEnter,
  onEscape,
  onFiles,
}: Props) {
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

  function paste(event: ClipboardEvent) {
    const { files, types } = event.clipboardData;
    // Text that is copied from a spreadsheet or a document comes with a picture of itself.
    const isText = types.includes("text/plain") && types.includes("text/html");
    if (files.length === 0 || isText) return;
    event.preventDefault();
    onFiles([...files]);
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
      onPaste={paste}
    />
  );
}
