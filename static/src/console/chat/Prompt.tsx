import { ArrowUp } from "lucide-react";
import type { ReactNode } from "react";
import type { Protocol } from "runwire";
import { FieldsForm } from "../forms/FieldsForm";
import { schemaField, schemaFields } from "../forms/fields";
import { IconButton } from "../parts/IconButton";
import { usePermissions } from "../permissions";
import { notes } from "./asked";
import { Composer } from "./Composer";
import type { Draft } from "./draft";

interface Props {
  graph: Protocol.GraphSummary;
  /** Absent before there is a thread. */
  threadId?: string;
  draft: Draft;
  disabled: boolean;
  /** Calls `sent` once the turn is kept among the unsent ones, unless the person thinks again. */
  onStart(fields: Protocol.Start, sent: () => void): void;
  /** The Stop button, while there is something to stop. */
  stop?: ReactNode;
}

/** Asks for the next turn: a message or, where the graph takes something else, a form. */
export function Prompt({ graph, threadId, draft, disabled, onStart, stop }: Props) {
  const { readState } = usePermissions();
  // Each step's update makes a run's events worth reading, for those who may read state.
  const common: Protocol.Start = { graph: graph.name, modes: readState ? ["updates"] : [] };
  const message = disabled ? undefined : draft.content;
  const send = () => message && onStart({ ...common, message }, draft.forget);

  return (
    <div className="prompt">
      {graph.chat ? (
        <Composer
          label="Message"
          placeholder="Write a message…"
          draft={draft}
          graph={graph.name}
          onEnter={send}
        >
          {stop}
          <IconButton
            icon={ArrowUp}
            label="Send"
            className="primary"
            disabled={!message}
            onClick={send}
          />
        </Composer>
      ) : (
        <InputForm
          key={graph.name}
          keep={`input ${graph.name} ${threadId ?? ""}`}
          schema={graph.input_schema}
          // The form stays filled in, since the next run is often much like the last.
          onSend={(input) => onStart({ ...common, input, metadata: notes(input) }, () => {})}
        >
          {stop}
          <button type="submit" className="primary" disabled={disabled || Boolean(stop)}>
            Run
          </button>
        </InputForm>
      )}
    </div>
  );
}

interface FormProps {
  keep: string;
  schema: Protocol.GraphSummary["input_schema"];
  onSend(input: unknown): void;
  children: ReactNode;
}

function InputForm({ keep, schema, onSend, children }: FormProps) {
  const fields = schemaFields(schema);
  // A function's input, unlike a state's, may be a single value.
  const whole = fields.length === 0 && schema.type !== "object";
  return (
    <div className="card input-form">
      <FieldsForm
        keep={keep}
        fields={
          whole ? [{ ...schemaField("input", schema), label: "Input", required: true }] : fields
        }
        onSubmit={(values) => onSend(whole ? values.input : values)}
      >
        {children}
      </FieldsForm>
    </div>
  );
}
