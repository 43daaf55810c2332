import { Client, hydrateIn } from "./dist/page.js";

/** A store with private fields, as the client's have. */
class Counted {
  #value = "its value";

  get() {
    return this.#value;
  }

  subscribe() {
    globalThis.listeners++;
    return () => globalThis.listeners--;
  }
}

globalThis.listeners = 0;
const client = new Client({ url: new URLSearchParams(location.search).get("server") });
hydrateIn(document.querySelector("#app"), { client, store: new Counted() });
