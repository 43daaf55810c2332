"""A server's connections to its database, when either end stalls."""

import asyncio

import pytest
from langgraph.config import get_stream_writer
from sqlalchemy.util import await_only

from runwire import Settings
from runwire.graphs.checkpoints import open_persistence
from runwire.store.database import Unavailable
from runwire.store.opening import open_database
from tests.recovery.databases import jammed_log, rows
from tests.support.graphs import chain
from tests.support.services import pgbouncer
from tests.support.turns import settled
from tests.support.waiting import PATIENCE, Gate, eventually


async def test_queries_do_not_each_wait_for_a_database_that_is_unreachable(
    proxy, postgres, postgres_url
):
    link = await proxy(postgres)
    url = postgres_url.replace(f":{postgres.port}/", f":{link.port}/")
    async with open_database(f"{url}?sslmode=disable&gssencmode=disable") as database:
        link.refusing = True
        link.cut()
        queries = (database.read(lambda sql: sql.exec_driver_sql("SELECT 1")) for _ in range(400))
        outcomes = await asyncio.gather(*queries, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {Unavailable}
    assert link.connections < len(outcomes) / 2


async def test_a_graph_gets_no_further_than_its_step_while_the_log_takes_nothing(
    serve, database, open_wire
):
    """That is what bounds memory in an outage."""
    gate, steps = Gate(), []

    async def step(state):
        await gate.wait()
        steps.append(get_stream_writer()("x" * 1000))

    server = await serve({"long": chain(*((f"step {number}", step) for number in range(50)))})
    wire = await open_wire(server)
    run = await wire.start(message="Go")
    await gate.reached()
    with jammed_log(database):
        gate.open()
        await eventually(lambda: steps)
        for _ in range(50):
            await wire.ask("ping")
        assert (len(steps), run.all("progress")) == (1, [])
    await settled(wire, run)
    assert len(run.all("progress")) == 50


@pytest.mark.parametrize("route", ["direct", "pooled"])
async def test_a_server_that_freezes_in_a_transaction_loses_its_locks(
    postgres, postgres_url, route, stack
):
    url, bus = postgres_url, None
    if route == "pooled":
        url, bus = await stack.enter_async_context(pgbouncer(postgres, url)), url
    frozen = Gate()

    def freeze(sql):
        sql.exec_driver_sql("LOCK TABLE runwire_runs")
        await_only(frozen.wait())

    async with open_database(url, bus=bus, patience=1) as database:
        writing = asyncio.create_task(database.write(freeze))
        await frozen.reached()
        waiting = asyncio.to_thread(rows, postgres_url, "SELECT FROM runwire_runs")
        assert await asyncio.wait_for(waiting, PATIENCE) == []
        frozen.open()
        with pytest.raises(Unavailable):
            await writing


async def test_both_ends_of_every_connection_look_out_for_a_machine_that_vanishes(postgres_url):
    """Loopback cannot lose a machine, so this reads back what each end was told."""

    def told(connection, on_server):
        on_client = connection.info.get_parameters()
        return on_server, on_client["keepalives_idle"], on_client["tcp_user_timeout"]

    def ask(sql):
        return told(sql.connection.driver_connection, sql.exec_driver_sql(show).scalar())

    url, show = f"{postgres_url}?tcp_user_timeout=30000", "SHOW tcp_keepalives_idle"
    async with open_database(url) as database:
        assert await database.read(ask) == ("5", "5", "30000")
    async with (
        open_persistence(Settings(database=url)) as kept,
        kept.saver.conn.connection() as one,
    ):
        answer = await (await one.execute(show)).fetchone()
        assert told(one, *answer.values()) == ("5", "5", "30000")
