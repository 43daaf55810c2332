import { Paperclip } from "lucide-react";
import { useCallback } from "react";
import type { Protocol, Upload } from "runwire";
import { useClient } from "runwire/react";
import { count } from "../format";
import { Refused } from "../parts/Refused";
import { useAction } from "../use-action";
import { useQuery } from "../use-query";

type Block = NonNullable<Protocol.MessageItem["blocks"]>[number];

/** Only uploads are fetched. Any other block's address could be anyone's. */
export function Attachments({ blocks = [] }: { blocks?: Block[] | undefined }) {
  const media = blocks.filter(({ type }) => type !== "text");
  const uploads = new Map(media.filter(isUpload).map((block) => [block.upload_id, block]));
  const others = media.filter((block) => !isUpload(block)).length;
  return (
    <>
      {[...uploads].map(([id, upload]) => (
        <Attachment key={id} upload={upload} />
      ))}
      {others > 0 && (
        <p className="activity">
          <Paperclip /> {count(others, "attachment")}, not shown here
        </p>
      )}
    </>
  );
}

export function isUpload(block: Block): block is Block & Upload {
  return typeof block.upload_id === "string" && /^upl_[0-9a-f]{32}$/.test(block.upload_id);
}

function Attachment({ upload }: { upload: Protocol.Upload }) {
  const client = useClient();
  const saving = useAction();
  const name = String(upload.filename ?? upload.type);
  const save = async () => location.assign(await client.uploadUrl(upload.upload_id));
  return (
    <div className="attachment">
      {upload.type === "image" && <Picture uploadId={upload.upload_id} name={name} />}
      <button type="button" data-harmless onClick={() => saving.run(save)}>
        <Paperclip /> Save {name}
      </button>
      <Refused refusal={saving.refusal} />
    </div>
  );
}

function Picture({ uploadId, name }: { uploadId: string; name: string }) {
  const client = useClient();
  const { data } = useQuery(useCallback(() => client.uploadUrl(uploadId), [client, uploadId]));
  return data ? <img src={data} alt={name} /> : null;
}
