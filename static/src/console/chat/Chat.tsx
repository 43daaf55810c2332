import "./chat.css";

import { GitBranch, Square } from "lucide-react";
import { useRef } from "react";
import { hasEnded, type Protocol, type ThreadState } from "runwire";
import type { ThreadActions } from "runwire/react";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { useAction } from "../use-action";
import { Announcer } from "./Announcer";
import { Prompt } from "./Prompt";
import { TurnView } from "./TurnView";

interface Props {
  thread: ThreadState & ThreadActions;
  owner: string | undefined;
  /** Absent if the server no longer serves it. */
  graph: Protocol.GraphSummary | undefined;
}

export function Chat({ thread, owner, graph }: Props) {
  const may = usePermissions(owner);
  const scroller = useRef<HTMLDivElement>(null);
  const { turns, fork, retry, showBranch } = thread;
  const unfinished = turns.filter(({ snapshot }) => snapshot && !hasEnded(snapshot.status));
  const executing = unfinished.some(({ phase }) => phase !== "waiting_for_approval");
  const { refusal, busy, run } = useAction();

  async function start(fields: Protocol.Start) {
    await thread.send(fields);
    scroller.current?.scrollTo({ top: 0 });
  }

  const stop = may.cancel && unfinished.length > 0 && (
    <button
      type="button"
      className="stop"
      disabled={busy || unfinished.every(({ snapshot }) => snapshot?.status === "cancelling")}
      onClick={() => run(thread.stop)}
    >
      <Square /> Stop
    </button>
  );

  return (
    <>
      <div ref={scroller} className="scroller from-the-end">
        {/* A live log would read out every token. The announcer speaks for it. */}
        <div className="column transcript" role="log" aria-label="Transcript" aria-live="off">
          {thread.hasEarlier && (
            <button type="button" className="quiet earlier" onClick={() => run(thread.loadEarlier)}>
              Show earlier turns
            </button>
          )}
          {turns.map((turn) => (
            <TurnView
              // Keyed by its place, so that the branch switcher keeps the focus.
              key={turn.siblings[0] ?? turn.runId}
              turn={turn}
              owner={owner}
              last={turn === turns.at(-1)}
              locked={executing}
              fork={fork}
              retry={retry}
              showBranch={showBranch}
            />
          ))}
        </div>
      </div>
      <Announcer run={turns.at(-1)?.snapshot} />
      <div className="column dock">
        <Refused refusal={refusal} />
        {!thread.atHead && (
          <p className="note">
            <GitBranch />
            <span>This is an earlier branch. Edit or regenerate a turn to go on from it.</span>
            <button type="button" onClick={() => showBranch()}>
              Go to the latest
            </button>
          </p>
        )}
        {may.chat && graph ? (
          <div hidden={!thread.atHead}>
            <Prompt graph={graph} onStart={start} stop={stop} />
          </div>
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
    </>
  );
}
