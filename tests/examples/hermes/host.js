// What React Native gives the client. Hermes alone has no I/O, so device.py does that: it reads the
// calls that are printed here, and types its answers into Hermes's prompt.

const answers = new Map();
const tasks = [];
let count = 0;

export function call(name, data, answer) {
  answers.set(++count, answer);
  print(`\n@${JSON.stringify([count, name, data])}`);
  return count;
}

/** Runs `action`, and then the promises that it has settled. */
globalThis.turn = (action) => {
  action();
  while (tasks.length > 0) tasks.shift()();
};
globalThis.answer = (id, value) => turn(() => answers.get(id)?.(value));

globalThis.setImmediate = (task) => tasks.push(task);
globalThis.setTimeout = (action, milliseconds = 0) => call("wait", milliseconds, action);
globalThis.clearTimeout = (id) => answers.delete(id);
globalThis.console = { warn: (error) => call("fail", String(error)) };

globalThis.WebSocket = class {
  constructor(url) {
    this.listeners = {};
    this.id = call("connect", url, ([type, data]) => this.listeners[type]?.({ data }));
  }
  addEventListener(type, listener) {
    this.listeners[type] = listener;
  }
  send(text) {
    call("send", [this.id, text]);
  }
  close() {
    call("close", this.id);
  }
};

const ask = (name, data) => new Promise((resolve) => call(name, data, resolve));

export const AsyncStorage = {
  getItem: (key) => ask("get", key),
  setItem: (key, value) => ask("set", [key, value]),
  removeItem: (key) => ask("remove", key),
};

// The last Hermes that npm has as a program is 0.12. Later ones have these two built in.
Array.prototype.at = function (index) {
  return this[index < 0 ? this.length + index : index];
};
globalThis.TextEncoder = class {
  encode(text) {
    return { length: encodeURIComponent(text).replace(/%../g, ".").length };
  }
};
