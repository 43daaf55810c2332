import { CircleAlert, File as FileIcon, X } from "lucide-react";
import { useEffect, useState } from "react";
import { newId, Refusal } from "runwire";
import { useClient, useConnection } from "runwire/react";
import { IconButton } from "../parts/IconButton";
import type { Attached, Draft } from "./draft";

const CUT_OFF = "The upload was cut off. Attach it again.";

/** An upload under way. It goes on while the person looks at another page. */
class Transfer extends AbortController {
  share = 0;
  onProgress?: (share: number) => void;
}

const transfers = new Map<string, Transfer>();

/** Returns the function that adds files to a draft, and uploads them. */
export function useAttaching(draft: Draft, graph: string): (files: File[]) => void {
  const client = useClient();
  const limit = useConnection().limits?.max_upload_bytes ?? Infinity;

  async function attach(file: File) {
    const [id, transfer] = [newId(), new Transfer()];
    const fault =
      file.size > limit ? `Too large: ${sizeOf(file.size)}, and the most is ${sizeOf(limit)}.` : "";
    if (!fault) transfers.set(id, transfer);
    draft.change(({ files }) => ({ files: [...files, { id, name: file.name, fault }] }));
    if (fault) return;
    const onProgress = (share: number) => {
      transfer.share = share;
      transfer.onProgress?.(share);
    };
    const outcome = await client.upload(file, { graph, signal: transfer.signal, onProgress }).then(
      (upload) => ({ upload }),
      (error) => ({ fault: error instanceof Refusal ? error.message : CUT_OFF }),
    );
    transfers.delete(id);
    draft.settle(id, outcome);
  }

  return (files) => files.forEach(attach);
}

export function DraftFiles({ draft, onRemoved }: { draft: Draft; onRemoved(): void }) {
  function remove(id: string) {
    transfers.get(id)?.abort();
    draft.change(({ files }) => ({ files: files.filter((file) => file.id !== id) }));
    onRemoved();
  }

  if (draft.files.length === 0) return null;
  return (
    <ul className="files" aria-label="Attachments">
      {draft.files.map((file) => (
        <li key={file.id}>
          {file.upload || transfers.has(file.id) ? <FileIcon /> : <CircleAlert />}
          <div>
            <span>{file.name}</span>
            <Stage file={file} />
          </div>
          <IconButton icon={X} label={`Remove ${file.name}`} onClick={() => remove(file.id)} />
        </li>
      ))}
    </ul>
  );
}

function Stage({ file: { id, name, upload, fault } }: { file: Attached }) {
  const transfer = transfers.get(id);
  const [share, setShare] = useState(transfer?.share);
  useEffect(() => {
    if (transfer) transfer.onProgress = setShare;
  }, [transfer]);

  if (upload) return <small>{sizeOf(upload.size)}</small>;
  if (transfer) return <progress aria-label={`Uploading ${name}`} value={share} />;
  return <small role="alert">{fault || CUT_OFF}</small>;
}

function sizeOf(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  const amount = (bytes / 1024 ** power).toLocaleString(undefined, { maximumFractionDigits: 1 });
  return `${amount} ${["B", "KiB", "MiB", "GiB"][power]}`;
}
