import type { DynamicToolUIPart } from "ai";
import type { SubmitEvent } from "react";
import { chat } from "./chat";

interface Form {
  title?: string;
  fields?: { name: string; label?: string; type?: string; default?: string | number }[];
}

const isNumber = (type?: string) => type === "currency" || type === "number";

/** A tool call that needs a yes or a no, or a form, which comes as a call of `question`. */
export function Approval({ part, approvalId }: { part: DynamicToolUIPart; approvalId: string }) {
  const card =
    part.toolName === "question" ? (part.input as { kind: string; value: unknown }) : null;
  const form = card?.kind === "form" ? (card.value as Form) : null;
  const fields = form?.fields ?? [];
  const decide = (approved: boolean) => chat.addToolApprovalResponse({ id: approvalId, approved });

  async function approve(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (!form) return decide(true);
    const entered = new FormData(event.currentTarget);
    const output: Record<string, unknown> = { approved: true };
    for (const { name, type } of fields) {
      const value = entered.get(name);
      if (value) output[name] = isNumber(type) ? Number(value) : value;
    }
    await chat.addToolOutput({ tool: part.toolName, toolCallId: part.toolCallId, output });
    await chat.sendMessage();
  }

  return (
    <form className="approval" onSubmit={approve}>
      <h2>{form?.title ?? part.title}</h2>
      {!form && <code>{JSON.stringify(card ? card.value : part.input)}</code>}
      {fields.map(({ name, label, type, default: given }) => (
        <label key={name}>
          {label ?? name}
          <input
            name={name}
            type={isNumber(type) ? "number" : "text"}
            step="any"
            defaultValue={given}
          />
        </label>
      ))}
      <div>
        <button type="submit" className="primary">
          Approve
        </button>
        <button type="button" onClick={() => decide(false)}>
          Reject
        </button>
      </div>
    </form>
  );
}
