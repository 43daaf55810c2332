import {
  CopilotChat,
  useAgent,
  useCopilotKit,
  useDefaultRenderTool,
  useFrontendTool,
  useInterrupt,
} from "@copilotkit/react-core/v2";
import { useEffect, useState } from "react";
import { z } from "zod";
import { Approval } from "./Approval";
import { ToolCard } from "./ToolCard";

const REFUSED_ANSWER = ["invalid_answer", "already_decided", "approval_expired"];

export function Chat({ threadId }: { threadId: string }) {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent();
  const [title, setTitle] = useState("Support");
  const [problem, setProblem] = useState("");

  useEffect(() => {
    const subscription = agent.subscribe({
      onRunFinishedEvent: ({ outcome }) => {
        if (outcome !== "interrupt") setProblem("");
      },
    });
    return subscription.unsubscribe;
  }, [agent]);

  // CopilotKit's own card calls a tool that waits for approval "Stopped", and a rejected one "Done".
  useDefaultRenderTool({ render: ({ name, result }) => <ToolCard name={name} result={result} /> });
  useInterrupt({
    render: ({ interrupts, resolve }) => (
      <>
        {interrupts.map((each) => (
          <Approval key={each.id} interrupt={each} onAnswer={(given) => resolve(given, each.id)} />
        ))}
      </>
    ),
  });

  // The model is offered this if the graph has the middleware `PageTools`. The demo's has not.
  useFrontendTool({
    name: "set_title",
    description: "Change the heading of the page.",
    parameters: z.object({ title: z.string() }),
    reconnectBehavior: "resume-pending",
    handler: async ({ title }) => {
      setTitle(title);
      return "The heading has changed.";
    },
  });

  // The protocol takes no message while an approval is open, so the input gives way to it.
  const isAsking = agent.pendingInterrupts.length > 0 && !agent.isRunning;

  return (
    <>
      <header>
        <h1>{title}</h1>
        <a href="?">New chat</a>
      </header>
      {problem && <p role="alert">{problem}</p>}
      <main>
        <CopilotChat
          threadId={threadId}
          attachments={{ enabled: true }}
          input={{ textArea: { disabled: isAsking } }}
          labels={{ chatInputPlaceholder: isAsking ? "Decide above" : "Try “Refund order A1001”" }}
          onError={(event) => {
            if (!("context" in event)) return;
            setProblem(event.error.message);
            // CopilotKit has closed the approval by now. This shows it again, or its outcome.
            if (REFUSED_ANSWER.includes(event.context.runtimeErrorCode)) {
              void copilotkit.connectAgent({ agent });
            }
          }}
        />
      </main>
    </>
  );
}
