const MAX_LENGTH = 50_000;
const MAX_MARKS = 2_000;
/** A line that opens more quotes and lists, one inside another, than anyone would write. */
const DEEP = /^(?:[ \t]*(?:>|[-+*][ \t]|\d{1,9}[.)][ \t])){24}/m;

/**
 * Whether a text can be parsed without freezing the page. The parser's time is quadratic in a
 * line's depth and in a paragraph's marks, so ten thousand of either would take it many seconds.
 */
export function isAffordable(markdown: string): boolean {
  if (markdown.length > MAX_LENGTH || DEEP.test(markdown)) return false;
  const marks = markdown.split(/\n[ \t\r]*\n/).map((block) => block.match(/[*_~[]/g)?.length ?? 0);
  return Math.hypot(...marks) <= MAX_MARKS;
}
