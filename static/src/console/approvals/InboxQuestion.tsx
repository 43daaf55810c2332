// Agent Inbox has the middleware's four decisions, under other names and in another shape.

import { isRecord } from "../format";
import { Markdown } from "../parts/Markdown";
import { type CallDecision, CallList, type Dialect } from "./CallList";
import { inboxRequests, type QuestionProps, type ToolCall } from "./question";

const DECISIONS: Record<string, CallDecision["type"]> = {
  accept: "approve",
  edit: "edit",
  response: "respond",
  ignore: "reject",
};

const DIALECT: Dialect = {
  words: { approve: "Accept", edit: "Edit", respond: "Respond", reject: "Ignore" },
  messages: { respond: { name: "args", label: "Your response", type: "textarea", required: true } },
  answer: (decisions) => decisions.map(asResponse),
  argsPath: (index) => `${index}.args.args`,
  messagePath: String,
};

export function InboxQuestion({ approval, answering }: QuestionProps) {
  const calls = inboxRequests(approval).map((call) => ({
    ...call,
    allowed: call.allowed.flatMap((choice) => DECISIONS[choice] ?? []),
  }));
  const decided = [approval.decision?.value].flat().map(asDecision);
  return <CallList {...{ approval, answering, calls, decided, describe }} dialect={DIALECT} />;
}

function describe({ description }: ToolCall) {
  if (!description) return null;
  return (
    <div className="description">
      <Markdown text={description} />
    </div>
  );
}

function asResponse({ type, edited_action: edited, message }: CallDecision) {
  if (edited) return { type, args: { action: edited.name, args: edited.args } };
  if (type === "respond") return { type: "response", args: message };
  return { type: type === "approve" ? "accept" : "ignore" };
}

/** Only edits and responses say more than their verdict. */
function asDecision(response: unknown): CallDecision | undefined {
  if (!isRecord(response)) return undefined;
  const { type, args } = response;
  if (type === "response") return { type: "respond", message: args };
  if (type !== "edit" || !isRecord(args) || !isRecord(args.args)) return undefined;
  return { type, edited_action: { name: String(args.action), args: args.args } };
}
