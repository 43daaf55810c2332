import { memo, useRef, useState } from "react";
import { hasEnded, type Protocol } from "runwire";
import { useClient, useConnection, useRun } from "runwire/react";
import { titleOf } from "../approvals/question";
import { progressWords } from "../chat/Activity";
import { askedIn } from "../chat/asked";
import { shortId, unmarked } from "../format";
import { Badge, STATUSES } from "../parts/Badge";
import { Confirm } from "../parts/Confirm";
import { Refused } from "../parts/Refused";
import { Time } from "../parts/Time";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { cancelling } from "../run/cancelling";
import { useAction } from "../use-action";
import { Due } from "./Due";
import { usePreview } from "./use-preview";

const PREVIEW_LENGTH = 160;

interface Props {
  run: Protocol.RunSummary;
  /** Whether the run has left the list, so that an unfinished status may no longer be true. */
  gone: boolean;
}

export const RunRow = memo(function RunRow({ run, gone }: Props) {
  const client = useClient();
  const { identity } = useConnection();
  const may = usePermissions(run.owner);
  const words = useRef<HTMLDivElement>(null);
  const [asking, setAsking] = useState(false);
  const { refusal, run: attempt } = useAction();
  const isOpen = !gone && !hasEnded(run.status);
  const canCancel = may.cancel && isOpen && run.status !== "cancelling";
  const { asksFirst, title, effect } = cancelling(run, identity);
  const { label, tone } = badgeOf(run, gone);
  const cancel = () => client.command("cancel", { run_id: run.run_id });
  // The button is about to go.
  const focusTitle = () => words.current?.querySelector("a")?.focus({ preventScroll: true });

  return (
    <>
      <Badge tone={tone}>{label}</Badge>
      <div className="run-words" ref={words}>
        {may.readRun ? <Preview run={run} /> : <Question run={run} />}
        <Refused refusal={canCancel ? refusal : undefined} />
      </div>
      <p className="run-facts">
        <span>{run.graph}</span>
        <small>
          {run.owner} · <Time at={run.created_at} />
        </small>
      </p>
      <div className="run-actions">
        {canCancel && (
          <button
            type="button"
            className="quiet"
            onClick={() => {
              if (asksFirst) return setAsking(true);
              focusTitle();
              void attempt(cancel);
            }}
          >
            Cancel
          </button>
        )}
      </div>
      {asking && (
        <Confirm
          title={title}
          yes="Cancel run"
          onConfirm={cancel}
          onClose={() => {
            setAsking(false);
            focusTitle();
          }}
        >
          “<Name run={run} />
          ”, in {run.graph}. {effect}
        </Confirm>
      )}
    </>
  );
});

function badgeOf({ status, due_at }: Protocol.RunSummary, gone: boolean) {
  if (gone && !hasEnded(status)) return { label: "Closed", tone: "neutral" } as const;
  return due_at ? ({ label: "Delayed", tone: "neutral" } as const) : STATUSES[status];
}

/** A component of its own, so that a token redraws two lines and not the row. */
function Preview({ run }: { run: Protocol.RunSummary }) {
  const { snapshot, ref } = usePreview(run.run_id);
  const streaming = run.status === "running";
  const words = (snapshot && latestWords(snapshot)) ?? "";
  const excerpt = streaming ? words.slice(-PREVIEW_LENGTH) : words.slice(0, PREVIEW_LENGTH);
  return (
    <>
      <a className="run-title" href={href({ view: "run", run: run.run_id })}>
        {nameOf(run, snapshot)}
      </a>
      <p ref={ref} className={`run-preview ${streaming ? "streaming" : ""}`}>
        <span>{run.due_at ? <Due at={run.due_at} /> : unmarked(excerpt)}</span>
      </p>
    </>
  );
}

/** All that a reviewer may know of a run. */
function Question({ run }: { run: Protocol.RunSummary }) {
  return (
    <>
      <p className="run-title">{nameOf(run)}</p>
      <p className="run-preview">{run.approvals.map((each) => titleOf(each)).join(", ")}</p>
    </>
  );
}

function Name({ run }: { run: Protocol.RunSummary }) {
  return nameOf(run, useRun(run.run_id).snapshot);
}

function nameOf({ run_id }: Protocol.RunSummary, snapshot?: Protocol.Snapshot): string {
  return (snapshot && askedIn(snapshot)?.slice(0, PREVIEW_LENGTH)) || `Run ${shortId(run_id)}`;
}

function latestWords(run: Protocol.Snapshot): string | undefined {
  const open = run.approvals.find(({ decision }) => !decision);
  const said = run.messages.findLast(({ role, text }) => role === "assistant" && text);
  return (
    run.error?.message ??
    (open && titleOf(open)) ??
    said?.text ??
    run.tools.at(-1)?.summary ??
    progressWords(run)
  );
}
