import { type ReactNode, useState } from "react";

interface Props {
  summary: ReactNode;
  className?: string;
  children: ReactNode;
}

/** A `<details>` whose content exists only while it is open, and so asks the server only then. */
export function Disclosure({ summary, className, children }: Props) {
  const [open, setOpen] = useState(false);
  return (
    <details className={className} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {open && children}
    </details>
  );
}
