import { type MouseEvent, useCallback, useEffect, useMemo, useRef, useState } from "react";
import type { Protocol, RunStatus } from "runwire";
import { useClient } from "runwire/react";
import { isRecord, unmarked } from "../format";
import { withIntegers } from "../forms/json";
import { Facts, Json } from "../parts/Details";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { navigate } from "../route";
import { useQuery } from "../use-query";
import type { Place } from "./place";
import { Replay } from "./Replay";

const EXCERPT_LENGTH = 200;

interface Props {
  place: Place;
  checkpoint: Protocol.Checkpoint;
  /** Of the run that made it. */
  status: RunStatus | undefined;
  /** Whether it is on the current branch. */
  isCurrent: boolean;
}

/** The URL names the last that was opened. Others stay open, so that nothing moves meanwhile. */
export function CheckpointView({ place, checkpoint, status, isCurrent }: Props) {
  const { checkpoint_id, parent_checkpoint_id, created_at, step, source, last_message } =
    checkpoint;
  const { readState } = usePermissions(place.owner);
  const summary = useRef<HTMLElement>(null);
  const isSelected = place.route.checkpoint === checkpoint_id;
  const [isOpen, setOpen] = useState(isSelected);
  useEffect(() => {
    if (!isSelected) return;
    setOpen(true);
    summary.current?.focus();
  }, [isSelected]);

  function toggle(event: MouseEvent) {
    event.preventDefault();
    setOpen(!isOpen);
    if (isOpen && !isSelected) return;
    navigate({ ...place.route, checkpoint: isOpen ? undefined : checkpoint_id }, { replace: true });
  }

  // An input's checkpoint holds the state from before that input.
  const said = source === "input" ? "" : textOf(last_message?.content);
  const made = new Date(created_at);
  return (
    <li className={isCurrent ? "current" : undefined}>
      <details className="checkpoint" open={isOpen}>
        {/* biome-ignore lint/a11y/noStaticElementInteractions: a summary is a button. */}
        <summary ref={summary} onClick={toggle}>
          <span className="checkpoint-words">
            <strong>{titleOf(checkpoint, status)}</strong>
            <span className="muted">{unmarked(said.slice(0, EXCERPT_LENGTH))}</span>
          </span>
          <small>
            Step {step} · <time dateTime={created_at}>{made.toLocaleTimeString()}</time>
          </small>
        </summary>
        {isOpen && (
          <div className="checkpoint-body">
            <Facts
              facts={[
                ["Checkpoint", <code key="id">{checkpoint_id}</code>],
                ["Parent", <code key="id">{parent_checkpoint_id ?? "none"}</code>],
                ["Saved", made.toLocaleString()],
                ["Source", source],
              ]}
            />
            {readState && <State place={place} checkpointId={checkpoint_id} />}
          </div>
        )}
      </details>
    </li>
  );
}

function State({ place, checkpointId }: { place: Place; checkpointId: string }) {
  const client = useClient();
  const threadId = place.route.thread;
  const { writeState } = usePermissions(place.owner);
  const { data, refusal } = useQuery(
    useCallback(
      () => client.command("get_state", { thread_id: threadId, checkpoint_id: checkpointId }),
      [client, threadId, checkpointId],
    ),
  );
  const values = useMemo(() => withIntegers(data?.values, data?.integers), [data]);
  if (!data) return <Refused refusal={refusal} />;
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it must scroll by keyboard too. */}
      <figure className="state" aria-label="State" tabIndex={0}>
        <Json value={values} />
      </figure>
      {writeState && (
        <Replay place={place} checkpointId={checkpointId} values={isRecord(values) ? values : {}} />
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
