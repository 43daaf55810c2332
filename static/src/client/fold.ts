// From events to a snapshot, as the server does it. `protocol/vectors/` holds both to one result.

import type {
  LoggedEvent,
  MessageItem,
  NodeItem,
  Reasoning,
  Retract,
  Snapshot,
  Token,
  ToolItem,
} from "./protocol.js";

export type RunStatus = Snapshot["status"];

export function hasEnded(status: RunStatus): boolean {
  return status === "completed" || status === "failed" || status === "cancelled";
}

/**
 * Returns the run with one event applied, changing neither.
 *
 * An event that is repeated, late, or past the run's ending gives back the same object.
 * Items that the event doesn't touch keep their identity too.
 */
export function fold(run: Snapshot | undefined, envelope: LoggedEvent): Snapshot | undefined {
  if (!run) return envelope.event === "created" ? begin(envelope) : undefined;
  if (envelope.seq <= run.seq || hasEnded(run.status)) return run;
  return { ...run, ...changes(run, envelope), seq: envelope.seq };
}

function begin({ run_id, seq, data }: LoggedEvent & { event: "created" }): Snapshot {
  return {
    ...pick(data, "thread_id", "graph", "metadata"),
    run_id,
    seq,
    status: "queued",
    messages: data.message ? [{ ...data.message, seq }] : [],
    tools: [],
    ui: [],
    approvals: [],
    nodes: [],
    created_at: data.at,
    updated_at: data.at,
  };
}

function changes(run: Snapshot, { event, seq, data }: LoggedEvent): Partial<Snapshot> {
  switch (event) {
    case "token": {
      const message = open(run, data, seq);
      return {
        messages: put(run.messages, "message_id", { ...message, text: message.text + data.text }),
      };
    }
    case "reasoning": {
      const message = open(run, data, seq);
      const reasoning = { ...message.reasoning, stage: data.stage };
      if (data.text !== undefined) reasoning.text = (reasoning.text ?? "") + data.text;
      return { messages: put(run.messages, "message_id", { ...message, reasoning }) };
    }
    case "message": {
      const thought = pick(open(run, data, seq), "reasoning");
      return { messages: put(run.messages, "message_id", { ...data, ...thought, seq }) };
    }
    case "tool":
      return { tools: advance(run.tools, "call_id", { ...data, seq }) };
    case "node": {
      const earlier = run.nodes.find((node) => node.task_id === data.task_id);
      const kept = earlier && pick(earlier, "progress");
      return { nodes: advance(run.nodes, "task_id", { ...data, ...kept, seq }) };
    }
    case "interrupt":
      return { approvals: put(run.approvals, "approval_id", { ...data, seq }) };
    case "ui": {
      const { merge, ...item } = data;
      const earlier = merge ? run.ui.find((ui) => ui.ui_id === item.ui_id) : undefined;
      const props = { ...earlier?.props, ...item.props };
      return { ui: put(run.ui, "ui_id", { ...earlier, ...item, props, seq }) };
    }
    case "retract": {
      const { messages, ui } = rename(run, data);
      return {
        messages: messages.filter((message) => message.message_id !== data.message_id),
        tools: run.tools.filter((tool) => tool.call_id !== data.call_id),
        ui: ui.filter((item) => item.ui_id !== data.ui_id),
      };
    }
    case "progress": {
      const { from_task_id, ...progress } = data;
      const nodes = run.nodes.map((node) =>
        node.task_id === from_task_id ? { ...node, progress } : node,
      );
      return { progress, nodes };
    }
    case "state":
      return { state: { ...run.state, ...data } };
    case "decision": {
      const approvals = run.approvals.map((approval) =>
        approval.approval_id === data.approval_id ? { ...approval, decision: data } : approval,
      );
      return { ...stamp(data), approvals };
    }
    case "status":
      return { ...stamp(data), ...pick(data, "status", "parent_run_id") };
    case "done":
      return { ...stamp(data), ...pick(data, "answer", "output", "usage"), status: "completed" };
    case "error": {
      const { usage: _, ...error } = data;
      return { ...stamp(data), ...pick(data, "usage"), error, status: "failed" };
    }
    case "cancelled": {
      const { usage: _, ...cancelled } = data;
      return { ...stamp(data), ...pick(data, "usage"), cancelled, status: "cancelled" };
    }
    default:
      return {};
  }
}

/** The message that `data` belongs to, or an empty one if this is the first word of it. */
function open(run: Snapshot, data: Token | Reasoning, seq: number): MessageItem {
  return (
    run.messages.find((message) => message.message_id === data.message_id) ?? {
      ...pick(data, "message_id", "node", "task_id", "ns"),
      role: "assistant",
      text: "",
      streaming: true,
      seq,
    }
  );
}

/** Gives a rebuilt message its new id, in its place. Its components follow it. */
function rename(run: Snapshot, { message_id, replaced_by }: Retract): Snapshot {
  if (message_id === undefined || replaced_by === undefined) return run;
  const renamed = <T extends { message_id?: string }>(item: T): T =>
    item.message_id === message_id ? { ...item, message_id: replaced_by } : item;
  const taken = run.messages.some((message) => message.message_id === replaced_by);
  return {
    ...run,
    messages: taken ? run.messages : run.messages.map(renamed),
    ui: run.ui.map(renamed),
  };
}

/** Adds an item, or replaces it in its place and under the `seq` at which it first appeared. */
function put<T extends { seq: number }>(items: T[], key: keyof T, item: T): T[] {
  if (!items.some((earlier) => earlier[key] === item[key])) return [...items, item];
  return items.map((earlier) =>
    earlier[key] === item[key] ? { ...item, seq: earlier.seq } : earlier,
  );
}

/** Puts a node or a tool, with the time of its new status added to its stages. */
function advance<T extends NodeItem | ToolItem>(items: T[], key: keyof T, event: T): T[] {
  const { at, ...item } = event;
  if (!at) return put(items, key, event);
  const earlier = items.find((each) => each[key] === event[key])?.stages ?? [];
  const stages = [...earlier, { status: item.status, seq: item.seq, at }];
  return put(items, key, { ...item, stages } as T);
}

function stamp({ at }: { at?: string }): Partial<Snapshot> {
  return at ? { updated_at: at } : {};
}

function pick<T extends object, K extends keyof T>(source: T, ...keys: K[]): Pick<T, K> {
  const entries = keys.filter((key) => key in source).map((key) => [key, source[key]]);
  return Object.fromEntries(entries);
}
