// Assistants, crons and a delayed run with the official client. It prints what it was told.
import { Client } from "@langchain/langgraph-sdk";

const { assistants, crons, runs } = new Client({ apiUrl: process.argv[2], apiKey: null });
const counts = () => Promise.all([assistants.count(), crons.count()]);
const told = {};

const made = await assistants.create({ graphId: "spy", name: "Dry", context: { tone: "dry" } });
const id = made.assistant_id;
await assistants.update(id, { config: { configurable: { tone: "warm" } } });
told.versions = (await assistants.getVersions(id)).map((each) => each.version);
await assistants.setLatest(id, 1);
told.context = (await runs.wait("t", id, { input: {} })).seen.context;
told.subgraphs = await assistants.getSubgraphs(id, { recurse: true });
told.found = (await assistants.search({ name: "dry" })).map((each) => each.name);

const schedule = "0 3 1 7 *";
await crons.create(id, { schedule, timezone: "Asia/Tokyo", endTime: "2200-01-01T00:00:00Z" });
const { cron_id } = await crons.createForThread("t", id, { schedule, streamMode: "values" });
await crons.update(cron_id, { schedule: "0 9 * * *", enabled: false, endTime: null });
const found = await crons.search({ assistantId: id });
told.crons = found.map((each) => [each.schedule, each.enabled, each.timezone]);

const run = await runs.create("t", id, { input: {}, afterSeconds: 3600 });
await runs.cancel("t", run.run_id, true);
told.delayed = [run.status, (await runs.get("t", run.run_id)).status];

told.counts = [await counts()];
await crons.delete(cron_id);
await assistants.delete(id);
told.counts.push(await counts());
console.log(JSON.stringify(told));
