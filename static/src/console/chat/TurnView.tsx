import { RefreshCw } from "lucide-react";
import { Fragment, memo, type ReactNode } from "react";
import { hasEnded, type Protocol, type Turn } from "runwire";
import type { ThreadActions } from "runwire/react";
import { ApprovalCard } from "../approvals/ApprovalCard";
import { IconButton } from "../parts/IconButton";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { Result } from "../results/Result";
import { href } from "../route";
import { useAction } from "../use-action";
import { Activity } from "./Activity";
import { openingOf } from "./asked";
import { BranchSwitcher } from "./BranchSwitcher";
import type { Content } from "./draft";
import { Ending } from "./Ending";
import { Message } from "./Message";
import { Opening } from "./Opening";
import { StepLines } from "./StepLines";
import { type Step, stepsOf } from "./steps";
import { ToolCard } from "./ToolCard";
import { Usage } from "./Usage";
import type { Ask } from "./use-asking";

interface Props extends Pick<ThreadActions, "fork" | "retry"> {
  turn: Turn;
  owner: string | undefined;
  /** Whether the URL names it. */
  current: boolean;
  /** A retry goes on from the turn above, and so has no opening of its own. */
  isRetry: boolean;
  /** While the thread is executing, no branch can start. */
  locked: boolean;
  ask: Ask;
  onBranched(): void;
  onSwitch(runId: string, pressed: HTMLElement): void;
}

export const TurnView = memo(function TurnView(props: Props) {
  const { turn, owner, current, isRetry, locked, fork, retry, ask, onBranched, onSwitch } = props;
  const { runId, snapshot: run, retriedAs } = turn;
  const may = usePermissions(owner);
  const { busy, refusal, run: attempt } = useAction(retriedAs ?? runId);
  if (!run) return null;

  function branch(verb: string, command: () => Promise<unknown>) {
    ask({ verb, act: async () => (await attempt(command)) && onBranched() });
  }

  const disabled = locked || busy;
  const steps = stepsOf(run);
  const edit = (message: Content, sent: () => void) =>
    branch("Send", () => fork(runId, message).then(sent));
  return (
    <div className="turn" data-phase={turn.phase} aria-current={current} tabIndex={-1}>
      <Fragment key={runId}>
        {!isRetry && (
          <Opening
            run={run}
            edits={turn.edits}
            disabled={disabled}
            onEdit={may.chat ? edit : undefined}
          />
        )}
        {itemsOf(run, steps, owner)}
        {hasEnded(run.status) ? (
          <Ending
            run={run}
            retriedAs={retriedAs}
            disabled={disabled}
            onRetry={may.chat ? () => branch("Retry", () => retry(runId)) : undefined}
          />
        ) : (
          <Activity run={run} steps={steps} retrying={turn.phase === "retrying"} />
        )}
      </Fragment>
      <Refused refusal={refusal ?? turn.refusal} />
      <div className="turn-actions">
        <BranchSwitcher turn={turn} onShow={onSwitch} />
        <a className="run-link" href={href({ view: "run", run: runId })}>
          View run
        </a>
        {may.chat && hasEnded(run.status) && (
          <IconButton
            key={runId}
            icon={RefreshCw}
            label="Regenerate"
            disabled={disabled}
            onClick={() => branch("Regenerate", () => fork(runId))}
          />
        )}
        {run.usage && <Usage usage={run.usage} />}
      </div>
    </div>
  );
});

/** Everything that the run has shown since its opening, in the order that it appeared. */
function itemsOf(run: Protocol.Snapshot, steps: Step[], owner: string | undefined): ReactNode[] {
  const opening = openingOf(run);
  const live = !hasEnded(run.status);
  const items = [
    ...run.messages
      .filter((message) => message !== opening)
      .map((message) => ({
        seq: message.seq,
        // A rebuilt message gets a new id, and keeps its `seq`.
        view: <Message key={`message ${message.seq}`} message={message} live={live} />,
      })),
    ...steps.slice(0, 1).map(({ seq }) => ({ seq, view: <StepLines key="steps" steps={steps} /> })),
    ...run.tools.map((tool) => ({
      seq: tool.seq,
      view: <ToolCard key={`tool ${tool.call_id}`} tool={tool} runFailed={Boolean(run.error)} />,
    })),
    ...run.ui.map((ui) => ({ seq: ui.seq, view: <Result key={`ui ${ui.ui_id}`} ui={ui} /> })),
    ...run.approvals.map((approval) => ({
      seq: approval.seq,
      view: (
        <ApprovalCard key={`approval ${approval.approval_id}`} approval={approval} owner={owner} />
      ),
    })),
  ];
  return items.sort((a, b) => a.seq - b.seq).map(({ view }) => view);
}
