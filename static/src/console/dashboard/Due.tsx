import { dateAndTime } from "../format";
import { Time } from "../parts/Time";

/** When something that is scheduled is due, on the reader's clock. */
export function Due({ at }: { at: string }) {
  return (
    <>
      Due <Time at={at} />, {dateAndTime.format(Date.parse(at))}
    </>
  );
}
