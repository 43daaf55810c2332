// The real AG-UI client, with the lines of docs/ag-ui.md. Each event is held to the schema.
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { EventSchema } from "@ag-ui/core/schemas";
import { defer, filter, retry, throwError, timer } from "rxjs";

class RunwireAgent extends HttpAgent {
  run(input) {
    return rejoining(() => super.run(input));
  }
  connect(input) {
    const url = `${this.url}/connect`;
    return rejoining(() => new HttpAgent({ url, headers: this.headers }).run(input));
  }
  abortRun() {
    return fetch(`${this.url}/${this.threadId}/stop`, { method: "POST", headers: this.headers });
  }
}

function rejoining(request) {
  const delay = (error) => (error instanceof TypeError ? timer(100) : throwError(() => error));
  return defer(request).pipe(
    retry({ delay }),
    filter((event, index) => event.type !== "RUN_STARTED" || index === 0),
  );
}

export function open({ url, threadId, headers, faults, errors, changed, track }) {
  const agent = new RunwireAgent({ url, threadId, headers });
  let offered = {};
  agent.subscribe({
    onEvent({ event }) {
      const checked = EventSchema.safeParse(event);
      if (!checked.success) faults.push(checked.error.message);
    },
    onRunErrorEvent: ({ event }) => void errors.push(event.message),
    onMessagesChanged: () => void changed(),
  });
  track(agent.connectAgent());

  const run = (more) => agent.runAgent({ ...offered, ...more });
  const said = () => agent.messages.filter((message) => message.role === "user");
  const goBackTo = (number) =>
    agent.setMessages(agent.messages.slice(0, agent.messages.indexOf(said().at(number))));
  const resolve = (payloads) =>
    run({
      resume: agent.pendingInterrupts.map(({ id }, number) => ({
        interruptId: id,
        status: "resolved",
        payload: payloads[number],
      })),
    });

  return {
    say(text, file) {
      const source = { type: "data", value: file, mimeType: "image/png" };
      const content = file ? [{ type: "text", text }, { type: "image", source }] : text;
      agent.addMessage({ id: randomUUID(), role: "user", content });
      return run();
    },
    edit(number, text) {
      const { id } = said().at(number);
      goBackTo(number);
      agent.addMessage({ id, role: "user", content: text });
      return run();
    },
    editUnderNewId(number, text) {
      goBackTo(number);
      offered = { forwardedProps: { replaceLeftOut: true } };
      return this.say(text);
    },
    regenerate() {
      const last = said().at(-1);
      goBackTo(-1);
      agent.addMessage(last);
      return run();
    },
    decide: (...verdicts) => resolve(verdicts.map((approved) => ({ approved }))),
    answer: (...payloads) => resolve(payloads),
    async stop() {
      await agent.abortRun();
      if (!agent.isRunning) await agent.connectAgent();
    },
    offer(parameters, state) {
      offered = parameters;
      if (state) agent.setState(state);
    },
    giveResult(content) {
      const [{ id }] = agent.messages.findLast((message) => message.toolCalls).toolCalls;
      agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: id, content });
      return run();
    },
    close: () => agent.detachActiveRun(),
    isBusy: () => agent.isRunning,
    view: () => ({
      shown: agent.messages.flatMap((message) => shown(message, agent.messages)),
      asked: agent.pendingInterrupts.map((each) => argumentsOf(each, agent.messages)),
      ids: said().map((message) => message.id),
      state: agent.state,
    }),
  };
}

function argumentsOf({ toolCallId, metadata }, messages) {
  const call = messages.flatMap((each) => each.toolCalls ?? []).find(({ id }) => id === toolCallId);
  return call ? JSON.parse(call.function.arguments) : (metadata.value ?? null);
}

function shown({ role, content, toolCalls, activityType }, messages) {
  if (role === "tool") return [];
  if (role === "activity") return [["ui", activityType, content]];
  if (Array.isArray(content)) {
    const files = content.filter((part) => part.source).map((part) => ["file", part.source.value]);
    return [...files, [role, content[0].text]];
  }
  if (!toolCalls) return [[role, content]];
  return toolCalls.map((call) => {
    const result = messages.find((each) => each.toolCallId === call.id)?.content;
    const status = result?.startsWith("{") ? JSON.parse(result).status : result;
    return ["tool", call.function.name, status ?? "open"];
  });
}
