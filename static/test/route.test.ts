import { expect, test } from "vitest";
import { href, type Route, routeOf } from "../src/console/route";

const ODD = "a&history=#/ +é";

test.each<Route>([
  { view: "new", graph: ODD },
  { view: "chat", thread: ODD, run: ODD },
  { view: "history", thread: "t", run: "r", checkpoint: ODD },
  { view: "run", run: ODD },
  { view: "dashboard", status: "failed", graph: "g", find: ODD },
])("the $view view's route is read back from its URL", (route) => {
  expect(routeOf(new URL(href(route), "http://localhost").hash)).toEqual(route);
});

test("released URLs lead where they did", () => {
  expect(["", "#dashboard", "#thread=t", "#thread=t&history"].map(routeOf)).toEqual([
    { view: "new" },
    { view: "dashboard" },
    { view: "chat", thread: "t" },
    { view: "history", thread: "t" },
  ]);
});
