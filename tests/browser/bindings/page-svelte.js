import { hydrate } from "svelte";
import { render } from "svelte/server";
import Page from "./Page.svelte";

export { Client } from "runwire";

export const renderOnServer = (props) => render(Page, { props }).body;
export const hydrateIn = (target, props) => hydrate(Page, { target, props });
