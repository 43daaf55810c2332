// JavaScript's numbers round an integer beyond 2^53, so a command holds one as a bigint.

/** Half a surrogate pair, which no text has that could be sent as it is. */
const MARK = "\udfffbigint ";

/** JSON with each bigint as a marked string. What `JSON.parse` makes of it is still exact. */
export function storableJson(value: unknown, indent?: number): string {
  return JSON.stringify(
    value,
    (_, each) => (typeof each === "bigint" ? MARK + each : each),
    indent,
  );
}

/** JSON as the server gets it, with each bigint as an integer. */
export function toJson(value: unknown, indent?: number): string {
  // Text cut in the middle of an emoji has half a surrogate pair, which strict JSON can't hold.
  return storableJson(value, indent).replace(
    /(\\["\\])|"\\udfffbigint (-?\d+)"|\\ud[89a-f]../g,
    (_, escaped, digits) => escaped ?? digits ?? "\ufffd",
  );
}
