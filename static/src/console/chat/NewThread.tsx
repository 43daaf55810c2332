import { useState } from "react";
import { newId, type Protocol } from "runwire";
import { useClient } from "runwire/react";
import { href } from "../route";
import { Page } from "../shell/Page";
import { Prompt } from "./Prompt";

export function NewThread({ graphs }: { graphs: Protocol.GraphSummary[] }) {
  const client = useClient();
  const [name, setName] = useState<string>();
  const graph =
    graphs.find((each) => each.name === name) ?? graphs.find((each) => each.default) ?? graphs[0];

  async function start(fields: Protocol.Start) {
    const thread = newId();
    await client.command("start", { ...fields, thread_id: thread });
    // The person may have gone elsewhere while the command waited for a connection.
    if (location.hash.length <= 1) location.assign(href({ view: "chat", thread }));
  }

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
                  onChange={() => setName(each.name)}
                />
                <strong>{each.name}</strong>
                <span className="muted">{each.description}</span>
              </label>
            ))}
          </fieldset>
          {graph && <Prompt graph={graph} onStart={start} />}
        </div>
      </div>
    </Page>
  );
}
