import { BookOpen } from "lucide-react";
import * as z from "zod/mini";
import { SafeLink, safeUrl } from "../parts/SafeLink";

export const Sources = z.object({
  sources: z.array(
    z.object({ title: z.string(), url: z.string(), snippet: z.nullish(z.string()) }),
  ),
});

export function SourceList({ sources }: z.infer<typeof Sources>) {
  return (
    <article className="card sources" aria-label="Sources">
      <header>
        <BookOpen />
        <h2>Sources</h2>
      </header>
      <ol>
        {sources.map(({ title, url, snippet }, index) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: sources may repeat, and the rows hold no state.
          <li key={index}>
            <p>
              <SafeLink href={url}>{title}</SafeLink> <small>{safeUrl(url)?.hostname}</small>
            </p>
            {snippet && <p className="muted">{snippet}</p>}
          </li>
        ))}
      </ol>
    </article>
  );
}
