import "./prompt.css";

import { Paperclip } from "lucide-react";
import { type DragEvent, type ReactNode, useRef, useState } from "react";
import { IconButton } from "../parts/IconButton";
import { DraftFiles, useAttaching } from "./DraftFiles";
import type { Draft } from "./draft";
import { MessageBox } from "./MessageBox";

interface Props {
  label: string;
  placeholder?: string;
  draft: Draft;
  graph: string;
  onEnter(): void;
  onEscape?(): void;
  /** The buttons. */
  children: ReactNode;
}

/** Where a message is written, and files are attached to it by button, paste or drop. */
export function Composer({ draft, graph, children, ...box }: Props) {
  const composer = useRef<HTMLDivElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const [dropping, setDropping] = useState(false);
  const attach = useAttaching(draft, graph);

  /** Dragged text is left to the box. */
  function drag(event: DragEvent) {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setDropping(event.type === "dragover");
    if (event.type === "drop") attach([...event.dataTransfer.files]);
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: the button does what a drop does.
    <div
      ref={composer}
      className={`composer ${dropping ? "dropping" : ""}`}
      onDragOver={drag}
      onDragLeave={drag}
      onDrop={drag}
    >
      <DraftFiles draft={draft} onRemoved={() => focusWithin(composer.current)} />
      <IconButton
        icon={Paperclip}
        label="Attach files"
        data-harmless
        onClick={() => picker.current?.click()}
      />
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          attach([...(target.files ?? [])]);
          target.value = "";
        }}
      />
      <MessageBox
        {...box}
        text={draft.text}
        onChange={(text) => draft.change(() => ({ text }))}
        onFiles={attach}
      />
      {children}
    </div>
  );
}

/** Focuses the first field in `area` or, where that would bring up a phone's keyboard, the area. */
export function focusWithin(area: HTMLElement | null): void {
  const field = area?.querySelector<HTMLElement>("textarea, select, input:not([hidden])");
  if (field && matchMedia("(pointer: fine)").matches) field.focus();
  else area?.closest<HTMLElement>("[tabindex]")?.focus({ preventScroll: true });
}
