"""A live set of runs."""

import asyncio
from datetime import UTC, datetime

import pytest

from tests.client.graphs import asking, echoing


@pytest.fixture
async def server(serve):
    return await serve({"chat": echoing(), "ask": asking()})


async def settled(client, graph):
    run = await client.start("Hello", graph=graph)
    await run.wait()
    return run


async def sees(watch, run, **expected):
    async for summary in watch:
        if summary["run_id"] == run.run_id and expected.items() <= summary.items():
            return summary
    raise AssertionError("the watch ended")


async def test_a_watch_has_the_unfinished_runs_and_follows_them(server, client_of):
    client = await client_of(server)
    await settled(client, "chat")
    run = await settled(client, "ask")

    watch = await client.watch()

    assert list(watch.runs) == [run.run_id]
    [approval] = (await sees(watch, run, status="waiting"))["approvals"]
    await client.resume({approval["approval_id"]: "red"})
    assert await sees(watch, run, status="completed") == watch.runs[run.run_id]


async def test_a_watch_takes_filters(server, client_of):
    client, began = await client_of(server), datetime.now(UTC)
    ended, waiting = await settled(client, "chat"), await settled(client, "ask")

    by_graph = await client.watch(graph="chat", since=began)
    by_thread = await client.watch(thread_id=waiting.thread_id)

    assert (list(by_graph.runs), list(by_thread.runs)) == ([ended.run_id], [waiting.run_id])


async def test_a_watch_learns_what_happened_while_it_was_away(server, proxy, client_of, link):
    other, relay = await client_of(server), await proxy(server)
    untouched, cancelled, deleted = [await settled(other, "ask") for _ in range(3)]
    watch = await (await client_of(relay, on_connection=link)).watch()
    for _ in range(3):
        await anext(aiter(watch))
    relay.refusing = True
    relay.cut()
    await link.lost()

    for run in (cancelled, deleted):
        await run.cancel()
        await run.wait()
    await other.delete_thread(deleted.thread_id)
    brief = await settled(other, "chat")
    relay.refusing = False

    changes = {s["run_id"]: s for s in [await anext(aiter(watch)) for _ in range(3)]}
    assert changes.keys() == {cancelled.run_id, deleted.run_id, brief.run_id}
    assert changes[deleted.run_id]["deleted"]
    assert {run_id: summary["status"] for run_id, summary in watch.runs.items()} == {
        untouched.run_id: "waiting",
        cancelled.run_id: "cancelled",
        brief.run_id: "completed",
    }


async def test_a_watch_forgets_the_runs_that_ended_longest_ago(server, client_of, monkeypatch):
    monkeypatch.setattr("runwire.client.watch.ENDED_KEPT", 2)
    client = await client_of(server)
    watch = await client.watch()

    runs = [await settled(client, graph) for graph in ("ask", "chat", "chat", "chat")]
    await sees(watch, runs[-1], status="completed")

    assert list(watch.runs) == [runs[0].run_id, runs[2].run_id, runs[3].run_id]


async def test_unwatching_ends_the_loop_and_frees_the_watch(serve, client_of):
    client = await client_of(await serve({"chat": echoing()}, max_subscriptions=1))
    watch = await client.watch()
    reading = asyncio.ensure_future(anext(aiter(watch), "ended"))

    await watch.unwatch()

    assert await reading == "ended"
    assert (await client.watch()).runs == {}
