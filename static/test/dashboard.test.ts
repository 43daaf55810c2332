import { afterEach, expect, test, vi } from "vitest";
import type { Protocol } from "../src/client";
import { intervalsOf } from "../src/console/dashboard/intervals";
import { countsOf } from "../src/console/dashboard/stats";
import { fakeClient, pass } from "./fake-socket";

const HOUR = 3_600_000;
const at = (second: number) => new Date(1000 * second).toISOString();

afterEach(() => void vi.unstubAllEnvs());

function intervals(zone: string, now: string, hours: number): number[] {
  vi.stubEnv("TZ", zone);
  return intervalsOf(Date.parse(now) - hours * HOUR, Date.parse(now));
}

test("hours begin on the reader's clock, also where that is off by a part of an hour", () => {
  const found = intervals("Asia/Kathmandu", "2026-05-02T10:00Z", 24);
  expect(found).toHaveLength(25);
  expect([found[0], found[1], found[24]]).toEqual(
    ["2026-05-01T10:00Z", "2026-05-01T10:15Z", "2026-05-02T09:15Z"].map(Date.parse),
  );
});

test.each([
  ["2026-03-20T12:00Z", 23],
  ["2026-11-10T12:00Z", 25],
])("before %s, the day on which New York's clocks change has %i hours", (now, hours) => {
  const days = intervals("America/New_York", now, 30 * 24).slice(1);
  expect(new Set(days.map((time) => new Date(time).getHours()))).toEqual(new Set([0]));
  const lengths = days.slice(1).map((time, index) => (time - (days[index] ?? 0)) / HOUR);
  expect(lengths.filter((length) => length !== 24)).toEqual([hours]);
});

test.each([1, 24, 168, 720, 2400, 9000, 200_000])("%i hours make a few, in order", (hours) => {
  const found = intervals("America/Santiago", "2026-09-06T12:00Z", hours);
  expect(found).toEqual([...new Set(found)].sort((a, b) => a - b));
  expect(found.length).toBeGreaterThan(10);
  expect(found.length).toBeLessThan(40);
});

test("a run counts once, whether the server has summed it yet or not", () => {
  const total = { completed: 10, failed: 1, cancelled: 0, input_tokens: 0, output_tokens: 0 };
  const stats = { total, intervals: [], beginnings: [], since: at(0), last_ended_at: at(5) };
  const watched = [
    { status: "completed", updated_at: at(5) },
    { status: "failed", updated_at: at(6) },
    { status: "cancelling", updated_at: at(1) },
    { status: "queued", updated_at: at(1), due_at: at(99) },
  ] as Protocol.RunSummary[];

  expect(countsOf(stats, watched, 2)).toEqual({
    all: 13,
    active: 1,
    waiting: 0,
    completed: 10,
    failed: 2,
    cancelled: 0,
    scheduled: 3,
  });
});

test("a watch with no since keeps the unfinished runs, and the last thousand to end", async () => {
  const { client, socket } = fakeClient();
  socket().greet();
  const watch = client.watch();
  watch.subscribe(() => {});
  await pass();
  socket().reply("watch", "ack", { watch_id: "w" });
  const run = (second: number, status: string) => ({
    event: "run",
    data: { watch_id: "w", run_id: `r${second}`, seq: 1, status, updated_at: at(second) },
  });
  socket().say({ event: "runs", data: { watch_id: "w", runs: [] } }, run(0, "waiting"));
  socket().say(...Array.from({ length: 1001 }, (_, index) => run(index + 1, "completed")));

  const ids = watch.get().runs?.map(({ run_id }) => run_id);
  expect([ids?.length, ids?.includes("r0"), ids?.includes("r1")]).toEqual([1001, true, false]);
});
