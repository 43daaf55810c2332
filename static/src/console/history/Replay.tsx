import { GitBranch, Play } from "lucide-react";
import { useRef } from "react";
import { flushSync } from "react-dom";
import { toJson } from "runwire";
import { useClient } from "runwire/react";
import { useAsking } from "../chat/use-asking";
import { isRecord } from "../format";
import { FieldsForm } from "../forms/FieldsForm";
import { type Field, type Values, valueFields } from "../forms/fields";
import { useKept } from "../kept";
import { Refused } from "../parts/Refused";
import { navigate, routeOf } from "../route";
import { useAction } from "../use-action";
import type { Place } from "./place";

interface Props {
  place: Place;
  checkpointId: string;
  values: Values;
}

/** Starts a branch from a checkpoint, with its state as it is or edited. */
export function Replay({ place: { route, begun }, checkpointId, values }: Props) {
  const client = useClient();
  const { thread } = route;
  const key = `state ${thread} ${checkpointId}`;
  const [editing, setEditing, stopEditing] = useKept(key, false);
  const { ask, dialog } = useAsking(
    begun.flatMap(({ approvals }) => approvals),
    () => {},
  );
  const { busy, refusal, run } = useAction();
  const controls = useRef<HTMLDivElement>(null);
  const editable = editableOf(values);
  const executing = begun.some(({ status }) => status !== "waiting");

  async function replay(update: Values | undefined) {
    const from = { thread_id: thread, checkpoint_id: checkpointId };
    const { run_id } = await client.command("replay", { ...from, update });
    stopEditing();
    // The person may have gone elsewhere while the command waited for a connection.
    const now = routeOf(location.hash);
    if ("thread" in now && now.thread === thread) navigate({ view: "chat", thread, run: run_id });
  }

  /** Resolves to true once the branch has started, so that the form forgets its edit. */
  function request(update?: Values): Promise<boolean> {
    return new Promise((resolve) =>
      ask({ verb: "Branch", act: () => resolve(run(() => replay(update))) }),
    );
  }

  function toggleEditing() {
    flushSync(() => setEditing(!editing));
    controls.current?.querySelector<HTMLElement>("input, textarea")?.focus();
  }

  return (
    <div ref={controls} className="form">
      <div className="buttons">
        {/* It ignores the form, so it can't be pressed while an edit is in sight. */}
        <button type="button" disabled={busy || executing || editing} onClick={() => request()}>
          <Play /> Replay
        </button>
        <button type="button" aria-expanded={editing} onClick={toggleEditing}>
          <GitBranch /> Edit and branch
        </button>
        {executing && <small>A run is under way. A branch can start once it ends.</small>}
      </div>
      {editing && (
        <FieldsForm
          keep={key}
          fields={[...valueFields(editable), MORE]}
          onSubmit={(edited) => request(updateOf(values, editable, edited))}
        >
          <button type="submit" className="primary" disabled={busy || executing}>
            Start the branch
          </button>
          <small>Only changed keys are sent, each through its reducer.</small>
        </FieldsForm>
      )}
      <Refused refusal={refusal} />
      {dialog}
    </div>
  );
}

// No state has keys like these, which are not Python identifiers.
const LAST_MESSAGE = "last message";
const MORE: Field = {
  name: "other keys",
  label: "Other keys",
  type: "json",
  hint: 'As JSON, such as {"retries": 0}',
};

/** The state's keys, with the last message's text standing for the whole conversation. */
function editableOf(values: Values): Values {
  const last = lastMessage(values);
  if (!last) return values;
  const { messages: _, ...rest } = values;
  return { [LAST_MESSAGE]: last.content, ...rest };
}

function updateOf(values: Values, before: Values, after: Values): Values | undefined {
  const changed = Object.entries(after).filter(
    ([key, value]) => toJson(value) !== toJson(before[key] ?? null),
  );
  const entries = changed.flatMap(([key, value]): [string, unknown][] => {
    // A message with the same id replaces the old one.
    if (key === LAST_MESSAGE) return [["messages", [{ ...lastMessage(values), content: value }]]];
    return key === MORE.name && isRecord(value) ? Object.entries(value) : [[key, value]];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function lastMessage({ messages }: Values): Values | undefined {
  const last: unknown = Array.isArray(messages) ? messages.at(-1) : undefined;
  return isRecord(last) && last.id ? last : undefined;
}
