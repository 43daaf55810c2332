import { newId, type Protocol } from "runwire";
import { navigate, useRoute } from "../route";
import { Page } from "../shell/Page";
import { useDraft } from "./draft";
import { Prompt } from "./Prompt";
import { UnsentTurn } from "./UnsentTurn";
import { useUnsent } from "./unsent";

export function NewThread({ graphs }: { graphs: Protocol.GraphSummary[] }) {
  const route = useRoute();
  const name = route.view === "new" && route.graph;
  const graph =
    graphs.find((each) => each.name === name) ?? graphs.find((each) => each.default) ?? graphs[0];
  const draft = useDraft("draft");
  const unsent = useUnsent();
  const openers = unsent.all.filter(({ opens }) => opens);

  return (
    <Page title="New thread">
      <div className="scroller">
        <div className="column welcome">
          <fieldset className="graphs">
            <legend>Choose an agent</legend>
            {graphs.map((each) => (
              <label key={each.name} className="card">
                <input
                  type="radio"
                  name="graph"
                  checked={each === graph}
                  onChange={() => navigate({ view: "new", graph: each.name }, { replace: true })}
                />
                <strong>{each.name}</strong>
                <span className="muted">{each.description}</span>
              </label>
            ))}
          </fieldset>
          {openers.map((each) => (
            <UnsentTurn key={each.start.run_id} unsent={each} onEdit={draft.add} />
          ))}
          {graph && (
            <Prompt
              graph={graph}
              draft={draft}
              disabled={openers.some(({ refusal }) => !refusal)}
              onStart={(fields, sent) => {
                unsent.add({ ...fields, thread_id: newId() }, { opens: true });
                sent();
              }}
            />
          )}
        </div>
      </div>
    </Page>
  );
}
