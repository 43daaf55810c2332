// What an approval asks and how it was decided, read from values that a graph's author wrote.

import type { Protocol } from "runwire";
import * as z from "zod/mini";
import { humanize, isRecord } from "../format";
import { declaredFields, type Field, lenient } from "../forms/fields";
import type { FormState } from "../forms/use-form";
import type { Tone } from "../parts/Badge";

export type Approval = Protocol.Interrupt & { decision?: Protocol.Decision };

/** How to answer. A card has none once it is decided, or if the caller may not decide it. */
export interface Answering {
  form: FormState;
  send(answer: unknown): void;
  refusal: Protocol.Nack | undefined;
}

export interface QuestionProps {
  approval: Approval;
  answering: Answering | undefined;
}

export interface ToolCall {
  name: string;
  args: Record<string, unknown>;
  description?: string;
  allowed: string[];
  /** Of its arguments, if the server knows the tool. */
  schema?: unknown;
}

const Call = z.object({
  name: z.string(),
  args: z.record(z.string(), z.unknown()),
  description: lenient(z.string()),
});
const allowed_decisions = z.array(z.string());
const SingleCall = z.extend(Call, { allowed_decisions });
const Batch = z.object({
  action_requests: z.array(Call),
  review_configs: z.array(z.object({ allowed_decisions, args_schema: z.optional(z.unknown()) })),
});
const SingleSchema = z.object({
  $defs: z.looseObject({
    EditedAction: z.object({ properties: z.object({ args: z.looseObject({}) }) }),
  }),
});

/** A batch is answered with `{decisions}`, and a single call with its one decision. */
export function toolCalls({ value, schema }: Approval): { calls: ToolCall[]; batched: boolean } {
  const batch = Batch.safeParse(value).data;
  if (batch) {
    const calls = batch.action_requests.map((call, index) => {
      const config = batch.review_configs[index];
      return { ...call, allowed: config?.allowed_decisions ?? [], schema: config?.args_schema };
    });
    return { calls, batched: true };
  }
  const call = SingleCall.safeParse(value).data;
  const $defs = SingleSchema.safeParse(schema).data?.$defs;
  const args = $defs && { ...$defs.EditedAction.properties.args, $defs };
  const calls = call ? [{ ...call, allowed: call.allowed_decisions, schema: args }] : [];
  return { calls, batched: false };
}

const InboxRequest = z.object({
  action_request: z.object({
    action: z.string(),
    args: z.catch(z.record(z.string(), z.unknown()), {}),
  }),
  description: lenient(z.string()),
});

/** The Agent Inbox requests of an approval. Each is shown as a call, be it a tool's or not. */
export function inboxRequests({ value, choices, args_schemas }: Approval): ToolCall[] {
  if (!choices) return [];
  const requests = z.array(InboxRequest).safeParse([value].flat()).data ?? [];
  return requests.map(({ action_request: { action, args }, description }, index) => ({
    name: action,
    args,
    description,
    allowed: choices[index] ?? [],
    schema: args_schemas?.[index],
  }));
}

export interface Form {
  form_type?: string;
  title?: string;
  context?: unknown;
  fields: Field[];
}

const DeclaredForm = z.object({
  form_type: lenient(z.string()),
  title: lenient(z.string()),
  context: z.optional(z.unknown()),
  fields: lenient(z.array(z.unknown())),
});

export function formOf({ value }: Approval): Form {
  const form = DeclaredForm.safeParse(value).data;
  return { ...form, fields: declaredFields(form?.fields ?? []) };
}

export function titleOf(approval: Approval): string {
  const { kind, next } = approval;
  const action = approval.decision?.action ?? approval.action;
  if (kind === "form") return formOf(approval).title ?? action ?? "Approval needed";
  if (action) return action;
  if (kind === "breakpoint") return next.length > 0 ? `Paused before ${next.join(", ")}` : "Paused";
  if (kind === "value" && !approval.choices) return "The agent has a question";
  const calls = approval.choices ? inboxRequests(approval) : toolCalls(approval).calls;
  // An Agent Inbox action may be a title already.
  const names = new Set(calls.map(({ name }) => (name.includes(" ") ? name : humanize(name))));
  return [...names].join(", ") || "Approval needed";
}

/** Each in quotation marks, for a sentence. */
export function titlesOf(approvals: Approval[]): string {
  return approvals.map((each) => `“${titleOf(each)}”`).join(", ");
}

export interface Mark {
  label: string;
  tone: Tone;
}

const VERDICTS = {
  approved: { label: "Approved", tone: "good" },
  edited: { label: "Edited", tone: "good" },
  rejected: { label: "Rejected", tone: "bad" },
  responded: { label: "Answered", tone: "good" },
} satisfies Record<string, Mark>;

export function markOfVerdict({ choices }: Approval, verdict: keyof typeof VERDICTS): Mark {
  if (choices && verdict === "approved") return { label: "Accepted", tone: "good" };
  if (choices && verdict === "rejected") return { label: "Ignored", tone: "bad" };
  return VERDICTS[verdict];
}

/** Whether someone answered, but the graph no longer asked that question. */
export function wasNotApplied(decision: Protocol.Decision | undefined): boolean {
  return decision?.outcome === "withdrawn" && decision.by !== undefined;
}

export function markOf(approval: Approval): Mark {
  const { kind, decision } = approval;
  if (!decision) return { label: "Waiting", tone: "waiting" };
  if (wasNotApplied(decision)) return { label: "Not applied", tone: "waiting" };
  if (decision.outcome !== "answered")
    return { label: humanize(decision.outcome), tone: "neutral" };
  if (kind === "breakpoint") return { label: "Continued", tone: "good" };
  const [verdict, ...others] = new Set(decision.verdicts);
  if (others.length > 0) return { label: "Decided", tone: "neutral" };
  if (verdict) return markOfVerdict(approval, verdict);
  const yes = isRecord(decision.value) ? decision.value.approved : decision.value;
  if (typeof yes === "boolean") return yes ? VERDICTS.approved : VERDICTS.rejected;
  return VERDICTS.responded;
}
