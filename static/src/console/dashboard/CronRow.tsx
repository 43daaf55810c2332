import { Trash2 } from "lucide-react";
import { useRef, useState } from "react";
import type { Protocol } from "runwire";
import { useClient } from "runwire/react";
import { Badge } from "../parts/Badge";
import { Confirm } from "../parts/Confirm";
import { IconButton } from "../parts/IconButton";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { useAction } from "../use-action";
import { Due } from "./Due";

interface Props {
  cron: Protocol.CronSummary;
  gone: boolean;
  onChange(): void;
}

export function CronRow({ cron, gone, onChange }: Props) {
  const { cron_id, owner, graph, thread_id, schedule, timezone, enabled, due_at } = cron;
  const client = useClient();
  const may = usePermissions(owner);
  const words = useRef<HTMLDivElement>(null);
  const [asking, setAsking] = useState(false);
  const { refusal, run } = useAction();
  const toggle = () =>
    run(() => client.command("update_cron", { cron_id, enabled: !enabled }).finally(onChange));

  return (
    <>
      <Badge tone={due_at && !gone ? "busy" : "neutral"}>{gone ? "Deleted" : stateOf(cron)}</Badge>
      <div className="run-words" ref={words} tabIndex={-1}>
        <p className="run-title">
          <code>{schedule}</code> {timezone}
          {thread_id && (
            <>
              , on <a href={href({ view: "chat", thread: thread_id })}>a thread</a>
            </>
          )}
        </p>
        <Refused refusal={gone ? undefined : refusal} />
        <p className="run-preview">{!gone && (due_at ? <Due at={due_at} /> : "No next time")}</p>
      </div>
      <p className="run-facts">
        <span>{graph}</span>
        <small>{owner}</small>
      </p>
      <div className="run-actions">
        {may.chat && !gone && (
          <button type="button" className="quiet" onClick={toggle}>
            {enabled ? "Pause" : "Resume"}
          </button>
        )}
        {may.delete && !gone && (
          <IconButton icon={Trash2} label="Delete cron" onClick={() => setAsking(true)} />
        )}
      </div>
      {asking && (
        <Confirm
          title={`Delete ${owner}'s cron?`}
          yes="Delete cron"
          onConfirm={() => client.command("delete_cron", { cron_id }).finally(onChange)}
          onClose={() => {
            setAsking(false);
            words.current?.focus();
          }}
        >
          It runs {graph} at <code>{schedule}</code>. Deleting it can't be undone.
        </Confirm>
      )}
    </>
  );
}

function stateOf({ enabled, due_at }: Protocol.CronSummary): string {
  if (due_at) return "Cron";
  return enabled ? "Ended" : "Paused";
}
