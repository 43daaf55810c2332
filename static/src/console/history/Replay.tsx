import { GitBranch, Play } from "lucide-react";
import { useState } from "react";
import { useClient } from "runwire/react";
import { isRecord } from "../format";
import { FieldsForm } from "../forms/FieldsForm";
import { type Field, valueFields } from "../forms/fields";
import { Refused } from "../parts/Refused";
import { href } from "../route";
import { useAction } from "../use-action";

type Values = Record<string, unknown>;

interface Props {
  threadId: string;
  checkpointId: string;
  values: Values;
}

/** Starts a branch from a checkpoint, with its state as it is or edited. */
export function Replay({ threadId, checkpointId, values }: Props) {
  const client = useClient();
  const [editing, setEditing] = useState(false);
  const { busy, refusal, run } = useAction();
  const editable = editableOf(values);

  const replay = (update?: Values) =>
    run(async () => {
      await client.command("replay", { thread_id: threadId, checkpoint_id: checkpointId, update });
      location.assign(href({ view: "chat", thread: threadId }));
    });

  return (
    <fieldset className="form" disabled={busy}>
      <div className="buttons">
        <button type="button" onClick={() => replay()}>
          <Play /> Replay
        </button>
        <button type="button" aria-expanded={editing} onClick={() => setEditing(!editing)}>
          <GitBranch /> Edit and branch
        </button>
      </div>
      {editing && (
        <FieldsForm
          fields={[...valueFields(editable), MORE]}
          onSubmit={(edited) => replay(updateOf(values, editable, edited))}
        >
          <button type="submit" className="primary">
            Start the branch
          </button>
          <small>Only changed keys are sent, each through its reducer.</small>
        </FieldsForm>
      )}
      <Refused refusal={refusal} />
    </fieldset>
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
    ([key, value]) => JSON.stringify(value) !== JSON.stringify(before[key]),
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
