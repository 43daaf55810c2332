import { useCallback } from "react";
import type { Protocol, RunStatus } from "runwire";
import { useClient } from "runwire/react";
import { isRecord, unmarked } from "../format";
import { Facts, Json } from "../parts/Details";
import { Disclosure } from "../parts/Disclosure";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { useQuery } from "../use-query";
import { Replay } from "./Replay";

const EXCERPT_LENGTH = 200;

interface Props {
  threadId: string;
  owner: string | undefined;
  checkpoint: Protocol.Checkpoint;
  /** Of the run that made it. */
  status: RunStatus | undefined;
}

export function CheckpointView(props: Props) {
  const { checkpoint_id, parent_checkpoint_id, created_at, step, source, last_message } =
    props.checkpoint;
  const { readState } = usePermissions(props.owner);
  // An input's checkpoint holds the state from before that input.
  const said = source === "input" ? "" : textOf(last_message?.content);
  const summary = (
    <>
      <span className="checkpoint-words">
        <strong>{titleOf(props.checkpoint, props.status)}</strong>
        <span className="muted">{unmarked(said.slice(0, EXCERPT_LENGTH))}</span>
      </span>
      <small>
        Step {step} · <time dateTime={created_at}>{new Date(created_at).toLocaleTimeString()}</time>
      </small>
    </>
  );
  return (
    <li>
      <Disclosure className="checkpoint" summary={summary}>
        <div className="checkpoint-body">
          <Facts
            facts={[
              ["Checkpoint", <code key="id">{checkpoint_id}</code>],
              ["Parent", <code key="id">{parent_checkpoint_id ?? "none"}</code>],
              ["Source", source],
            ]}
          />
          {readState && <State {...props} />}
        </div>
      </Disclosure>
    </li>
  );
}

function State({ threadId, owner, checkpoint: { checkpoint_id } }: Props) {
  const client = useClient();
  const { writeState } = usePermissions(owner);
  const { data, refusal } = useQuery(
    useCallback(
      () => client.command("get_state", { thread_id: threadId, checkpoint_id }),
      [client, threadId, checkpoint_id],
    ),
  );
  if (!data) return <Refused refusal={refusal} />;
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it must scroll by keyboard too. */}
      <figure className="state" aria-label="State" tabIndex={0}>
        <Json value={data.values} />
      </figure>
      {writeState && (
        <Replay
          threadId={threadId}
          checkpointId={checkpoint_id}
          values={isRecord(data.values) ? data.values : {}}
        />
      )}
    </>
  );
}

function titleOf({ source, next }: Protocol.Checkpoint, status: RunStatus | undefined): string {
  if (source === "input") return "Input received";
  if (source === "update" && next.length === 0) {
    if (status === "failed") return "Repaired after the failure";
    if (status === "cancelled") return "Repaired after the stop";
  }
  const place = next.length > 0 ? `Before ${[...new Set(next)].join(", ")}` : "Finished";
  return source === "update" ? `${place}, edited` : place;
}

/** A message's content is text, or a list of blocks. */
function textOf(content: unknown): string {
  if (Array.isArray(content)) return content.map(textOf).join("");
  if (isRecord(content)) return textOf(content.text);
  return typeof content === "string" ? content : "";
}
