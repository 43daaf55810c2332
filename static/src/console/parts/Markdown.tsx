import "./markdown.css";

import { memo, type ReactNode, useEffect, useRef, useState } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { Boundary } from "./Boundary";
import { isAffordable } from "./markdown-cost";
import { SafeLink } from "./SafeLink";

const CHARACTERS_PER_MS = 50;
const PLUGINS = [remarkGfm];

/** A model's heading levels can't be trusted to nest, so they differ only in size. */
const heading = (size: string) => (props: { children?: ReactNode }) => (
  <h2 className={size}>{props.children}</h2>
);

const COMPONENTS: Components = {
  a: ({ href, children }) => <SafeLink href={href}>{children}</SafeLink>,
  // Fetching an image would tell its host what is in its URL, so the reader has to ask.
  img: ({ src, alt }) => <SafeLink href={src}>Image: {alt || "no description"}</SafeLink>,
  input: ({ checked }) => <input type="checkbox" aria-label="Done" checked={checked} disabled />,
  table: ({ children }) => (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a wide table must scroll by keyboard too.
    <table tabIndex={0}>{children}</table>
  ),
  h1: heading("large"),
  h2: heading("large"),
  h3: heading("small"),
  h4: heading("small"),
  h5: heading("small"),
  h6: heading("small"),
};

/** Builds React elements and never HTML, so tags in the text are shown as text. */
export function Markdown({ text }: { text: string }) {
  return (
    <div className="markdown">
      <Parsed text={usePaced(text)} />
    </div>
  );
}

/** Each change parses the whole text again, so the longer it gets, the less often it changes. */
function usePaced(text: string): string {
  const [shown, setShown] = useState(text);
  const latest = useRef(text);
  const behind = shown !== text;
  useEffect(() => {
    latest.current = text;
  }, [text]);
  useEffect(() => {
    if (!behind) return;
    const wait = Math.min(1000, shown.length / CHARACTERS_PER_MS);
    const timer = setTimeout(() => setShown(latest.current), wait);
    return () => clearTimeout(timer);
  }, [behind, shown]);
  return shown;
}

const Parsed = memo(function Parsed({ text }: { text: string }) {
  const plain = <p className="plain">{text}</p>;
  if (!isAffordable(text)) return plain;
  return (
    <Boundary fallback={plain}>
      <ReactMarkdown remarkPlugins={PLUGINS} components={COMPONENTS}>
        {text}
      </ReactMarkdown>
    </Boundary>
  );
});
