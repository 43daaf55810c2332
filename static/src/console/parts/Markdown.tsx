import "./markdown.css";

import { memo, type ReactNode, useDeferredValue } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { Boundary } from "./Boundary";
import { SafeLink } from "./SafeLink";

/** Parsing takes more than linear time on some texts, so longer ones are shown as they are. */
const MAX_LENGTH = 50_000;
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
      <Parsed text={useDeferredValue(text)} />
    </div>
  );
}

const Parsed = memo(function Parsed({ text }: { text: string }) {
  const plain = <p className="plain">{text}</p>;
  if (text.length > MAX_LENGTH) return plain;
  return (
    <Boundary fallback={plain}>
      <ReactMarkdown remarkPlugins={PLUGINS} components={COMPONENTS}>
        {text}
      </ReactMarkdown>
    </Boundary>
  );
});
