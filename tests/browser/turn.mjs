// Usage: node turn.mjs URL. Takes one turn, with a fresh token at each request for one.

import { Client } from "runwire";
import Socket from "ws";

let [sockets, tokens] = [0, 0];

class WebSocket extends Socket {
  number = ++sockets;
}

const client = new Client({ url: process.argv[2], WebSocket, token: () => `token-${++tokens}` });
const { run_id } = await client.command("start", { message: "Hi" });

const phases = new Set();
const snapshot = await new Promise((resolve) => {
  client.run(run_id).subscribe(({ phase, snapshot }) => {
    phases.add(phase);
    if (phase === "completed") resolve(snapshot);
  });
});

const { upload_id } = await client.upload(new File(["A note"], "note.txt"));
const downloaded = await (await client.download(upload_id)).text();

const hasDom = "document" in globalThis;
console.log(JSON.stringify({ phases: [...phases], snapshot, sockets, hasDom, downloaded }));
client.close();
