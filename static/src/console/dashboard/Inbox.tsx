import "./inbox.css";

import { memo, type ReactNode, useEffect, useLayoutEffect, useRef } from "react";
import type { Protocol } from "runwire";
import { ApprovalCard } from "../approvals/ApprovalCard";
import { count } from "../format";
import { Refused } from "../parts/Refused";
import { Time } from "../parts/Time";
import { usePermissions } from "../permissions";
import { href } from "../route";
import { useInbox } from "./use-inbox";

/** Open approvals, longest waiting first. Only its own two buttons ever move a card. */
export function Inbox({ graph }: { graph: string | undefined }) {
  const { cards, open, inAll, unseen, refusal, showMore, clearDecided } = useInbox(graph);
  const list = useRef<HTMLDivElement>(null);
  /** The place of the card that is to get the focus, once it is there. */
  const awaited = useRef<number>(undefined);

  useEffect(() => {
    if (awaited.current === undefined || !cards) return;
    list.current?.querySelectorAll<HTMLElement>(".approval")[awaited.current]?.focus();
    awaited.current = undefined;
  }, [cards]);

  const andFocus = (place: number, change: () => void) => () => {
    awaited.current = place;
    list.current?.focus({ preventScroll: true });
    change();
  };

  return (
    <section className="inbox" aria-label="Inbox">
      <div className="section-bar">
        <h2>Inbox</h2>
        <p className="muted" role="status">
          {cards && `${open < inAll ? `${open} of ` : ""}${count(inAll, "open approval")}`}
        </p>
        <button
          type="button"
          data-harmless
          className="quiet"
          disabled={!cards?.some(({ decision }) => decision)}
          onClick={andFocus(0, clearDecided)}
        >
          Clear decided
        </button>
      </div>
      <Refused refusal={refusal} />
      <div ref={list} className="inbox-cards" tabIndex={-1}>
        {cards?.length === 0 && <p className="placeholder">Nothing is waiting for a decision.</p>}
        {cards?.map((approval) => (
          <Entry key={approval.approval_id} approval={approval} />
        ))}
        {cards && unseen > 0 && (
          <button type="button" data-harmless onClick={andFocus(cards.length, showMore)}>
            Show more approvals ({unseen})
          </button>
        )}
      </div>
    </section>
  );
}

const Entry = memo(function Entry({ approval }: { approval: Protocol.ApprovalRecord }) {
  const { graph, owner, thread_id, run_id, created_at, decision } = approval;
  const { readRun } = usePermissions(owner);
  const origin = (
    <span>
      {graph} · {owner} · asked <Time at={created_at} />
      {readRun && (
        <>
          {" · "}
          <a href={href({ view: "chat", thread: thread_id, run: run_id })}>Open thread</a>
        </>
      )}
    </span>
  );
  return (
    <Place held={Boolean(decision)}>
      <ApprovalCard approval={approval} owner={owner} origin={origin} />
    </Place>
  );
});

/** Once `held`, keeps the height that it last had, and scrolls what no longer fits. */
function Place({ held, children }: { held: boolean; children: ReactNode }) {
  const place = useRef<HTMLDivElement>(null);
  const height = useRef<number>(undefined);

  useLayoutEffect(() => {
    const element = place.current;
    if (!element) return;
    if (held) {
      if (height.current) element.style.height = `${height.current}px`;
      element.scrollTop = element.scrollHeight; // The end says who decided.
      return;
    }
    const measure = () => {
      height.current = element.getBoundingClientRect().height;
    };
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    return () => observer.disconnect();
  }, [held]);

  return (
    <div ref={place} className="inbox-entry" tabIndex={held ? 0 : undefined}>
      {children}
    </div>
  );
}
