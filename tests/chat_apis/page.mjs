// A chat page with no screen. It takes a call on each line of its input, and answers on its output.
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";

const [client, url, threadId, token] = process.argv.slice(2);
const changes = new EventEmitter();
const faults = [];
const errors = [];
let busy = 0;
console.warn = (...words) => faults.push(words.join(" "));
console.error = () => {};

const surroundings = {
  client,
  url,
  threadId,
  headers: { Authorization: `Bearer ${token}` },
  faults,
  errors,
  changed: () => changes.emit("change"),
  track(work) {
    busy += 1;
    work
      .catch((error) => error instanceof TypeError || errors.push(error.message))
      .finally(() => {
        busy -= 1;
        changes.emit("change");
      });
  },
};
const { open } = await import(client === "ag-ui" ? "./ag_ui.mjs" : "./ai_sdk.mjs");
let page = await open(surroundings);

async function until(condition) {
  while (!condition()) await once(changes, "change");
}

const calls = {
  sees: (text) => until(() => JSON.stringify(page.view().shown).includes(text)),
  async settled() {
    const isIdle = () => busy === 0 && !page.isBusy();
    do {
      await until(isIdle);
      await new Promise(setImmediate); // In which the client may send something by itself.
    } while (!isIdle());
  },
  async reload() {
    page.close();
    await calls.settled();
    errors.length = 0;
    page = await open(surroundings);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...given] = JSON.parse(line);
  if (calls[name]) await calls[name](...given);
  else surroundings.track(Promise.resolve(page[name](...given)));
  console.log(JSON.stringify({ ...page.view(), errors, faults }));
}
process.exit();
