// Generated from protocol/schema.json by `npm run generate`. Do not edit.

export type Protocol = LoggedEvent | UnloggedEvent | Commands | Results | Upload;
export type LoggedEvent =
  | {
      event: "created";
      run_id: string;
      seq: number;
      data: Created;
    }
  | {
      event: "status";
      run_id: string;
      seq: number;
      data: Status;
    }
  | {
      event: "token";
      run_id: string;
      seq: number;
      data: Token;
    }
  | {
      event: "reasoning";
      run_id: string;
      seq: number;
      data: Reasoning;
    }
  | {
      event: "message";
      run_id: string;
      seq: number;
      data: Message;
    }
  | {
      event: "retract";
      run_id: string;
      seq: number;
      data: Retract;
    }
  | {
      event: "tool";
      run_id: string;
      seq: number;
      data: Tool;
    }
  | {
      event: "ui";
      run_id: string;
      seq: number;
      data: Ui;
    }
  | {
      event: "node";
      run_id: string;
      seq: number;
      data: Node;
    }
  | {
      event: "progress";
      run_id: string;
      seq: number;
      data: {
        [k: string]: unknown;
      };
    }
  | {
      event: "state";
      run_id: string;
      seq: number;
      data: {
        [k: string]: unknown;
      };
    }
  | {
      event: "interrupt";
      run_id: string;
      seq: number;
      data: Interrupt;
    }
  | {
      event: "decision";
      run_id: string;
      seq: number;
      data: Decision;
    }
  | {
      event: "done";
      run_id: string;
      seq: number;
      data: Done;
    }
  | {
      event: "error";
      run_id: string;
      seq: number;
      data: Failure;
    }
  | {
      event: "cancelled";
      run_id: string;
      seq: number;
      data: Cancelled;
    }
  | {
      event:
        "values" | "updates" | "messages" | "tasks" | "checkpoints" | "tools" | "debug" | "events";
      run_id: string;
      seq: number;
      data: Raw;
    };
export type UnloggedEvent =
  | {
      event: "hello";
      data: Hello;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "ack";
      data: {
        [k: string]: unknown;
      };
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "nack";
      data: Nack;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "snapshot";
      data: Snapshot;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "synced";
      data: Synced;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "runs";
      data: WatchedRuns;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "runs_end";
      data: WatchedRunsEnd;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "run";
      data: WatchedRun;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "thread";
      data: WatchedThread;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "reauth";
      data: Reauth;
      id?: string | number | null;
      run_id?: string;
    }
  | {
      event: "ping";
      data: Heartbeat;
      id?: string | number | null;
      run_id?: string;
    };

/**
 * The run exists and is `queued`. Always `seq` 1.
 */
export interface Created {
  thread_id: string;
  graph: string;
  message?: Said;
  metadata?: {
    [k: string]: unknown;
  };
  at: string;
}
/**
 * One whole message of a transcript.
 */
export interface Said {
  message_id: string;
  role: "user" | "assistant";
  text: string;
  blocks?: {
    [k: string]: unknown;
  }[];
}
/**
 * The run's status changed. The first `running` names the parent.
 */
export interface Status {
  status: "queued" | "running" | "waiting" | "cancelling";
  parent_run_id?: string;
  at: string;
}
/**
 * Text to append to a message. Several messages may be open at once.
 */
export interface Token {
  message_id: string;
  node: string;
  text: string;
  task_id?: string;
  ns?: string[];
}
/**
 * The model is thinking. `text` comes only where the policy allows, and is appended.
 */
export interface Reasoning {
  message_id: string;
  node: string;
  stage: string;
  text?: string;
  task_id?: string;
  ns?: string[];
}
/**
 * A whole message. It replaces whatever tokens, or an earlier `message`, gave under its id.
 *
 * `finish_reason` says why the model gave no whole answer, and `text` may then be empty. The
 * text of a refusal is the model's reason. `draft` marks a text that no task has written to the
 * graph's `messages`.
 */
export interface Message {
  message_id: string;
  role: "user" | "assistant";
  text: string;
  blocks?: {
    [k: string]: unknown;
  }[];
  node: string;
  stopped?: boolean;
  draft?: boolean;
  finish_reason?: "length" | "content_filter" | "refusal";
  usage?: Usage;
  task_id?: string;
  ns?: string[];
}
/**
 * Tokens, as the model's provider counted them.
 *
 * `cached_tokens` are those of the input tokens that were read from the provider's cache.
 * `reasoning_tokens` are those of the output tokens that the model spent on thinking.
 */
export interface Usage {
  input_tokens: number;
  output_tokens: number;
  total_tokens: number;
  cached_tokens?: number;
  reasoning_tokens?: number;
}
/**
 * Remove an item: the graph did not keep it, or its step is being run again.
 *
 * With `replaced_by`, the message was rebuilt under that id and keeps its place. The next event
 * is then the `message` with the new id.
 */
export interface Retract {
  message_id?: string;
  replaced_by?: string;
  call_id?: string;
  ui_id?: string;
}
/**
 * The stage of one execution of a tool, without its arguments or result.
 *
 * `call_id` is unique in the run. It is the model's id for the call, unless an earlier card has
 * that: then the model's id is in `tool_call_id`. `responded` comes with the status `rejected`
 * when a person answered in the tool's place, so that it did not run. `executed_by` is the
 * `task_id` of the node that executes the tool, once one does.
 */
export interface Tool {
  call_id: string;
  tool_call_id?: string;
  name: string;
  status: "running" | "waiting" | "done" | "failed" | "rejected" | "cancelled" | "unknown";
  summary: string;
  responded?: boolean;
  task_id?: string;
  executed_by?: string;
  ns?: string[];
  at?: string;
}
/**
 * A component to draw, from `push_ui_message`. With `merge`, props add to the earlier ones.
 */
export interface Ui {
  ui_id: string;
  name: string;
  props: {
    [k: string]: unknown;
  };
  message_id?: string;
  merge?: boolean;
  task_id?: string;
  ns?: string[];
}
/**
 * The stage of one execution of a node.
 *
 * It is `cancelled` if it was cut off, by a cancel or by another node's failure. A `@task` has
 * the `task_id` of its entrypoint or node in `called_by`, unless several were running.
 */
export interface Node {
  node: string;
  task_id: string;
  status: "started" | "done" | "waiting" | "failed" | "cancelled";
  called_by?: string;
  ns?: string[];
  at?: string;
}
/**
 * An open question.
 *
 * `choices` marks a `value` as Agent Inbox requests, and has the responses that each allows.
 * `args_schemas` has the schema of each one's tool, where that is known. `integers` has the path
 * to each string in `value` that stands for an integer beyond 2^53. Those who may not see
 * `value` get none of it, `schema`, `args_schemas` and `integers`.
 */
export interface Interrupt {
  approval_id: string;
  kind: "tools" | "form" | "value" | "breakpoint";
  value?: unknown;
  next: string[];
  schema?: {
    [k: string]: unknown;
  };
  choices?: ("accept" | "edit" | "response" | "ignore")[][];
  args_schemas?: ({
    [k: string]: unknown;
  } | null)[];
  integers?: (string | number)[][];
  action?: string;
  target?: string;
  reversible?: boolean;
  expires_at?: string;
  required_scope?: string;
  ns?: string[];
}
/**
 * A question is closed. `verdicts` has one entry for each tool call, request or form.
 *
 * `withdrawn` may follow `answered`, if the graph no longer asks that question and so the answer
 * was not applied. That decision replaces the first, and repeats its `by`, `value`, `verdicts`
 * and `answer_id`. `action` and `target` replace the card's: they are the policy's texts for what
 * the answer has changed.
 */
export interface Decision {
  approval_id: string;
  outcome: "answered" | "expired" | "withdrawn";
  verdicts?: ("approved" | "edited" | "rejected" | "responded")[];
  value?: unknown;
  by?: string;
  answer_id?: string;
  action?: string;
  target?: string;
  required_scope?: string;
  at: string;
}
/**
 * The run completed. `output` is the graph's result less `messages`.
 */
export interface Done {
  ok: boolean;
  thread_id: string;
  answer: string;
  output?: unknown;
  checkpoint_id: string | null;
  usage?: RunUsage;
  at?: string;
}
/**
 * The tokens of all of a run's model calls. `models` has each model's share, by its name.
 */
export interface RunUsage {
  input_tokens: number;
  output_tokens: number;
  total_tokens: number;
  cached_tokens?: number;
  reasoning_tokens?: number;
  models?: {
    [k: string]: Usage;
  };
}
/**
 * The run failed. `message` is fit for an end user; the log has the cause under `trace_id`.
 *
 * `node` is the node that failed, if one did.
 */
export interface Failure {
  code: "graph_error" | "model_error" | "timeout" | "too_large" | "worker_lost";
  message: string;
  retryable: boolean;
  trace_id: string;
  node?: string;
  ns?: string[];
  usage?: RunUsage;
  at?: string;
}
/**
 * The run was stopped.
 */
export interface Cancelled {
  reason: "requested" | "superseded" | "approval_expired";
  by?: string;
  usage?: RunUsage;
  at?: string;
}
/**
 * One part of a LangGraph stream mode, as LangGraph yields it.
 *
 * A run that was begun through the LangGraph API logs a large part in pieces, for that API to
 * join. Those events have `piece` or `pieces`, and their `value` is null.
 */
export interface Raw {
  value: unknown;
  ns?: string[];
  piece?: string;
  pieces?: string[];
}
/**
 * First on every connection. `heartbeat` is in seconds.
 *
 * `provisional` says that `identity` came from a cookie or is a guest's, so that a client with a
 * token should send `auth` before any other command. `sharing` says that a project's auth handlers
 * may let the caller use threads whose `owner` is someone else.
 */
export interface Hello {
  protocol: number;
  heartbeat: number;
  limits: Limits;
  authenticated: boolean;
  identity?: string;
  scopes?: string[];
  provisional?: boolean;
  sharing?: boolean;
}
/**
 * The limits that a client must stay within.
 */
export interface Limits {
  max_command_bytes: number;
  max_command_values: number;
  max_command_depth: number;
  max_event_bytes: number;
  max_upload_bytes: number;
  max_subscriptions: number;
  max_sse_subscriptions: number;
  command_rate: number;
  command_burst: number;
}
/**
 * A command was refused, and changed nothing.
 */
export interface Nack {
  code:
    | "invalid"
    | "unknown_command"
    | "unauthenticated"
    | "forbidden"
    | "not_found"
    | "thread_busy"
    | "conflict"
    | "already_decided"
    | "approval_expired"
    | "invalid_answer"
    | "rate_limited"
    | "limit_exceeded"
    | "internal"
    | "unavailable";
  message: string;
  retryable: boolean;
  fields?: {
    [k: string]: string;
  };
}
/**
 * The fold of a run's events up to `seq`. `usage` is here, however the run ended.
 */
export interface Snapshot {
  run_id: string;
  thread_id: string;
  graph: string;
  parent_run_id?: string;
  metadata?: {
    [k: string]: unknown;
  };
  status: "queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled";
  seq: number;
  messages: MessageItem[];
  tools: ToolItem[];
  ui: UiItem[];
  approvals: ApprovalItem[];
  nodes: NodeItem[];
  progress?: {
    [k: string]: unknown;
  };
  state?: {
    [k: string]: unknown;
  };
  answer?: string;
  output?: unknown;
  usage?: RunUsage;
  error?: Failure;
  cancelled?: Cancelled;
  created_at: string;
  updated_at: string;
}
/**
 * A message. `streaming` is there until its final word has come.
 */
export interface MessageItem {
  message_id: string;
  role: "user" | "assistant";
  text: string;
  blocks?: {
    [k: string]: unknown;
  }[];
  seq: number;
  node?: string;
  streaming?: boolean;
  stopped?: boolean;
  draft?: boolean;
  finish_reason?: "length" | "content_filter" | "refusal";
  reasoning?: Thought;
  usage?: Usage;
  task_id?: string;
  ns?: string[];
}
/**
 * What is known of the model's thinking before a message.
 */
export interface Thought {
  stage: string;
  text?: string;
}
/**
 * A tool card.
 */
export interface ToolItem {
  call_id: string;
  tool_call_id?: string;
  name: string;
  status: "running" | "waiting" | "done" | "failed" | "rejected" | "cancelled" | "unknown";
  summary: string;
  responded?: boolean;
  task_id?: string;
  executed_by?: string;
  ns?: string[];
  at?: string;
  seq: number;
  stages?: Stage[];
}
/**
 * A status that a node or a tool has had. Its event's `at` is here, and not in the item.
 *
 * An imported run has no stages, nor has one that was stored before they were recorded.
 */
export interface Stage {
  status:
    | ("started" | "done" | "waiting" | "failed" | "cancelled")
    | ("running" | "waiting" | "done" | "failed" | "rejected" | "cancelled" | "unknown");
  seq: number;
  at: string;
}
/**
 * A component, with its props merged.
 */
export interface UiItem {
  ui_id: string;
  name: string;
  props: {
    [k: string]: unknown;
  };
  message_id?: string;
  merge?: boolean;
  task_id?: string;
  ns?: string[];
  seq: number;
}
/**
 * An approval card, open until it has a `decision`.
 */
export interface ApprovalItem {
  approval_id: string;
  kind: "tools" | "form" | "value" | "breakpoint";
  value?: unknown;
  next: string[];
  schema?: {
    [k: string]: unknown;
  };
  choices?: ("accept" | "edit" | "response" | "ignore")[][];
  args_schemas?: ({
    [k: string]: unknown;
  } | null)[];
  integers?: (string | number)[][];
  action?: string;
  target?: string;
  reversible?: boolean;
  expires_at?: string;
  required_scope?: string;
  ns?: string[];
  seq: number;
  decision?: Decision;
}
/**
 * One execution of a node, with the latest `progress` that it reported.
 */
export interface NodeItem {
  node: string;
  task_id: string;
  status: "started" | "done" | "waiting" | "failed" | "cancelled";
  called_by?: string;
  ns?: string[];
  at?: string;
  seq: number;
  stages?: Stage[];
  progress?: {
    [k: string]: unknown;
  };
}
/**
 * The backlog is over, and what follows is live.
 */
export interface Synced {
  seq: number;
  status: "queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled";
}
/**
 * A watch's set, which replaces the client's.
 *
 * With `more`, the rest of it follows as `run` events, up to `runs_end`.
 */
export interface WatchedRuns {
  watch_id: string;
  runs: RunSummary[];
  more?: boolean;
}
/**
 * A run in a list or a watch. `approvals` are its open ones. The highest `seq` wins.
 *
 * A delayed run has `due_at` until it joins its thread's queue. `deleted` takes a run out of a
 * watch's set: it was deleted, or a reviewer has nothing more to decide in it.
 */
export interface RunSummary {
  run_id: string;
  thread_id: string;
  graph: string;
  owner: string;
  status: "queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled";
  seq: number;
  approvals: Interrupt[];
  created_at: string;
  updated_at: string;
  due_at?: string;
  deleted?: boolean;
}
/**
 * A set that had `more` is now whole.
 */
export interface WatchedRunsEnd {
  watch_id: string;
}
/**
 * A watched run's status or approvals changed.
 */
export interface WatchedRun {
  run_id: string;
  thread_id: string;
  graph: string;
  owner: string;
  status: "queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled";
  seq: number;
  approvals: Interrupt[];
  created_at: string;
  updated_at: string;
  due_at?: string;
  deleted?: boolean;
  watch_id: string;
}
/**
 * A watched thread's title or metadata changed. The latest `updated_at` wins.
 */
export interface WatchedThread {
  thread_id: string;
  graph: string | null;
  owner: string;
  title: string;
  created_at: string;
  updated_at: string;
  metadata: {
    [k: string]: unknown;
  };
  watch_id: string;
}
/**
 * The credential is about to expire.
 */
export interface Reauth {
  expires_at: string;
}
/**
 * The link is alive. `next_bytes` warns of a large frame, which may be slow to come.
 */
export interface Heartbeat {
  next_bytes?: number;
}
export interface Commands {
  auth: Auth;
  ping: Ping;
  subscribe: Subscribe;
  unsubscribe: Unsubscribe;
  watch: Watch;
  unwatch: Unwatch;
  start: Start;
  cancel: Cancel;
  resume: Resume;
  retry: Retry;
  fork: Fork;
  replay: Replay;
  update_state: UpdateState;
  update_thread: UpdateThread;
  delete_thread: DeleteThread;
  get_run: GetRun;
  get_drawing: GetDrawing;
  get_thread: GetThread;
  get_history: GetHistory;
  get_state: GetState;
  get_usage: GetUsage;
  get_run_stats: GetRunStats;
  list_crons: ListCrons;
  update_cron: UpdateCron;
  delete_cron: DeleteCron;
  list_runs: ListRuns;
  list_threads: ListThreads;
  list_approvals: ListApprovals;
  list_graphs: ListGraphs;
}
/**
 * Authenticate a socket, or refresh its credential.
 */
export interface Auth {
  token: string;
}
/**
 * Check that the connection is alive.
 */
export interface Ping {}
/**
 * Follow a run: the events above `after`, or else a snapshot, then `synced`.
 */
export interface Subscribe {
  run_id: string;
  after?: number | null;
}
/**
 * Stop following a run. The run goes on.
 */
export interface Unsubscribe {
  run_id: string;
}
/**
 * Follow the status and approvals of every run that the caller may see.
 */
export interface Watch {
  thread_id?: string | null;
  graph?: string | null;
  since?: string | null;
}
/**
 * End a watch.
 */
export interface Unwatch {
  watch_id: string;
}
/**
 * Start a run. With a `run_id` of your own, sending it again is safe.
 *
 * It follows the thread's latest run or, on any branch, the run `after_run_id`.
 */
export interface Start {
  graph?: string | null;
  thread_id?: string | null;
  run_id?: string | null;
  parent_run_id?: string | null;
  after_run_id?: string | null;
  message?:
    | (
        | string
        | {
            [k: string]: unknown;
          }[]
      )
    | null;
  input?: unknown;
  context?: {
    [k: string]: unknown;
  } | null;
  metadata?: {
    [k: string]: unknown;
  } | null;
  /**
   * @maxItems 1000
   */
  modes?: (
    | "values"
    | "updates"
    | "messages"
    | "tasks"
    | "checkpoints"
    | "tools"
    | "debug"
    | "events"
    | "custom"
  )[];
  if_busy?: "reject" | "enqueue" | "interrupt" | "rollback";
  interrupt_before?: string[] | "*" | null;
  interrupt_after?: string[] | "*" | null;
}
/**
 * Stop a run. Harmless on one that has ended.
 */
export interface Cancel {
  run_id: string;
}
/**
 * Answer approvals of one run, by their ids. All are taken or none.
 *
 * The decisions repeat `answer_id`, so that a client can tell whether they are its own.
 */
export interface Resume {
  answers: {
    /**
     * This interface was referenced by `undefined`'s JSON-Schema definition
     * via the `patternProperty` "^[A-Za-z0-9_-]{1,64}$".
     */
    [k: string]: unknown;
  };
  update?: {
    [k: string]: unknown;
  } | null;
  answer_id?: string | null;
}
/**
 * Continue a failed run from its last checkpoint, as a new run.
 */
export interface Retry {
  from_run_id: string;
  run_id?: string | null;
}
/**
 * Run a turn again as a sibling, with the same message or an edited one.
 */
export interface Fork {
  from_run_id: string;
  message?:
    | (
        | string
        | {
            [k: string]: unknown;
          }[]
      )
    | null;
  run_id?: string | null;
}
/**
 * Branch from a checkpoint, with or without a change to its state.
 */
export interface Replay {
  thread_id: string;
  checkpoint_id: string;
  update?: {
    [k: string]: unknown;
  } | null;
  as_node?: string | null;
  run_id?: string | null;
}
/**
 * Change the graph's state, as if `as_node` had returned `values`.
 */
export interface UpdateState {
  thread_id: string;
  values: {
    [k: string]: unknown;
  } | null;
  checkpoint_id?: string | null;
  expected_checkpoint_id?: string | null;
  /**
   * @maxItems 1000
   */
  ns?: string[];
  as_node?: string | null;
}
/**
 * Rename a thread, or set some keys of its metadata. The title is the metadata's `title`.
 */
export interface UpdateThread {
  thread_id: string;
  title?: string | null;
  metadata?: {
    [k: string]: unknown;
  } | null;
}
/**
 * Delete a thread with its runs, events and checkpoints.
 */
export interface DeleteThread {
  thread_id: string;
}
/**
 * Read a run's snapshot.
 */
export interface GetRun {
  run_id: string;
}
/**
 * Read the nodes and edges of a run's graph, as it is served now.
 */
export interface GetDrawing {
  run_id: string;
}
/**
 * Read a transcript: the head's branch, or the newest one through the run `branch`.
 */
export interface GetThread {
  thread_id: string;
  branch?: string | null;
  limit?: number;
  cursor?: string | null;
}
/**
 * Read a thread's checkpoints. `before` is the last id of the previous page, in any order.
 */
export interface GetHistory {
  thread_id: string;
  limit?: number;
  before?: string | null;
  order?: "asc" | "desc";
  values?: boolean;
}
/**
 * Read the graph's state at the head, or at a checkpoint.
 */
export interface GetState {
  thread_id: string;
  checkpoint_id?: string | null;
  subgraphs?: boolean;
}
/**
 * Sum the caller's tokens, or for an observer everyone's. Days are in UTC, and both count.
 */
export interface GetUsage {
  limit?: number;
  cursor?: string | null;
  user?: string | null;
  graph?: string | null;
  model?: string | null;
  since?: string | null;
  until?: string | null;
  /**
   * @maxItems 1000
   */
  group_by?: ("user" | "day" | "graph" | "model")[];
}
/**
 * Sum the ended runs that `list_runs` would give, in all and by when they ended.
 *
 * Each of `intervals` is the time at which one begins. It lasts until the next, or has no end.
 */
export interface GetRunStats {
  graph?: string | null;
  find?: string | null;
  ended_since?: string | null;
  /**
   * @maxItems 1000
   */
  intervals?: string[];
}
/**
 * List the crons that the caller may see.
 */
export interface ListCrons {
  limit?: number;
  cursor?: string | null;
  graph?: string | null;
  owner?: string | null;
}
/**
 * Pause a cron, or let it go on from its next time.
 */
export interface UpdateCron {
  cron_id: string;
  enabled: boolean;
}
/**
 * Delete a cron. The runs that it has started go on.
 */
export interface DeleteCron {
  cron_id: string;
}
/**
 * List the runs that the caller may see, or only those that ended at or after `ended_since`.
 *
 * `find` is the whole of an owner, a run's id, a thread's id or a failure's `trace_id`. What it
 * finds by an id is listed however long ago it ended.
 */
export interface ListRuns {
  limit?: number;
  cursor?: string | null;
  thread_id?: string | null;
  graph?: string | null;
  status?:
    ("queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled") | null;
  owner?: string | null;
  find?: string | null;
  ended_since?: string | null;
}
/**
 * List the threads that the caller may see, or those that have all the words of `query`.
 */
export interface ListThreads {
  limit?: number;
  cursor?: string | null;
  graph?: string | null;
  query?: string | null;
}
/**
 * List open approvals and the record of decided ones.
 */
export interface ListApprovals {
  limit?: number;
  cursor?: string | null;
  thread_id?: string | null;
  run_id?: string | null;
  graph?: string | null;
  approval_ids?: string[] | null;
  status?: ("open" | "decided") | null;
  order?: "newest" | "oldest";
}
/**
 * List the served graphs.
 */
export interface ListGraphs {
  limit?: number;
  cursor?: string | null;
}
export interface Results {
  auth: Authenticated;
  ping: Empty;
  subscribe: Empty;
  unsubscribe: Empty;
  watch: Watching;
  unwatch: Empty;
  start: Started;
  cancel: Stopping;
  resume: Recorded;
  retry: Started;
  fork: Started;
  replay: Started;
  update_state: Updated;
  update_thread: ThreadDetails;
  delete_thread: Empty;
  get_run: Snapshot;
  get_drawing: Drawing;
  get_thread: Transcript;
  get_history: History;
  get_state: State;
  get_usage: UsagePage;
  get_run_stats: RunStats;
  list_crons: CronPage;
  update_cron: CronSummary;
  delete_cron: Empty;
  list_runs: RunPage;
  list_threads: ThreadPage;
  list_approvals: ApprovalPage;
  list_graphs: GraphPage;
}
/**
 * Who the connection now speaks for, and until when.
 */
export interface Authenticated {
  identity: string;
  scopes: string[];
  expires_at: string | null;
}
/**
 * Nothing more to say.
 */
export interface Empty {}
/**
 * The watch is open; `runs` follows.
 */
export interface Watching {
  watch_id: string;
}
/**
 * The run is stored and queued.
 */
export interface Started {
  run_id: string;
  thread_id: string;
}
/**
 * The run's status after the cancel.
 */
export interface Stopping {
  status: "queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled";
}
/**
 * The answers are stored. The graph has not acted on them yet.
 */
export interface Recorded {
  run_id: string;
}
/**
 * The checkpoint that holds the update.
 */
export interface Updated {
  checkpoint_id: string;
}
/**
 * A thread with its metadata.
 */
export interface ThreadDetails {
  thread_id: string;
  graph: string | null;
  owner: string;
  title: string;
  created_at: string;
  updated_at: string;
  metadata: {
    [k: string]: unknown;
  };
}
/**
 * A graph's nodes, with `__start__` and `__end__`, and the edges that it declares.
 */
export interface Drawing {
  nodes: DrawnNode[];
  edges: DrawnEdge[];
}
/**
 * A node, and the subgraph that it runs if LangGraph can find and draw one.
 */
export interface DrawnNode {
  name: string;
  subgraph?: Drawing;
}
/**
 * An edge, by the names of its nodes. A run may not take one that is `conditional`.
 */
export interface DrawnEdge {
  source: string;
  target: string;
  conditional: boolean;
}
/**
 * The newest runs of a branch, oldest first. `cursor` leads to earlier ones.
 */
export interface Transcript {
  thread_id: string;
  graph: string | null;
  title: string;
  metadata: {
    [k: string]: unknown;
  };
  runs: Turn[];
  cursor?: string;
}
/**
 * A run on a branch. `siblings` has every run with its parent, itself too, oldest first.
 *
 * A failed run has `retried_as` once it has a retry, on any branch. A run that executes from state
 * which a `replay` changed has `edits`. That is empty for a caller who may not read state.
 */
export interface Turn {
  run_id: string;
  thread_id: string;
  graph: string;
  parent_run_id?: string;
  metadata?: {
    [k: string]: unknown;
  };
  status: "queued" | "running" | "waiting" | "cancelling" | "completed" | "failed" | "cancelled";
  seq: number;
  messages: MessageItem[];
  tools: ToolItem[];
  ui: UiItem[];
  approvals: ApprovalItem[];
  nodes: NodeItem[];
  progress?: {
    [k: string]: unknown;
  };
  state?: {
    [k: string]: unknown;
  };
  answer?: string;
  output?: unknown;
  usage?: RunUsage;
  error?: Failure;
  cancelled?: Cancelled;
  created_at: string;
  updated_at: string;
  siblings: string[];
  retried_as?: string;
  edits?: {
    [k: string]: unknown;
  };
}
/**
 * A page of a thread's checkpoints, on all its branches. Pass `cursor` as `before` for more.
 */
export interface History {
  thread_id: string;
  total_checkpoints: number;
  checkpoints: Checkpoint[];
  cursor?: string;
}
/**
 * One step of a thread's history.
 */
export interface Checkpoint {
  checkpoint_id: string;
  parent_checkpoint_id: string | null;
  run_id: string | null;
  created_at: string;
  source: string;
  step: number;
  next: string[];
  message_count: number;
  last_message: LastMessage | null;
  values?: unknown;
}
/**
 * The last message at a checkpoint that the caller may see.
 */
export interface LastMessage {
  type: string;
  content: unknown;
}
/**
 * A graph's state at a checkpoint. `ns` addresses it in `update_state`.
 *
 * `integers` has the path to each string in `values` that stands for an integer beyond 2^53.
 */
export interface State {
  values: unknown;
  integers?: (string | number)[][];
  next: string[];
  tasks: StateTask[];
  checkpoint_id: string | null;
  ns: string[];
}
/**
 * A node that is due. `state` is its subgraph's, if it has one and that was asked for.
 */
export interface StateTask {
  task_id: string;
  node: string;
  interrupts: unknown[];
  state?: State;
}
/**
 * Sums, in the order of user, day, graph and model. `max_daily_tokens` is each user's limit.
 */
export interface UsagePage {
  items: UsageSum[];
  cursor?: string;
  max_daily_tokens?: number;
}
/**
 * The tokens of one group. Of the first four keys, it has those that `group_by` names.
 *
 * `model` is null for models that gave no name.
 */
export interface UsageSum {
  user?: string;
  day?: string;
  graph?: string;
  model?: string | null;
  input_tokens: number;
  output_tokens: number;
  total_tokens: number;
  cached_tokens: number;
  reasoning_tokens: number;
}
/**
 * The totals of all the runs, and of each interval. The times are absent if there are none.
 */
export interface RunStats {
  total: RunTotals;
  intervals: RunTotals[];
  first_ended_at?: string;
  last_ended_at?: string;
}
/**
 * Ended runs by status, and what they took. `first_token_ms` is of those that streamed.
 */
export interface RunTotals {
  completed: number;
  failed: number;
  cancelled: number;
  input_tokens: number;
  output_tokens: number;
  first_token_ms?: Percentiles;
}
/**
 * The least values that half, and 95 in a hundred, of the runs did not exceed.
 */
export interface Percentiles {
  p50: number;
  p95: number;
}
/**
 * Crons, oldest first.
 */
export interface CronPage {
  items: CronSummary[];
  cursor?: string;
}
/**
 * A cron. It has no `due_at` while it is disabled, or after its last time.
 */
export interface CronSummary {
  cron_id: string;
  owner: string;
  graph: string;
  thread_id: string | null;
  schedule: string;
  timezone: string;
  enabled: boolean;
  due_at?: string;
}
/**
 * Runs, newest first.
 */
export interface RunPage {
  items: RunSummary[];
  cursor?: string;
}
/**
 * Threads, most recently used first.
 */
export interface ThreadPage {
  items: ThreadSummary[];
  cursor?: string;
}
/**
 * A thread in a list. After a search, `run_id` is its newest run with the most of the words.
 */
export interface ThreadSummary {
  thread_id: string;
  graph: string | null;
  owner: string;
  title: string;
  created_at: string;
  updated_at: string;
  run_id?: string;
}
/**
 * Approvals, in the `order` of their asking.
 */
export interface ApprovalPage {
  items: ApprovalRecord[];
  cursor?: string;
}
/**
 * An approval and, once it is closed, its decision.
 */
export interface ApprovalRecord {
  approval_id: string;
  kind: "tools" | "form" | "value" | "breakpoint";
  value?: unknown;
  next: string[];
  schema?: {
    [k: string]: unknown;
  };
  choices?: ("accept" | "edit" | "response" | "ignore")[][];
  args_schemas?: ({
    [k: string]: unknown;
  } | null)[];
  integers?: (string | number)[][];
  action?: string;
  target?: string;
  reversible?: boolean;
  expires_at?: string;
  required_scope?: string;
  ns?: string[];
  run_id: string;
  thread_id: string;
  graph: string;
  owner: string;
  created_at: string;
  decision?: Decision;
}
/**
 * Graphs, in the order that the server was given them.
 */
export interface GraphPage {
  items: GraphSummary[];
  cursor?: string;
}
/**
 * A served graph. `chat` says that it takes `message`. The schemas hold its open keys.
 */
export interface GraphSummary {
  name: string;
  description: string;
  default: boolean;
  chat: boolean;
  input_schema: {
    [k: string]: unknown;
  };
  output_schema: {
    [k: string]: unknown;
  };
}
/**
 * A stored file. As it stands, it is a content block for a message.
 */
export interface Upload {
  type: "image" | "audio" | "file";
  upload_id: string;
  mime_type: string;
  size: number;
  filename?: string;
}
