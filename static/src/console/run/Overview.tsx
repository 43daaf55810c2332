import { type ReactNode, useCallback, useRef, useState } from "react";
import { hasEnded, type Protocol } from "runwire";
import { useClient, useConnection } from "runwire/react";
import { askedIn, inputOf, openingOf } from "../chat/asked";
import { Ending } from "../chat/Ending";
import { Usage } from "../chat/Usage";
import { Badge, StatusBadge } from "../parts/Badge";
import { Confirm } from "../parts/Confirm";
import { Details } from "../parts/Details";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { href, navigate } from "../route";
import { useAction } from "../use-action";
import { useQuery } from "../use-query";
import { cancelling, withdrawal } from "./cancelling";
import { duration } from "./duration";
import { useNow } from "./use-now";

interface Props {
  run: Protocol.Snapshot;
  /** Absent if a project's auth handlers refuse to list runs. */
  summary: Protocol.RunSummary | undefined;
  threadsRuns: Protocol.RunSummary[] | undefined;
}

type Verb = "Cancel" | "Retry";

const MAX_ASKED = 400;

/** What a run was asked, how it stands, and what can be done about that. */
export function Overview({ run, summary, threadsRuns }: Props) {
  const client = useClient();
  const { identity } = useConnection();
  const { owner, due_at } = summary ?? {};
  const may = usePermissions(owner);
  const { retriedAs, retryOf, edits } = useLineage(run, threadsRuns);
  const { busy, refusal, run: attempt } = useAction(run.status);
  const [asking, setAsking] = useState<Verb>();
  const section = useRef<HTMLElement>(null);
  const ended = hasEnded(run.status);
  const isDelayed = Boolean(due_at) && run.status === "queued";
  const keepFocus = () => section.current?.focus({ preventScroll: true });

  async function retry() {
    const { run_id } = await client.command("retry", { from_run_id: run.run_id });
    navigate({ view: "run", run: run_id });
    document.getElementById("main")?.focus();
  }

  const open = run.approvals.filter(({ decision }) => !decision);
  // A retry takes the place of a run that is waiting in the same thread.
  const inTheWay = threadsRuns?.flatMap(({ approvals }) => approvals) ?? [];
  const actions = {
    Cancel: {
      ...cancelling({ owner, due_at, approvals: open }, identity),
      command: () => client.command("cancel", { run_id: run.run_id }),
    },
    Retry: {
      asksFirst: inTheWay.length > 0,
      title: "Retry this run?",
      effect: withdrawal(inTheWay),
      command: retry,
    },
  };

  function press(verb: Verb) {
    if (actions[verb].asksFirst) return setAsking(verb);
    keepFocus();
    void attempt(actions[verb].command);
  }

  return (
    <section ref={section} className="run-overview" aria-label="Overview" tabIndex={-1}>
      <header>
        <span role="status">
          {isDelayed ? <Badge tone="neutral">Delayed</Badge> : <StatusBadge status={run.status} />}
        </span>
        {may.cancel && !ended && run.status !== "cancelling" && (
          <button type="button" disabled={busy} onClick={() => press("Cancel")}>
            Cancel
          </button>
        )}
      </header>
      <Asked run={run} retryOf={retryOf} edits={edits} />
      <dl className="run-about">
        <Fact label="Graph">{run.graph}</Fact>
        {owner && <Fact label="Owner">{owner}</Fact>}
        <Fact label="Created">{new Date(run.created_at).toLocaleString()}</Fact>
        {due_at && <Fact label="Due">{new Date(due_at).toLocaleString()}</Fact>}
        {!isDelayed && (
          <Fact label={ended ? "Took" : "So far"}>
            <Elapsed run={run} />
          </Fact>
        )}
        {run.usage && (
          <Fact label="Usage">
            <Usage usage={run.usage} />
          </Fact>
        )}
        <Fact label="Id">
          <code>{run.run_id}</code>
        </Fact>
      </dl>
      {(run.error || run.cancelled) && (
        <Ending
          run={run}
          retriedAs={retriedAs}
          disabled={busy || !threadsRuns}
          onRetry={may.chat ? () => press("Retry") : undefined}
        />
      )}
      <Refused refusal={refusal} />
      {asking && (
        <Confirm
          title={actions[asking].title}
          yes={`${asking} run`}
          onConfirm={actions[asking].command}
          onClose={() => {
            setAsking(undefined);
            keepFocus();
          }}
        >
          {actions[asking].effect}
        </Confirm>
      )}
    </section>
  );
}

/** This run's retry, the one that it retries, and a replay's edits. Only a transcript has them. */
function useLineage({ run_id, thread_id }: Protocol.Snapshot, version: unknown) {
  const client = useClient();
  const { data } = useQuery(
    useCallback(
      () => client.command("get_thread", { thread_id, cursor: run_id, limit: 2 }),
      [client, thread_id, run_id],
    ),
    version,
  );
  const own = data?.runs.find((turn) => turn.run_id === run_id);
  return {
    retriedAs: own?.retried_as,
    edits: own?.edits,
    retryOf: data?.runs.find((turn) => turn.retried_as === run_id),
  };
}

type Lineage = ReturnType<typeof useLineage>;

function Asked({ run, retryOf, edits }: { run: Protocol.Snapshot } & Omit<Lineage, "retriedAs">) {
  if (retryOf) {
    return (
      <p className="run-asked">
        A retry of{" "}
        <a href={href({ view: "run", run: retryOf.run_id })}>
          {abridged(askedIn(retryOf) || "a failed run")}
        </a>
      </p>
    );
  }
  const [opening, input] = [openingOf(run), inputOf(run, edits)];
  if (opening)
    return <p className="run-asked plain">{abridged(opening.text) || "Files, with no text"}</p>;
  return input ? (
    <Details value={input} />
  ) : (
    <p className="muted">It was started with no message.</p>
  );
}

function abridged(text: string): string {
  return text.length > MAX_ASKED ? `${text.slice(0, MAX_ASKED)}…` : text;
}

function Fact({ label, children }: { label: string; children: ReactNode }) {
  return (
    <div>
      <dt className="eyebrow">{label}</dt>
      <dd>{children}</dd>
    </div>
  );
}

/** A component of its own, so that the clock redraws nothing else. */
function Elapsed({ run }: { run: Protocol.Snapshot }) {
  const ended = hasEnded(run.status);
  const now = useNow(!ended);
  return duration((ended ? Date.parse(run.updated_at) : now) - Date.parse(run.created_at));
}
