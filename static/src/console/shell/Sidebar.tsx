import { LayoutDashboard, LogOut, SquarePen } from "lucide-react";
import { type MouseEvent, useRef } from "react";
import { useConnection, useWatch } from "runwire/react";
import { count } from "../format";
import logo from "../logo.svg";
import { IconButton } from "../parts/IconButton";
import { href, type Route } from "../route";
import { ThreadList } from "./ThreadList";
import { savedToken, signOut } from "./token";

/** On a narrow screen it is a popover, which the browser opens, dismisses and gives the focus. */
export function Sidebar({ route }: { route: Route }) {
  const sidebar = useRef<HTMLElement>(null);
  const watch = useWatch();
  const open = watch.runs?.reduce((sum, run) => sum + run.approvals.length, 0) ?? 0;

  function closeAfterLink({ target }: MouseEvent) {
    if ((target as Element).closest("a")) sidebar.current?.togglePopover(false);
  }

  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: Enter on a link is a click too.
    <nav
      ref={sidebar}
      id="sidebar"
      className="sidebar"
      popover="auto"
      aria-label="Console"
      onClick={closeAfterLink}
    >
      <button
        type="button"
        className="skip"
        data-harmless
        onClick={() => document.getElementById("main")?.focus()}
      >
        Skip to content
      </button>
      <p className="brand">
        <img src={logo} alt="" /> Runwire
      </p>
      <a href={href({ view: "new" })} aria-current={route.view === "new" && "page"}>
        <SquarePen /> New thread
      </a>
      <a href={href({ view: "dashboard" })} aria-current={route.view === "dashboard" && "page"}>
        <LayoutDashboard /> Dashboard
        {open > 0 && (
          <span
            className="counter tone-waiting"
            role="img"
            aria-label={count(open, "open approval")}
          >
            {open}
          </span>
        )}
      </a>
      <ThreadList current={"thread" in route ? route.thread : undefined} watch={watch} />
      <Account />
      {/* A press on the popover's own backdrop would go through to the page. */}
      <button
        type="button"
        className="beside-menu"
        aria-label="Close menu"
        popoverTarget="sidebar"
        popoverTargetAction="hide"
        data-harmless
      />
    </nav>
  );
}

function Account() {
  const { status, transport, identity } = useConnection();
  const open = status === "open";
  return (
    <div className="account">
      <span className={`dot tone-${open ? "good" : "waiting"}`} />
      <p>
        <strong>{identity}</strong>
        <small>
          {open ? `Connected by ${transport === "sse" ? "SSE" : "WebSocket"}` : "Not connected"}
        </small>
      </p>
      {savedToken() && <IconButton icon={LogOut} label="Sign out" onClick={signOut} />}
    </div>
  );
}
