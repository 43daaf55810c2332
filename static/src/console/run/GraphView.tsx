import { Shrink } from "lucide-react";
import { lazy, Suspense, useCallback, useState } from "react";
import { useClient, useConnection } from "runwire/react";
import { Boundary } from "../parts/Boundary";
import { IconButton } from "../parts/IconButton";
import { useQuery } from "../use-query";
import type { Leg } from "./timeline";

// The layout library is fetched only when a picture is wanted.
const PictureView = lazy(async () => ({ default: (await import("./PictureView")).PictureView }));

export function GraphView({ runId, legs }: { runId: string; legs: Leg[] }) {
  const client = useClient();
  const { data: drawing, refusal } = useQuery(
    useCallback(() => client.command("get_drawing", { run_id: runId }), [client, runId]),
    // A server that has restarted may serve another graph.
    useConnection().status,
  );
  const [whole, setWhole] = useState(false);
  const note = (words: string) => <p className="run-note">{words}</p>;
  return (
    <section className="card run-graph" aria-labelledby="run-graph">
      <header>
        <h2 id="run-graph">Graph</h2>
        {drawing && (
          <>
            <small>As it is served now</small>
            <IconButton
              icon={Shrink}
              label="Fit the whole graph"
              data-harmless
              aria-pressed={whole}
              onClick={() => setWhole(!whole)}
            />
          </>
        )}
      </header>
      {drawing ? (
        <Boundary fallback={note("The picture could not be drawn. A reload may help.")}>
          <Suspense fallback={note("Drawing…")}>
            <PictureView drawing={drawing} legs={legs} whole={whole} />
          </Suspense>
        </Boundary>
      ) : (
        note(refusal ? `There is no picture. ${refusal.message}` : "Drawing…")
      )}
    </section>
  );
}
