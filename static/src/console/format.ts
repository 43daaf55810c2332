/** `order_id` becomes "Order id". */
export function humanize(name: string): string {
  const words = name.replace(/[_-]+/g, " ").trim() || name;
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function shortId(id: string): string {
  return id.slice(-8);
}

/** Drops the commonest of Markdown's marks, which are only noise in one line of plain text. */
export function unmarked(text: string): string {
  return text.replace(/(?<=\s|^)\*\*(?=\w)|(?<=\w)\*\*(?!\*)|`|^#+ /gm, "");
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

export const dateAndTime = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});

export function money(amount: number, currency: string): string {
  return amount.toLocaleString(undefined, { style: "currency", currency });
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
