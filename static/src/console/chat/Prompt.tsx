import "./prompt.css";

import { ArrowUp, LoaderCircle } from "lucide-react";
import { type ReactNode, useState } from "react";
import type { Protocol } from "runwire";
import { FieldsForm } from "../forms/FieldsForm";
import { schemaField, schemaFields } from "../forms/fields";
import { IconButton } from "../parts/IconButton";
import { Refused } from "../parts/Refused";
import { usePermissions } from "../permissions";
import { useAction } from "../use-action";
import { MessageBox } from "./MessageBox";

interface Props {
  graph: Protocol.GraphSummary;
  onStart(fields: Protocol.Start): Promise<unknown>;
  /** The Stop button, while there is something to stop. */
  stop?: ReactNode;
}

/** Asks for the next turn: a message or, where the graph takes something else, a form. */
export function Prompt({ graph, onStart, stop }: Props) {
  const { readState } = usePermissions();
  const { busy, refusal, run } = useAction();
  // Each step's update makes a run's events worth reading, for those who may read state.
  const start = (fields: Protocol.Start) =>
    run(() => onStart({ ...fields, graph: graph.name, modes: readState ? ["updates"] : [] }));

  return (
    <div className="prompt">
      <Refused refusal={refusal} />
      {graph.chat ? (
        <Composer busy={busy} stop={stop} onSend={(message) => start({ message })} />
      ) : (
        <InputForm
          key={graph.name}
          graph={graph}
          busy={busy}
          stop={stop}
          onSend={(input) => start({ input, metadata: { input } })}
        />
      )}
    </div>
  );
}

interface SenderProps<T> {
  busy: boolean;
  stop: ReactNode;
  onSend(value: T): Promise<boolean>;
}

/** The text stays in the box until the server has it, so a refusal loses nothing. */
function Composer({ busy, stop, onSend }: SenderProps<string>) {
  const [text, setText] = useState("");

  async function send() {
    if (!text.trim() || !(await onSend(text))) return;
    // The person may have typed on in the meantime.
    setText((now) => (now.startsWith(text) ? now.slice(text.length) : now));
  }

  return (
    <div className="composer">
      <MessageBox
        label="Message"
        placeholder="Write a message…"
        text={text}
        onChange={setText}
        onEnter={send}
      />
      {stop}
      <IconButton
        icon={busy ? LoaderCircle : ArrowUp}
        label={busy ? "Sending" : "Send"}
        className={`primary ${busy ? "sending" : ""}`}
        disabled={busy || !text.trim()}
        onClick={send}
      />
    </div>
  );
}

function InputForm({ graph, busy, stop, onSend }: SenderProps<unknown> & Pick<Props, "graph">) {
  const fields = schemaFields(graph.input_schema);
  // A function's input, unlike a state's, may be a single value.
  const whole = fields.length === 0 && graph.input_schema.type !== "object";
  return (
    <div className="card input-form">
      <FieldsForm
        fields={
          whole
            ? [{ ...schemaField("input", graph.input_schema), label: "Input", required: true }]
            : fields
        }
        onSubmit={(values) => onSend(whole ? values.input : values)}
      >
        <button type="submit" className="primary" disabled={busy || Boolean(stop)}>
          Run
        </button>
        {stop}
      </FieldsForm>
    </div>
  );
}
