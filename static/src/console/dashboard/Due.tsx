import { Time } from "../parts/Time";

const EXACTLY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** When something that is scheduled is due, on the reader's clock. */
export function Due({ at }: { at: string }) {
  return (
    <>
      Due <Time at={at} />, {EXACTLY.format(Date.parse(at))}
    </>
  );
}
