// An app that shows one thread, by reporting it at each change.

import { Client } from "../../../static/src/client/index.ts";
import { DeviceStorage } from "../../../static/src/storage/index.ts";
import { AsyncStorage, call } from "./host.js";

globalThis.launch = (url, token, idPrefix) => {
  let ids = 0;
  const storage = new DeviceStorage(AsyncStorage, { user: "ada" });
  globalThis.client = new Client({ url, token, storage, newId: () => `${idPrefix}-${++ids}` });
  globalThis.thread = client.thread("chat");
  thread.subscribe(({ turns, unsent, phase, restored }) =>
    call("show", {
      texts: turns.flatMap(({ snapshot }) => snapshot.messages.map(({ text }) => text)),
      unsent: unsent.filter(({ saved }) => saved).map(({ data }) => data.message),
      phase,
      restored,
    }),
  );
};
