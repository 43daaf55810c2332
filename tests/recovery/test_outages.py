"""The database goes away, or its disk fills, under a living server."""

import asyncio
import resource
from urllib.parse import urlsplit

import pytest

from tests.recovery.databases import rows
from tests.recovery.fault_cases import APPROVE, LEASE, STORY, Cases
from tests.support.services import mongodb
from tests.support.turns import answers
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

executing, commanding, full = Cases(), Cases(), Cases()


async def _ready(http, server):
    async with http.get(f"{server.url}/ready") as response:
        return response.ok


async def test_runs_go_on_after_postgres_was_away_for_longer_than_a_lease(
    own_postgres, start_server, play, http
):
    """The web server is there to take over any lease that it thinks has lapsed."""
    url = own_postgres.create_database()
    web = await start_server("--role", "web", database=url, wait=False)
    server = await start_server(database=url)
    await web.healthy()

    async def crash():
        await asyncio.to_thread(own_postgres.stop, "immediate")
        assert not await _ready(http, server)

    async def come_back():
        await asyncio.sleep(1.5 * LEASE)
        await asyncio.to_thread(own_postgres.start)
        await eventually(lambda: _ready(http, server), "the server to be ready")

    interludes = iter([crash, come_back])
    await play(executing | commanding, server, lambda: next(interludes)())
    assert "leg_recovered" not in server.log + web.log
    assert "database_unavailable" in server.log
    assert "Traceback" not in server.log + web.log


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_is_named_and_corrupts_nothing(start_server, sqlite_url, play, tmp_path):
    """The limit on a file's size leaves room for the points, and none for the databases."""
    server = await start_server()

    async def limit(size):
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    sizes = iter([16384, resource.RLIM_INFINITY])
    await play(executing | commanding | full, server, lambda: limit(next(sizes)))
    assert await server.stop() == 0
    for name in ("runwire.db", "runwire.store.db"):
        assert rows(f"sqlite:///{tmp_path / name}", "PRAGMA integrity_check") == [("ok",)]


async def test_so_is_a_full_disk_under_postgres(start_server, postgres_url, play):
    """A trigger gives the error that PostgreSQL does when it cannot extend a table."""
    server = await start_server(database=postgres_url, lease=15)
    fill = """
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_room BEFORE INSERT ON runwire_chunks EXECUTE FUNCTION no_room();
        CREATE TRIGGER no_room BEFORE INSERT ON runwire_states EXECUTE FUNCTION no_room();
    """
    changes = iter([fill, "DROP FUNCTION no_room CASCADE"])

    async def change():
        await asyncio.to_thread(rows, postgres_url, next(changes))

    await play(executing | commanding | full, server, change)


async def test_runs_wait_for_a_checkpointer_that_is_away(start_server, stack, proxy, play):
    link = await proxy(urlsplit(await stack.enter_async_context(mongodb())))
    url = f"mongodb://127.0.0.1:{link.port}/?serverSelectionTimeoutMS=1000"
    server = await start_server("--checkpointer", url)

    async def switch():
        link.refusing = not link.refusing
        link.cut()

    async def its_state_cannot_be_read_meanwhile(thread):
        run = await thread.start("story", until="opening")
        await thread.wait()
        thread.release("opening")
        for _ in range(2):  # For longer than the step's first try at a write.
            await _is_turned_away(thread, "get_state", thread_id=thread.thread_id)
        assert thread.count("middle") == 0
        await thread.wait()
        await thread.settled(run)
        assert (answers(run), thread.count("opening")) == (STORY, 1)

    await play({"away": its_state_cannot_be_read_meanwhile}, server, switch)


async def _is_turned_away(thread, command, **data):
    nack = await thread.wire.refused(command, **data)
    assert (nack["code"], nack["retryable"]) == ("unavailable", True)


async def _taken(thread, command, **data):
    async def accepted():
        return (await thread.wire.send(command, **data))["event"] == "ack"

    await eventually(accepted, f"{command} to be accepted")


@full
async def the_error_names_the_disk(thread):
    await thread.wait()
    nack = await thread.wire.refused("start", graph="chat", message="Hi")
    assert "disk is full" in nack["message"]


@executing
async def nothing_unstored_is_sent_and_the_run_goes_on_afterwards(thread):
    run = await thread.start("story", until="opening")
    await run.shows("Once upon ")
    writes = thread.count("write")
    await thread.wait()
    thread.release("opening")
    await thread.reached("write", writes + 1)
    await thread.wire.ask("ping")
    assert (run.text, thread.count("middle")) == ("Once upon ", 0)
    await thread.wait()
    await thread.settled(run)
    assert (answers(run), run.all("retract"), thread.count("opening")) == (STORY, [], 1)


@executing
async def a_tool_that_ends_meanwhile_is_neither_lost_nor_repeated(thread):
    run = await thread.start("agent", "pay", until="paid")
    await thread.wait()
    thread.release("paid")
    await thread.wait()
    await thread.settled(run)
    assert thread.count("paid") == 1


@commanding
async def a_start_is_turned_away_and_can_be_sent_again(thread):
    start = {"graph": "chat", "thread_id": thread.thread_id, "message": "Hi", "run_id": "again"}
    await thread.wait()
    await _is_turned_away(thread, "start", **start)
    await thread.wait()
    await _taken(thread, "start", **start)
    await thread.settled(await thread.wire.subscribe("again", after=0))
    assert thread.count("opening") == 1


@commanding
async def an_answer_is_turned_away_and_can_be_sent_again(thread):
    run = await thread.start("careful", "pay")
    [asked] = await run.waiting()
    await thread.wait()
    await _is_turned_away(thread, "resume", answers={asked["approval_id"]: APPROVE})
    await thread.wait()
    await _taken(thread, "resume", answers={asked["approval_id"]: APPROVE})
    await thread.settled(run)
    assert thread.count("paid") == 1
