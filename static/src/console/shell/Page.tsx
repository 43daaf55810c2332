import { LoaderCircle, Menu } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { useConnection } from "runwire/react";
import { IconButton } from "../parts/IconButton";

interface Props {
  title: string;
  /** What goes in the bar, after the title. */
  bar?: ReactNode;
  children: ReactNode;
}

export function Page({ title, bar, children }: Props) {
  const { status } = useConnection();
  useEffect(() => {
    document.title = `${title} · Runwire`;
  }, [title]);

  return (
    <>
      <header className="bar">
        <IconButton
          icon={Menu}
          label="Menu"
          data-harmless
          className="menu"
          popoverTarget="sidebar"
        />
        <h1>{title}</h1>
        {bar}
      </header>
      {/* The client reconnects itself, so unlike a failed run this offers nothing to press. */}
      <div role="status">
        {status === "reconnecting" && (
          <p className="reconnecting">
            <LoaderCircle className="spin" />
            <span>
              <strong>Reconnecting…</strong> Runs go on without you, and nothing will be lost.
            </span>
          </p>
        )}
      </div>
      {children}
    </>
  );
}
