import "./chat.css";

import { GitBranch, SearchX, Square } from "lucide-react";
import { useCallback, useLayoutEffect, useRef } from "react";
import { hasEnded, type Protocol, type ThreadState } from "runwire";
import { type ThreadActions, useClient, useConnection, useWatch } from "runwire/react";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { useAction } from "../use-action";
import { Announcer } from "./Announcer";
import { openingOf } from "./asked";
import { focusWithin } from "./Composer";
import { useDraft } from "./draft";
import { Prompt } from "./Prompt";
import { TurnView } from "./TurnView";
import { UnsentTurn } from "./UnsentTurn";
import { useDelivery, useUnsent } from "./unsent";
import { useAsking } from "./use-asking";
import { useBranch } from "./use-branch";

interface Props {
  thread: ThreadState & ThreadActions;
  owner: string | undefined;
  /** Absent if the server no longer serves it. */
  graph: Protocol.GraphSummary | undefined;
}

export function Chat({ thread, owner, graph }: Props) {
  const { turns, atHead, fork, retry } = thread;
  const threadId = turns[0]?.snapshot?.thread_id ?? "";
  const client = useClient();
  const { identity } = useConnection();
  const may = usePermissions(owner);
  const scroller = useRef<HTMLDivElement>(null);
  const dock = useRef<HTMLDivElement>(null);
  const branch = useBranch(threadId, thread, scroller);
  const draft = useDraft(`draft ${threadId}`);
  const { all, add } = useUnsent();
  const unsent = all.filter(
    ({ start }) => start.thread_id === threadId && !turns.some((t) => t.runId === start.run_id),
  );
  useDelivery(({ thread_id }) => thread_id === threadId, thread.send);

  const shown = turns.flatMap(({ snapshot }) => snapshot ?? []);
  const unfinished = shown.filter(({ status }) => !hasEnded(status));
  const { open, executing, waiting } = useQueue(threadId, atHead ? unfinished : undefined);
  const toBox = useCallback(() => focusWithin(dock.current), []);
  const { ask, dialog } = useAsking(open, toBox);
  const { refusal, busy, run } = useAction(unfinished[0]?.run_id);

  function start(fields: Protocol.Start, sent: () => void) {
    const ahead = unsent.findLast((each) => !each.refusal)?.start;
    const after_run_id = atHead ? undefined : (ahead?.run_id ?? turns.at(-1)?.runId);
    function send(if_busy: Protocol.Start["if_busy"], parent_run_id?: string) {
      add({ ...fields, thread_id: threadId, after_run_id, if_busy, parent_run_id });
      sent();
      if (atHead) branch.toLatest();
      else scroller.current?.scrollTo({ top: 0 });
      toBox();
    }
    // With `parent_run_id`, one that arrives late stops no other run than was asked about.
    if (waiting && !executing && !ahead)
      ask({ verb: "Send", act: () => send("interrupt", waiting) });
    else send("enqueue");
  }

  /** The last is cancelled first, so that none gets to start. Queued messages return to the box. */
  async function stopShown() {
    for (const each of unfinished.toReversed()) {
      const { status } = await client.command("cancel", { run_id: each.run_id });
      const neverBegan = each !== unfinished[0] && status === "cancelled";
      const message = neverBegan && may.chat && openingOf(each);
      if (message) draft.add(message);
    }
  }

  if (branch.opening) return null;

  const stranger = owner === identity ? undefined : owner;
  const stop = may.cancel && unfinished.length > 0 && (
    <button
      type="button"
      className="stop"
      disabled={busy || unfinished.every(({ status }) => status === "cancelling")}
      onClick={() => ask({ verb: "Stop", stranger, act: () => run(stopShown) })}
    >
      <Square /> Stop
    </button>
  );

  return (
    <>
      <div ref={scroller} className="scroller from-the-end">
        {/* A live log would read out every token. The announcer speaks for it. */}
        <div className="column transcript" role="log" aria-label="Transcript" aria-live="off">
          <Earlier thread={thread} />
          {turns.map((turn, index) => (
            <TurnView
              // Keyed by its place, so that the branch switcher keeps the focus.
              key={turn.siblings[0] ?? turn.runId}
              turn={turn}
              owner={owner}
              current={turn.runId === branch.wanted}
              isRetry={turns[index - 1]?.retriedAs === turn.runId}
              locked={executing || branch.seeking}
              fork={fork}
              retry={retry}
              ask={ask}
              onBranched={branch.toLatest}
              onSwitch={branch.switchTo}
            />
          ))}
          {unsent.map((each) => (
            <UnsentTurn key={each.start.run_id} unsent={each} onEdit={draft.add} />
          ))}
        </div>
      </div>
      <Announcer run={turns.at(-1)?.snapshot} />
      <div ref={dock} className="column dock" tabIndex={-1}>
        <Refused refusal={refusal} />
        {branch.wanted && branch.isMissing && (
          <p className="note" role="status">
            <SearchX />
            <span>
              <a href={href({ view: "run", run: branch.wanted })}>That run</a> is not one of this
              thread’s turns. This is the latest branch.
            </span>
          </p>
        )}
        {!atHead && (
          <p className="note">
            <GitBranch />
            <span>
              This is an earlier branch.{" "}
              {may.chat &&
                (executing
                  ? "It can go on once the latest has answered."
                  : "You can go on from it.")}
            </span>
            <button
              type="button"
              data-harmless
              onClick={() => {
                branch.toLatest();
                toBox();
              }}
            >
              Go to the latest
            </button>
          </p>
        )}
        {may.chat && graph ? (
          <Prompt
            graph={graph}
            threadId={threadId}
            draft={draft}
            disabled={branch.seeking || (executing && !atHead)}
            onStart={start}
            stop={stop}
          />
        ) : (
          <p className="note">
            <span>
              {graph
                ? `You are reading a thread of ${owner}’s.`
                : "This thread’s graph is no longer served."}
            </span>
            {stop}
          </p>
        )}
      </div>
      {dialog}
    </>
  );
}

/** The thread's unfinished runs are on the head's branch. `shown` are those, if that is in view. */
function useQueue(threadId: string, shown: Protocol.Snapshot[] | undefined) {
  const { runs = [] } = useWatch({ thread_id: threadId });
  const queue = shown ?? runs.filter(({ status, due_at }) => !hasEnded(status) && !due_at);
  return {
    open: queue.flatMap(({ approvals }) => approvals.filter((each) => !("decision" in each))),
    executing: queue.some(({ status }) => status !== "waiting"),
    waiting: queue.find(({ status }) => status === "waiting")?.run_id,
  };
}

/** The focus goes to the last of the turns that it adds, from which the person reads back. */
function Earlier({ thread: { turns, hasEarlier, loadEarlier } }: Pick<Props, "thread">) {
  const { refusal, run } = useAction();
  const wasFirst = useRef<Element>(null);

  // biome-ignore lint/correctness/useExhaustiveDependencies: it waits for another first turn.
  useLayoutEffect(() => {
    const added = wasFirst.current?.previousElementSibling;
    wasFirst.current = null;
    if (added instanceof HTMLElement) added.focus();
  }, [turns[0]?.runId]);

  if (!hasEarlier) return null;
  return (
    <>
      <Refused refusal={refusal} />
      <button
        type="button"
        data-harmless
        className="quiet earlier"
        onClick={({ currentTarget }) => {
          wasFirst.current = currentTarget.nextElementSibling;
          void run(loadEarlier);
        }}
      >
        Show earlier turns
      </button>
    </>
  );
}
