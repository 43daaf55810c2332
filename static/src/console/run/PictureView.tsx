import { memo, useMemo } from "react";
import type { Protocol } from "runwire";
import { count } from "../format";
import { Disclosure } from "../parts/Disclosure";
import { type Box, type Layout, layoutOf, NODE_HEIGHT, shapeOf, shortened } from "./layout";
import { MARKS } from "./marks";
import { END, type Picture, type PictureEdge, type PictureNode, pictureOf, START } from "./picture";
import type { Leg } from "./timeline";
import { useFollowing } from "./use-following";

const EDGES: Record<PictureEdge["kind"], string> = {
  always: "always",
  conditional: "on a condition",
  observed: "ran next, by no declared edge",
};

/** A picture is shrunk to fit, but no further than this. Then it scrolls. */
const SMALLEST = 0.7;

interface Props {
  drawing: Protocol.Drawing;
  legs: Leg[];
  /** Shows all of it at once, however small that makes it. */
  whole: boolean;
}

export const PictureView = memo(function PictureView({ drawing, legs, whole }: Props) {
  const picture = pictureOf(drawing, [legs.flatMap(({ rows }) => rows)]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: most steps leave the shape as it is.
  const layout = useMemo(() => layoutOf(picture), [shapeOf(picture)]);
  const { width, height } = layout;
  const all = picturesIn(picture);
  const kinds = new Set(all.flatMap(({ edges }) => edges.map(({ kind }) => kind)));
  const statuses = new Set(all.flatMap(({ nodes }) => nodes.flatMap(({ status }) => status ?? [])));
  const omitted = all.reduce((sum, each) => sum + each.omitted, 0);
  const figure = useFollowing(!whole);

  return (
    <>
      <figure
        ref={figure}
        className={whole ? "picture whole" : "picture"}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it.
        tabIndex={0}
        aria-label="Picture of the graph"
      >
        <svg
          viewBox={`0 0 ${width} ${height}`}
          style={{ maxWidth: width, minWidth: whole ? 0 : width * SMALLEST }}
          aria-hidden="true"
        >
          <marker
            id="arrow"
            viewBox="0 0 6 6"
            refX="6"
            refY="3"
            markerWidth="6"
            markerHeight="6"
            orient="auto"
          >
            <path d="M0,0L6,3L0,6z" />
          </marker>
          <Drawn picture={picture} layout={layout} />
        </svg>
      </figure>
      <div className="picture-key">
        <ul aria-hidden="true">
          {[...statuses].sort().map((status) => {
            const { label, tone, icon: Icon } = MARKS[status];
            return (
              <li key={status} className={`tone-${tone}`}>
                <Icon /> {label}
              </li>
            );
          })}
          {[...kinds].sort().map((kind) => (
            <li key={kind}>
              <svg viewBox="0 0 16 16" aria-hidden="true">
                <path className={`edge ${kind}`} d="M0,8H16" />
              </svg>
              {EDGES[kind]}
            </li>
          ))}
        </ul>
        {omitted > 0 && (
          <p>To keep it readable, the picture leaves out {count(omitted, "edge")}.</p>
        )}
        <Disclosure summary="As a list">
          <Listed picture={picture} />
        </Disclosure>
      </div>
    </>
  );
});

function picturesIn(picture: Picture): Picture[] {
  return [picture, ...picture.nodes.flatMap(({ inner }) => (inner ? picturesIn(inner) : []))];
}

function Drawn({ picture, layout }: { picture: Picture; layout: Layout }) {
  const ran = picture.nodes.filter(({ status }) => status).map(({ name }) => name);
  const reached = new Set([START, END, ...ran]);
  return (
    <>
      {picture.edges.map(({ source, target, kind }, index) => (
        <path
          key={`${source}|${target}`}
          className={`edge ${kind} ${reached.has(source) && reached.has(target) ? "" : "faint"}`}
          d={layout.paths[index]}
          markerEnd="url(#arrow)"
        />
      ))}
      {picture.nodes.map((node, index) => (
        <DrawnNode key={node.name} node={node} box={layout.boxes[index] as Box} />
      ))}
    </>
  );
}

function DrawnNode({ node, box }: { node: PictureNode; box: Box }) {
  const { name, status, visits, inner } = node;
  const { x, y, width, height } = box;
  if (name === START || name === END) {
    const radius = width / 2;
    return (
      <circle
        className={name === END ? "end" : "start"}
        cx={x + radius}
        cy={y + radius}
        r={radius}
      />
    );
  }
  const mark = status && MARKS[status];
  const middle = NODE_HEIGHT / 2;
  return (
    <g transform={`translate(${x} ${y})`}>
      <g
        className={`node tone-${mark?.tone ?? "neutral"} ${inner ? "open" : ""}`}
        data-status={status}
      >
        <title>{described(node)}</title>
        <rect width={width} height={height} rx={8} />
        {mark && <mark.icon x={8} y={middle - 7} size={14} strokeWidth={2.5} />}
        <text x={mark ? 27 : width / 2} y={middle} textAnchor={mark ? "start" : "middle"}>
          {shortened(name)}
          {visits > 1 && <tspan className="visits"> ×{visits}</tspan>}
        </text>
      </g>
      {inner && box.inner && (
        <g transform={`translate(${(width - box.inner.width) / 2} ${NODE_HEIGHT - 4})`}>
          <Drawn picture={inner} layout={box.inner} />
        </g>
      )}
    </g>
  );
}

function described({ name, status, visits }: PictureNode): string {
  if (name === START) return "Start";
  return `${name}: ${status ? `${MARKS[status].label}, ${count(visits, "step")}` : "Not run"}`;
}

/** All that the picture says, in words. */
function Listed({ picture: { nodes, edges } }: { picture: Picture }) {
  const next = (name: string) =>
    edges
      .filter(({ source }) => source === name)
      .map(({ target, kind }) => `${target === END ? "the end" : target} (${EDGES[kind]})`)
      .join(", ");
  return (
    <ul>
      {nodes
        .filter(({ name }) => name !== END)
        .map((node) => (
          <li key={node.name}>
            {described(node)}. {next(node.name) && <small>To {next(node.name)}.</small>}
            {node.inner && <Listed picture={node.inner} />}
          </li>
        ))}
    </ul>
  );
}
