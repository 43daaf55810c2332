import "./results.css";

import type { ComponentType, ReactElement } from "react";
import type { Protocol } from "runwire";
import type * as z from "zod/mini";
import { Order, OrderCard } from "./OrderCard";
import { SourceList, Sources } from "./SourceList";

/** The only components that a `ui` event can name. Add yours here. */
const ALLOWED = new Map([
  ["order_card", checked(Order, OrderCard)],
  ["source_list", checked(Sources, SourceList)],
]);

export function Result({ ui }: { ui: Protocol.UiItem }) {
  return (
    ALLOWED.get(ui.name)?.(ui.props) ?? (
      <p className="placeholder">
        This console can’t show the result <code>{ui.name}</code>.
      </p>
    )
  );
}

/** The component gets only the props that its schema names, and only if they pass it. */
function checked<Props extends object>(
  schema: z.ZodMiniType<Props>,
  Component: ComponentType<Props>,
) {
  return (props: unknown): ReactElement | undefined => {
    const { data } = schema.safeParse(props);
    return data && <Component {...data} />;
  };
}
