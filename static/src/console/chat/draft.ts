// A message that is being written. A file is uploaded as soon as it is attached, so that the draft
// has only to keep its id.

import { newId, type Protocol, type Upload } from "runwire";
import { useKept } from "../kept";
import { isUpload } from "./Attachments";

export type Content = NonNullable<Protocol.Start["message"]>;
export type Words = Pick<Protocol.Said, "text" | "blocks">;

/** With neither an `upload` nor a `fault`, it is on its way, or a reload has cut it off. */
export interface Attached {
  id: string;
  name: string;
  upload?: Upload;
  fault?: string;
}

export interface Written {
  text: string;
  files: Attached[];
}

export type Draft = ReturnType<typeof useDraft>;

const BLANK: Written = { text: "", files: [] };

export function useDraft(key: string) {
  const [kept, set, forget] = useKept<Written | undefined>(key, undefined);
  const change = (changes: (now: Written) => Partial<Written>) =>
    set((now = BLANK) => ({ ...now, ...changes(now) }));
  const written = kept ?? BLANK;
  return {
    ...written,
    begun: kept !== undefined,
    /** What to send, once there is something and every file is uploaded. */
    content: contentOf(written),
    change,
    forget,
    /** Changes one file, unless it has been removed meanwhile. */
    settle: (id: string, outcome: Partial<Attached>) =>
      set(
        (now) =>
          now && {
            ...now,
            files: now.files.map((file) => (file.id === id ? { ...file, ...outcome } : file)),
          },
      ),
    /** Puts a message before whatever is already written. */
    add: ({ text, blocks = [] }: Words) =>
      change((now) => ({
        text: [text, now.text].filter(Boolean).join("\n\n"),
        files: [...blocks.filter(isUpload).map(attached), ...now.files],
      })),
  };
}

function attached(upload: Upload): Attached {
  return { id: newId(), name: upload.filename ?? upload.type, upload };
}

function contentOf({ text, files }: Written): Content | undefined {
  const hasText = text.trim() !== "";
  if (files.length === 0) return hasText ? text : undefined;
  const uploads = files.flatMap(({ upload }) => upload ?? []);
  if (uploads.length < files.length) return undefined;
  return (hasText ? [{ type: "text", text }, ...uploads] : uploads) as Content;
}

export function wordsOf(content: Content): Words {
  if (typeof content === "string") return { text: content };
  return { text: content.map(({ text }) => text ?? "").join(""), blocks: content };
}
