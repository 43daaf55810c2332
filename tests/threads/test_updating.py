"""`update_thread`, and who hears of it."""

import asyncio
from datetime import UTC, datetime

import pytest
from langgraph_sdk import get_client

from runwire import JwtAuth
from runwire.access.identity import OBSERVE
from runwire.client import Client
from runwire.delivery import thread_watch
from runwire.transports.requests import SERVER
from tests.security.handlers import by_team
from tests.security.tokens import SECRET, mint
from tests.support.services import redis
from tests.support.turns import turn
from tests.support.waiting import PATIENCE
from tests.threads.searching import CHAT, found


def titles(watch):
    return [thread["title"] for thread in watch.all("thread")]


async def hears(watch, title):
    await watch.until(lambda: title in titles(watch), f"the title {title}")


async def test_a_title_and_metadata_are_kept_and_a_watch_hears_of_them(serve, connect, database):
    wire = await connect(await serve(CHAT))
    await turn(wire, thread_id="t")
    watch = await wire.watch()

    await wire.ask("update_thread", thread_id="t", metadata={"pinned": True, "folder": "a"})
    thread = await wire.ask("update_thread", thread_id="t", title="Trip", metadata={"folder": "b"})
    await hears(watch, "Trip")
    await turn(wire, "More", thread_id="t")

    assert thread["metadata"] == {"pinned": True, "folder": "b", "title": "Trip"}
    first, second = watch.all("thread")
    assert second == {**thread, "watch_id": watch.id}
    assert (first["title"], first["updated_at"] < second["updated_at"]) == ("Hi", True)
    transcript = await wire.ask("get_thread", thread_id="t")
    assert (transcript["title"], transcript["metadata"]) == ("Trip", thread["metadata"])


async def test_the_langgraph_api_shares_the_title_as_metadata(serve, open_wire, stack):
    server = await serve(CHAT)
    wire = await open_wire(server)
    sdk = await stack.enter_async_context(get_client(url=f"{server.url}/langgraph", api_key=None))
    await sdk.threads.create(thread_id="t", metadata={"title": "Given"})
    assert await found(wire, "given") == ["t"]
    watch = await wire.watch()

    await wire.ask("update_thread", thread_id="t", title="Ours")
    [thread] = await sdk.threads.search(metadata={"title": "Ours"})
    await sdk.threads.update(thread["thread_id"], metadata={"title": {"not": "text"}})
    await sdk.threads.update("t", metadata={"title": "Theirs"})

    await hears(watch, "Theirs")
    assert titles(watch) == ["Ours", "Ours", "Theirs"]


@pytest.mark.parametrize(
    "data",
    [{}, {"title": "x" * 201}, {"title": 7}, {"title": "New", "metadata": {"b": "x" * 40_000}}],
)
async def test_a_bad_update_is_refused_and_changes_nothing(wire_to, data):
    wire = await wire_to(CHAT["chat"])
    await turn(wire, thread_id="t")
    await wire.ask("update_thread", thread_id="t", metadata={"a": "x" * 40_000})
    before = await wire.ask("get_thread", thread_id="t")
    assert (await wire.refused("update_thread", thread_id="t", **data))["code"] == "invalid"
    assert await wire.ask("get_thread", thread_id="t") == before


@pytest.mark.parametrize("auth", [JwtAuth(SECRET), by_team()], ids=["tokens", "handlers"])
async def test_only_those_who_can_list_a_thread_hear_of_it(serve, open_wire, auth):
    server = await serve(CHAT, auth)
    tokens = [mint("ann", team=1), mint("olga", OBSERVE, team=1), mint("eve", team=2)]
    ann, olga, eve = [await open_wire(server, token=token) for token in tokens]
    since = datetime.now(UTC).isoformat()
    for wire, thread_id in ((ann, "t"), (ann, "other"), (eve, "eves")):
        await turn(wire, thread_id=thread_id)
    observing, narrow, strangers = (
        await olga.watch(),
        await ann.watch(thread_id="other"),
        await eve.watch(),
    )

    await ann.ask("update_thread", thread_id="t", title="Private")
    await ann.ask("update_thread", thread_id="other", title="Other")
    await eve.ask("update_thread", thread_id="eves", title="Own")

    await hears(observing, "Private")
    later = await eve.watch(since=since)
    for watch, title in ((narrow, "Other"), (strangers, "Own"), (later, "Own")):
        await hears(watch, title)
        assert titles(watch) == [title]


async def test_a_projects_update_handler_has_the_last_word(serve, open_wire):
    wire = await open_wire(await serve(CHAT, by_team()), token=mint("ann", team=1))
    await turn(wire, thread_id="t")
    thread = await wire.ask("update_thread", thread_id="t", title="Mine", metadata={"team": 2})
    assert (thread["title"], thread["metadata"]["team"]) == ("Mine", 1)


async def test_a_watch_that_is_behind_reads_the_changes_in_pages(wire_to, database, monkeypatch):
    monkeypatch.setattr(thread_watch, "_PAGE_THREADS", 2)
    wire = await wire_to(CHAT["chat"], max_unsent_bytes=1)  # An `ack` fills the outbox.
    since = datetime.now(UTC).isoformat()
    for name in "abcde":
        await turn(wire, thread_id=name)
    live = await wire.watch()
    for name in "edcba":
        await wire.ask("update_thread", thread_id=name, title=name)
    await hears(live, "a")

    late = await wire.watch(since=since)
    await hears(late, "a")

    assert titles(live) == titles(late) == [*"edcba"]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["postgres", "redis", "polling"])
async def test_a_watch_on_another_server_hears_of_it(
    serve, open_wire, postgres_url, stack, monkeypatch, by
):
    bus = await stack.enter_async_context(redis()) if by == "redis" else None
    settings = {
        "database": postgres_url,
        "bus": bus,
        "poll_interval": 0.05 if by == "polling" else 1000,
    }
    here, there = [await serve(CHAT, **settings) for _ in range(2)]
    if by == "polling":
        monkeypatch.setattr(here.app[SERVER].database.carrier.receiver, "receive", lambda *_: None)
    wire = await open_wire(there)
    await turn(wire, thread_id="t")
    watch = await (await open_wire(here)).watch()

    for title in ("First", "Second"):
        await wire.ask("update_thread", thread_id="t", title=title)
        await hears(watch, title)

    assert titles(watch) == ["First", "Second"]


async def test_the_python_client_renames_searches_and_misses_nothing_while_away(
    serve, open_wire, proxy
):
    server = await serve(CHAT)
    wire = await open_wire(server)
    await turn(wire, thread_id="t")
    link = await proxy(server)
    async with asyncio.timeout(PATIENCE), Client(link.url) as client:
        watch = await client.watch()
        changes = watch.thread_changes()
        await client.update_thread("t", title="Walrus")
        assert (await anext(changes))["title"] == "Walrus"

        link.cut()
        await wire.ask("update_thread", thread_id="t", title="Narwhal")

        assert await anext(changes) == watch.threads["t"]
        assert watch.threads["t"]["title"] == "Narwhal"
        assert len((await client.list_threads(query="narw"))["items"]) == 1
        assert (await client.list_threads(query="walrus"))["items"] == []
        assert (await client.list_runs(owner="nobody"))["items"] == []
