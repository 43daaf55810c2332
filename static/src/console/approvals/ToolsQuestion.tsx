import { isRecord } from "../format";
import { pathOf } from "../forms/read";
import { type CallDecision, CallList, type Dialect } from "./CallList";
import { type QuestionProps, type ToolCall, toolCalls } from "./question";

const WORDS: Dialect["words"] = {
  approve: "Approve",
  edit: "Edit",
  respond: "Respond",
  reject: "Reject",
};

const MESSAGES: Dialect["messages"] = {
  respond: { name: "message", label: "Answer in the tool’s place", type: "text", required: true },
  reject: { name: "message", label: "Reason", type: "text", placeholder: "Optional" },
};

/** The calls that the approval middleware asks about. */
export function ToolsQuestion({ approval, answering }: QuestionProps) {
  const { calls, batched } = toolCalls(approval);
  const given = approval.decision?.value;
  // The server has checked what it recorded.
  const decided = (batched && isRecord(given) ? given.decisions : [given]) as CallDecision[];
  const path = (index: number) => (batched ? pathOf("decisions", index) : "");
  const dialect: Dialect = {
    words: WORDS,
    messages: MESSAGES,
    answer: (decisions) => (batched ? { decisions } : decisions[0]),
    argsPath: (index) => pathOf(path(index), "edited_action.args"),
    messagePath: path,
  };
  return <CallList {...{ approval, answering, calls, dialect, decided, describe }} />;
}

/** The middleware's default description only repeats the name and the arguments. */
function describe({ description }: ToolCall) {
  if (!description || description.startsWith("Tool execution requires approval")) return null;
  return <p className="plain">{description}</p>;
}
