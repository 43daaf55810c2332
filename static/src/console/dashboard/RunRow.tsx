import { memo } from "react";
import { hasEnded, type Protocol } from "runwire";
import { useClient, useRun } from "runwire/react";
import { titleOf } from "../approvals/question";
import { progressWords } from "../chat/Activity";
import { askedIn } from "../chat/asked";
import { shortId, unmarked } from "../format";
import { StatusBadge } from "../parts/Badge";
import { Refused } from "../parts/Refused";
import { Time } from "../parts/Time";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { useAction } from "../use-action";

const PREVIEW_LENGTH = 160;

export const RunRow = memo(function RunRow({ run }: { run: Protocol.RunSummary }) {
  const client = useClient();
  const may = usePermissions(run.owner);
  const { busy, refusal, run: attempt } = useAction();
  const cancel = () => attempt(() => client.command("cancel", { run_id: run.run_id }));
  return (
    <li className="run">
      <StatusBadge status={run.status} />
      <div className="run-words">
        {may.readRun ? (
          <Preview run={run} />
        ) : (
          <p className="run-title">Run {shortId(run.run_id)}</p>
        )}
        <Refused refusal={refusal} />
      </div>
      <p className="run-facts">
        <span>{run.graph}</span>
        <small>
          {run.owner} · <Time at={run.created_at} />
        </small>
      </p>
      {may.cancel && !hasEnded(run.status) && (
        <button
          type="button"
          className="quiet"
          disabled={busy || run.status === "cancelling"}
          onClick={cancel}
        >
          Cancel
        </button>
      )}
    </li>
  );
});

/** A component of its own, so that a token redraws two lines and not the row. */
function Preview({ run }: { run: Protocol.RunSummary }) {
  const { snapshot } = useRun(run.run_id);
  const streaming = run.status === "running";
  const words = (snapshot && latestWords(snapshot)) ?? "";
  const excerpt = streaming ? words.slice(-PREVIEW_LENGTH) : words.slice(0, PREVIEW_LENGTH);
  return (
    <>
      <a className="run-title" href={href({ view: "chat", thread: run.thread_id })}>
        {(snapshot && askedIn(snapshot)?.slice(0, PREVIEW_LENGTH)) || `Run ${shortId(run.run_id)}`}
      </a>
      <p className={`run-preview ${streaming ? "streaming" : ""}`}>
        <span>{unmarked(excerpt)}</span>
      </p>
    </>
  );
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
