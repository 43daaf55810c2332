// Routes live in the URL's fragment, so they work under any prefix and need nothing of the server.

import { useMemo, useSyncExternalStore } from "react";

export type Route =
  { view: "new" } | { view: "dashboard" } | { view: "chat" | "history"; thread: string };

export function href(route: Route): string {
  if (route.view === "new") return "#";
  if (route.view === "dashboard") return "#dashboard";
  const query = new URLSearchParams({ thread: route.thread });
  return `#${query}${route.view === "history" ? "&history" : ""}`;
}

export function useRoute(): Route {
  const hash = useSyncExternalStore(onHashChange, () => location.hash);
  return useMemo(() => {
    const query = new URLSearchParams(hash.slice(1));
    const thread = query.get("thread");
    if (thread) return { view: query.has("history") ? "history" : "chat", thread };
    return { view: query.has("dashboard") ? "dashboard" : "new" };
  }, [hash]);
}

function onHashChange(listener: () => void): () => void {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}
