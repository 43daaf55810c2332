"""Usage stays exact through kills, lost commits, several servers and an upgrade."""

import asyncio
import time
from functools import partial

import orjson
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, Table

from runwire.runs.journal import Journal
from runwire.store import append
from runwire.store.database import Unavailable
from runwire.store.usage import charges
from tests.recovery.databases import connected, rows
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, Usage
from tests.support.turns import settled, turn
from tests.support.waiting import Gate, eventually
from tests.usage.spending import spends, total, totals

HEADING = charges.Heading("local", "2026-03-01", "chat", "large")
UNSUMMED = "SELECT id FROM runwire_charges WHERE summed_at IS NULL"


@pytest.fixture
def sums_often(monkeypatch):
    monkeypatch.setattr("runwire.runs.ledger.BATCH_ROWS", 2)


@pytest.mark.slow
async def test_a_call_that_is_made_again_after_a_kill_counts_twice(spawn, open_wire, database):
    env = {"RUNWIRE_LEASE": "1", "RUNWIRE_POLL_INTERVAL": "0.05"}
    server = await spawn("chat=tests.usage.spending:to_be_killed", env=env, forked=True)
    wire = await open_wire(server)
    run = await wire.start(message="Hi")
    await eventually(lambda: rows(database, "SELECT 1 FROM runwire_charges WHERE total_tokens > 1"))
    await server.kill()
    await server.start()
    wire = await open_wire(server)
    await settled(wire, await wire.subscribe(run.id, 0))
    assert await total(wire) == 21


async def test_commits_that_are_stored_but_never_confirmed_count_once(
    wire_to, migrated_postgres_url, monkeypatch, sums_often
):
    def unconfirmed(real, sql, *arguments, **named):
        if real(sql, *arguments, **named):
            raise Unavailable
        return set()

    monkeypatch.setattr("runwire.runs.journal.RETRY_SECONDS", 0)
    monkeypatch.setattr(append, "append", partial(unconfirmed, append.append))
    graph = chain(("first", spends(1)), ("second", spends(10)))
    wire = await wire_to(graph, database=migrated_postgres_url)
    await turn(wire)
    assert await total(wire) == 11


@pytest.mark.parametrize("was_stored", [False, True])
async def test_a_call_of_a_leg_that_lost_its_lease_counts_once(
    wire_to, database, monkeypatch, was_stored
):
    """The server cannot know whether its commit came before the takeover."""
    real, doubted, stored_again = Journal._store, [], []

    async def in_doubt(journal, batches):
        if doubted or not any(batch.charges for batch in batches):
            return await real(journal, batches)
        doubted.append(True)
        if was_stored:
            await real(journal, batches)
            await journal._database.write(partial(charges.sum_some, now=time.time()))
        return set()

    def add(sql, rows, add=charges.ADD):
        add(sql, rows)
        stored_again.extend(rows)

    monkeypatch.setattr(Journal, "_store", in_doubt)
    monkeypatch.setattr(charges, "ADD", add)
    wire = await wire_to(chat_graph(ScriptedModel([Usage(7, 0), Gate()], [Gate()])))
    await wire.start(message="Hi")
    await eventually(lambda: stored_again)
    await eventually(lambda: total(wire))
    assert await total(wire) == 7


async def test_servers_that_charge_one_user_at_once_lose_nothing(
    serve, open_wire, migrated_postgres_url, sums_often
):
    graphs = {"chat": chain(("first", spends(1, "small")), ("second", spends(10)))}
    servers = [await serve(graphs, database=migrated_postgres_url) for _ in range(2)]
    wires = [await open_wire(server) for server in servers]
    seen = []

    async def talk(wire):
        for _ in range(4):
            await turn(wire)
            seen.append(await total(wire))

    await asyncio.gather(*map(talk, wires * 4))
    assert max(seen) == 32 * 11
    assert await totals(wires[0], "user", "model") == [
        ("local", "large", 320),
        ("local", "small", 32),
    ]
    assert len(rows(migrated_postgres_url, UNSUMMED)) < 64


async def test_a_server_that_is_stuck_while_summing_holds_up_nobody(
    wire_to, migrated_postgres_url, sums_often
):
    url = migrated_postgres_url
    wire = await wire_to(chain(spends(5)), database=url, max_daily_tokens=1000)
    with connected(url) as sql:
        charges.ADD(sql, charges.new([(HEADING, {"total_tokens": 100})]))
    with connected(url) as stuck:
        charges.sum_some(stuck, time.time())
        for _ in range(3):
            await turn(wire)
        assert await total(wire) == 115
    assert await total(wire) == 115


async def test_charges_are_deleted_a_day_after_they_were_summed(wire_to, database):
    wire = await wire_to(chain(spends(5)))
    with connected(database) as sql:
        charges.ADD(sql, charges.new([(HEADING, {"total_tokens": 5})]))
    for hours, left in ((0, 1), (23, 1), (25, 0)):
        with connected(database) as sql:
            charges.sum_some(sql, hours * 3600)
        assert len(rows(database, "SELECT id FROM runwire_charges")) == left
    assert await total(wire) == 5


def _counts(tokens, **more):
    return {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens, **more}


@pytest.mark.parametrize("database", ["sqlite_url", "postgres_url"], indirect=True)
async def test_the_runs_of_an_earlier_release_are_carried_over(serve, open_wire, database):
    models = {"large": _counts(20, cached_tokens=4), "a\0b": _counts(3)}
    old = [
        ("ann", 0, _counts(1), False),
        ("ann", 86399, _counts(30, cached_tokens=4, models=models), False),
        ("bob", 86400, _counts(100), True),
        ("bob", 86400, None, False),
    ]
    with connected(database) as sql:
        config = Config(attributes={"connection": sql})
        config.set_main_option("script_location", "runwire.store:migrations")
        command.upgrade(config, "0006")
        runs = Table("runwire_runs", MetaData(), autoload_with=sql)
        for number, (owner, at, usage, deleted) in enumerate(old):
            row = dict.fromkeys(("id", "thread_id", "digest", "turn_run_id"), str(number))
            row |= dict.fromkeys(("created_at", "updated_at", "ended_at"), at)
            row |= dict.fromkeys(("seq", "size", "batch"), 0)
            row |= dict.fromkeys(("placed", "asked", "expired"), False)
            row |= {"owner": owner, "graph": "chat", "status": "completed", "deleted": deleted}
            sql.execute(runs.insert(), {**row, "usage": usage and orjson.dumps(usage)})

    wire = await open_wire(await serve({"chat": chain(spends(1000))}))
    assert await totals(wire, "user", "day", "model") == [
        ("ann", "1970-01-01", None, 8),
        ("ann", "1970-01-01", "a\ufffdb", 3),
        ("ann", "1970-01-01", "large", 20),
        ("bob", "1970-01-02", None, 100),
    ]
    await turn(wire)
    [whole] = (await wire.ask("get_usage", group_by=[]))["items"]
    assert whole == _counts(1131, cached_tokens=4, reasoning_tokens=0)
