import { memo, useMemo, useState } from "react";
import { type Protocol, toJson } from "runwire";
import { useClient, useStore } from "runwire/react";
import { Json } from "../parts/Details";
import { Disclosure } from "../parts/Disclosure";

const PAGE = 200;
const EXCERPT_LENGTH = 500;

export function EventLog({ runId }: { runId: string }) {
  return (
    <Disclosure className="events" summary="Events">
      <Events runId={runId} />
    </Disclosure>
  );
}

function Events({ runId }: { runId: string }) {
  const client = useClient();
  const { events, expired } = useStore(useMemo(() => client.log(runId), [client, runId]));
  const [limit, setLimit] = useState(PAGE);
  if (expired)
    return <p className="placeholder">This run’s events have expired. Its transcript stays.</p>;
  return (
    <>
      <ol className="card" aria-label="Events">
        {events.slice(0, limit).map((event) => (
          <EventRow key={event.seq} envelope={event} />
        ))}
      </ol>
      {events.length > limit && (
        <button
          type="button"
          data-harmless
          className="quiet"
          onClick={() => setLimit(limit + PAGE)}
        >
          Show more of {events.length} events
        </button>
      )}
    </>
  );
}

const EventRow = memo(function EventRow({
  envelope: { seq, event, data },
}: {
  envelope: Protocol.LoggedEvent;
}) {
  const summary = (
    <>
      <span className="muted">{seq}</span>
      <strong>{event}</strong>
      <span className="muted">{excerptOf(event === "token" ? data.text : data)}</span>
    </>
  );
  return (
    <li>
      <Disclosure summary={summary}>
        <Json value={data} />
      </Disclosure>
    </li>
  );
});

/** An event's row opens to show the whole of it. */
function excerptOf(data: unknown): string {
  const json = toJson(data);
  return json.length > EXCERPT_LENGTH ? `${json.slice(0, EXCERPT_LENGTH)}…` : json;
}
