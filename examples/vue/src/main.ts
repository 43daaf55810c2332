import { Client } from "runwire";
import { clientKey } from "runwire/vue";
import { createApp } from "vue";
import App from "./App.vue";
import "./style.css";

const client = new Client({
  url: "http://127.0.0.1:8080",
  // Ask your own sign-in here. `runwire serve --demo` needs no token.
  token: () => localStorage.getItem("token") ?? undefined,
});

createApp(App).provide(clientKey, client).mount("#app");
