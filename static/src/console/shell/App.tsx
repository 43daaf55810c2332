import "./shell.css";

import { LoaderCircle } from "lucide-react";
import { useCallback } from "react";
import type { Protocol } from "runwire";
import { useClient, useConnection } from "runwire/react";
import { NewThread } from "../chat/NewThread";
import { useDelivery } from "../chat/unsent";
import { Dashboard } from "../dashboard/Dashboard";
import { Refused } from "../parts/Refused";
import { useRoute } from "../route";
import { RunPage } from "../run/RunPage";
import { readItems, useQuery } from "../use-query";
import { Sidebar } from "./Sidebar";
import { SignIn } from "./SignIn";
import { ThreadPage } from "./ThreadPage";

const NO_GRAPHS: Protocol.GraphSummary[] = [];

export function App() {
  const { status, identity } = useConnection();
  if (status === "unauthenticated") return <SignIn />;
  return status === "connecting" ? <Connecting /> : <Workspace key={identity} />;
}

function Connecting() {
  return (
    <main className="gate connecting">
      <h1 className="visually-hidden">Runwire</h1>
      <p className="activity" role="status">
        <LoaderCircle className="spin" /> Connecting…
      </p>
    </main>
  );
}

function Workspace() {
  const client = useClient();
  const route = useRoute();
  const { status } = useConnection();
  const { data, refusal } = useQuery(
    useCallback(
      () => readItems(Infinity, (cursor) => client.command("list_graphs", { cursor })),
      [client],
    ),
    // A server that has restarted may serve other graphs.
    status,
  );
  // An open chat sends its own, so that each message stays in view until its turn is there.
  useDelivery(
    ({ thread_id }) => route.view !== "chat" || thread_id !== route.thread,
    (start) => client.command("start", start),
  );
  // A project's auth handlers may hide the graphs from someone who still has threads or approvals.
  const hidden = refusal?.code === "forbidden";
  const graphs = hidden ? NO_GRAPHS : data?.items;
  return (
    <div className="workspace">
      <Sidebar route={route} />
      <main id="main" tabIndex={-1}>
        {(!hidden || route.view === "new") && <Refused refusal={refusal} />}
        {graphs && !hidden && route.view === "new" && <NewThread graphs={graphs} />}
        {graphs && route.view === "dashboard" && <Dashboard route={route} graphs={graphs} />}
        {route.view === "run" && <RunPage key={route.run} runId={route.run} />}
        {graphs && "thread" in route && (
          <ThreadPage key={route.thread} {...route} graphs={graphs} />
        )}
      </main>
    </div>
  );
}
