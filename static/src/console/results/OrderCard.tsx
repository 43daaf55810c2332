import { Package } from "lucide-react";
import * as z from "zod/mini";
import { humanize, money } from "../format";
import { Badge } from "../parts/Badge";

export const Order = z.object({
  order_id: z.string(),
  status: z.string(),
  items: z.array(z.object({ name: z.string(), quantity: z.number() })),
  total: z.number(),
  currency: z.string().check(z.regex(/^[A-Za-z]{3}$/)),
  eta: z.nullish(z.string()),
});

export function OrderCard({
  order_id,
  status,
  items,
  total,
  currency,
  eta,
}: z.infer<typeof Order>) {
  return (
    <article className="card order" aria-label={`Order ${order_id}`}>
      <header>
        <Package />
        <h2>Order {order_id}</h2>
        <Badge tone={status === "delivered" ? "good" : "neutral"}>{humanize(status)}</Badge>
      </header>
      <ul>
        {items.map(({ name, quantity }, index) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: names may repeat, and the rows hold no state.
          <li key={index}>
            {name} <span className="muted">× {quantity}</span>
          </li>
        ))}
      </ul>
      <footer>
        <span className="muted">{eta && `Arrives ${eta}`}</span>
        <strong>{money(total, currency)}</strong>
      </footer>
    </article>
  );
}
