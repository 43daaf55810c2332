// Routes live in the URL's fragment, so they work under any prefix and need nothing of the server.

import { useMemo, useSyncExternalStore } from "react";

export type Route =
  | { view: "new"; graph?: string }
  | { view: "dashboard"; status?: string; graph?: string; period?: string; find?: string }
  | { view: "run"; run: string }
  /** With `run`, the branch through that run, with that run in view. */
  | { view: "chat"; thread: string; run?: string }
  | { view: "history"; thread: string; run?: string; checkpoint?: string };

export type RouteTo<View extends Route["view"]> = Extract<Route, { view: View }>;

/** Fields that are empty or undefined are left out. */
export function href({ view, ...fields }: Route): string {
  const pairs = Object.entries(fields).flatMap(([name, value]) =>
    value ? `${new URLSearchParams({ [name]: value })}` : [],
  );
  if (view === "dashboard") pairs.unshift(view);
  if (view === "history") pairs.push(view);
  return `#${pairs.join("&")}`;
}

export function routeOf(hash: string): Route {
  const query = new URLSearchParams(hash.slice(1));
  const field = (name: string) => query.get(name) || undefined;
  const [thread, run, graph] = [field("thread"), field("run"), field("graph")];
  if (thread && query.has("history"))
    return { view: "history", thread, run, checkpoint: field("checkpoint") };
  if (thread) return { view: "chat", thread, run };
  if (run) return { view: "run", run };
  if (!query.has("dashboard")) return { view: "new", graph };
  const [status, period, find] = [field("status"), field("period"), field("find")];
  return { view: "dashboard", status, graph, period, find };
}

export function useRoute(): Route {
  const hash = useSyncExternalStore(onHashChange, () => location.hash);
  return useMemo(() => routeOf(hash), [hash]);
}

/** With `replace`, Back skips the route that is left. The new one is drawn in the same event. */
export function navigate(route: Route, { replace = false } = {}): void {
  const oldURL = location.href;
  const unchanged = href(route) === href(routeOf(location.hash));
  history[replace || unchanged ? "replaceState" : "pushState"](null, "", href(route));
  dispatchEvent(new HashChangeEvent("hashchange", { oldURL, newURL: location.href }));
}

function onHashChange(listener: () => void): () => void {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}
