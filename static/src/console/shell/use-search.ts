import { useEffect, useState } from "react";

const TYPING_PAUSE_MS = 200;

/**
 * The sidebar's search: the `text` that is typed, and the `query` that it is once typing pauses.
 * It outlasts navigation, so it is no part of a route, and is added to each one's URL as `search`.
 */
export function useSearch() {
  const [text, setText] = useState(() => inUrl() ?? "");
  const [query, setQuery] = useState(text.trim());

  useEffect(() => {
    const timer = setTimeout(setQuery, TYPING_PAUSE_MS, text.trim());
    return () => clearTimeout(timer);
  }, [text]);

  useEffect(() => {
    function follow() {
      const given = inUrl();
      if (given === null) putInUrl(query);
      else if (given !== query) setText(given);
    }
    putInUrl(query);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, [query]);

  return { text, setText, query };
}

function inUrl(): string | null {
  return new URLSearchParams(location.hash.slice(1)).get("search");
}

function putInUrl(search: string): void {
  if (search === (inUrl() ?? "")) return;
  const pairs = location.hash.slice(1).split("&");
  const others = pairs.filter((pair) => pair && !pair.startsWith("search="));
  if (search) others.push(`${new URLSearchParams({ search })}`);
  history.replaceState(null, "", `#${others.join("&")}`);
}
