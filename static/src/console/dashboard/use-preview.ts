import { useEffect, useRef, useState } from "react";
import { useClient } from "runwire/react";

const IN_VIEW_MS = 100;
const OUT_OF_VIEW_MS = 1000;

/**
 * `useRun`'s snapshot, for one of hundreds of rows. They are drawn together, and less often: seldom
 * while the element that is given `ref` is out of view.
 */
export function usePreview(runId: string) {
  const client = useClient();
  const ref = useRef<HTMLParagraphElement>(null);
  const [snapshot, setSnapshot] = useState(() => client.run(runId).get().snapshot);

  useEffect(() => {
    const run = client.run(runId);
    let interval = IN_VIEW_MS;
    let timer: ReturnType<typeof setTimeout> | undefined;
    function draw() {
      timer = undefined;
      setSnapshot(run.get().snapshot);
    }
    const observer = new IntersectionObserver((entries) => {
      interval = entries.at(-1)?.isIntersecting ? IN_VIEW_MS : OUT_OF_VIEW_MS;
    });
    if (ref.current) observer.observe(ref.current);
    const unsubscribe = run.subscribe(() => {
      timer ??= setTimeout(draw, interval - (Date.now() % interval));
    });
    return () => {
      unsubscribe();
      observer.disconnect();
      clearTimeout(timer);
    };
  }, [client, runId]);

  return { snapshot, ref };
}
