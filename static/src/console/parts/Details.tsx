import type { ReactNode } from "react";
import { toJson } from "runwire";
import { humanize, isRecord } from "../format";
import { Markdown } from "./Markdown";

export type Fact = readonly [label: string, value: ReactNode];

/** Labels beside their values. */
export function Facts({ facts }: { facts: Fact[] }) {
  if (facts.length === 0) return null;
  return (
    <dl className="facts">
      {facts.map(([label, value], index) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: labels may repeat, and the rows hold no state.
        <div key={index}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** `prose` reads strings as Markdown. Leave it off wherever the exact text is being approved. */
interface Props {
  value: unknown;
  prose?: boolean;
}

/** Any JSON value, for a person to read. */
export function Details({ value, prose }: Props) {
  if (!isRecord(value)) return <Value value={value} prose={prose} />;
  const facts = Object.entries(value).map(
    ([name, each]): Fact => [humanize(name), <Value key={name} value={each} prose={prose} />],
  );
  return <Facts facts={facts} />;
}

export function Value({ value, prose }: Props) {
  if (typeof value === "string" && prose) return <Markdown text={value} />;
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (value === null || value === undefined) return <span className="muted">None</span>;
  if (typeof value === "object") return <Json value={value} />;
  return <span className="plain">{String(value)}</span>;
}

export function Json({ value }: { value: unknown }) {
  return <pre className="json">{toJson(value ?? null, 2)}</pre>;
}
