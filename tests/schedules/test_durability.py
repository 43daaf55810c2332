"""What is scheduled happens once, whichever servers there are, and is stored as a thread is."""

import pytest

from runwire import StartupError
from tests.langgraph_api.agent import say
from tests.recovery.databases import rows
from tests.schedules.graphs import HOUR, YEARLY, look, status_of
from tests.security.test_encryption import ONE, OTHER, aes
from tests.support.graphs import chain
from tests.support.waiting import eventually

ENDED = "SELECT thread_id FROM runwire_runs WHERE status = 'completed'"
TABLES = ("crons", "assistants", "assistant_versions", "record_labels", "run_bodies")


@pytest.mark.parametrize("database", ["migrated_postgres_url"], indirect=True)
async def test_three_servers_fire_each_once(database, start, sdk_for, notebook, time_comes):
    servers = [await start() for _ in range(3)]
    sdk = await sdk_for(servers[0])
    for number in range(0, 30, 3):
        thread_id = (await sdk.threads.create())["thread_id"]
        await sdk.crons.create("notes", schedule=YEARLY, input={"n": number})
        await sdk.crons.create_for_thread(
            thread_id, "notes", schedule=YEARLY, input={"n": number + 1}
        )
        await sdk.runs.create(thread_id, "notes", input={"n": number + 2}, after_seconds=HOUR)

    time_comes(*servers)

    await eventually(lambda: len(rows(database, ENDED)) >= 30)
    await eventually(lambda: len(rows(database, "SELECT id FROM runwire_threads")) == 10)
    for server in servers:
        await server.stop()
    assert len(rows(database, "SELECT id FROM runwire_runs")) == 30
    assert sorted(each["n"] for each in notebook.inputs) == [*range(30)]


@pytest.mark.slow
async def test_they_survive_a_kill(database, spawn, sdk_for, time_comes):
    server = await spawn("spy=tests.schedules.graphs:spy", forked=True)
    sdk = await sdk_for(server)
    for thread_id in ("cron", "delay"):
        await sdk.threads.create(thread_id=thread_id)
    await sdk.crons.create_for_thread("cron", "spy", schedule=YEARLY)
    await sdk.runs.create("delay", "spy", input={}, after_seconds=HOUR)
    await server.kill()
    time_comes()

    await server.start()

    await eventually(lambda: sorted(rows(database, ENDED)) == [("cron",), ("delay",)])


@pytest.mark.parametrize("database", ["migrated_postgres_url"], indirect=True)
async def test_a_server_finds_what_one_that_has_gone_scheduled(
    database, start, sdk_for, time_comes
):
    await start(lease=1)
    gone = await start()
    sdk = await sdk_for(gone)
    await sdk.runs.create(None, "spy", input={}, after_seconds=HOUR)
    await gone.stop()
    time_comes()
    await eventually(lambda: rows(database, ENDED))


def served(**keys):
    return {name: chain(look).compile(checkpointer=key and aes(key)) for name, key in keys.items()}


def stored(database):
    return str([rows(database, f"SELECT * FROM runwire_{table}") for table in TABLES])


async def test_a_graphs_cipher_covers_them(database, serve, sdk_for, time_comes):
    server = await serve(served(open=None, closed=ONE))
    sdk = await sdk_for(server)
    private = {"context": {"a": "secret"}, "metadata": {"b": "secret"}}
    made = await sdk.assistants.create("closed", description="secret", **private)
    await sdk.threads.create(thread_id="t")
    await sdk.runs.create("t", made["assistant_id"], input=say("secret"), after_seconds=HOUR)
    moved = (await sdk.assistants.create("open"))["assistant_id"]
    await sdk.crons.create(moved, schedule=YEARLY, input=say("secret"), **private)
    assert "secret" in stored(database)

    await sdk.assistants.update(moved, graph_id="closed")

    assert "secret" not in stored(database)
    assert await sdk.assistants.search(metadata=private["metadata"]) == [made]
    assert await status_of(sdk.runs.create("t", "open", input=say("hi"), after_seconds=5)) == 409
    time_comes(server)
    await eventually(lambda: len(rows(database, ENDED)) == 2)


async def test_a_key_that_only_a_cron_needs_is_missed_at_start_up(serve, sdk_for):
    server = await serve(served(closed=ONE))
    await (await sdk_for(server)).crons.create("closed", schedule=YEARLY)
    with pytest.raises(StartupError, match="another key"):
        await server.restart(served(closed=OTHER))
