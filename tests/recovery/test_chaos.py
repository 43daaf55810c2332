"""Servers under load, through a rolling restart and through worse.

    RUNWIRE_TESTS_FAULTS=1000 uv run pytest -m slow tests/recovery/test_chaos.py -k cluster -s

That is the long form. `RUNWIRE_TESTS_SEED` changes the people's plans and the order of the faults.
"""

import asyncio
import os
import random
import re
import time

import aiohttp
import pytest

from tests.recovery.databases import rows
from tests.recovery.fault_cases import LEASE
from tests.recovery.faults import Chaos, DatabaseFaults, ServerFaults
from tests.recovery.load import HASTY, RandomLoad
from tests.support.waiting import eventually

SEED = int(os.environ.get("RUNWIRE_TESTS_SEED", "1"))
FAULTS = int(os.environ.get("RUNWIRE_TESTS_FAULTS", "12"))
LONG = FAULTS > 100
SECONDS = 160 + 3 * FAULTS
_CROWD = 16
PLANS = ["chat", "approve", "approve", "reject", "cancel", *HASTY]


@pytest.fixture
async def patient_http(stack):
    connector = aiohttp.TCPConnector(limit=0)
    return await stack.enter_async_context(aiohttp.ClientSession(connector=connector))


async def _three(start_server, url, **settings):
    servers = [await start_server(database=url, wait=False, **settings) for _ in range(3)]
    await asyncio.gather(*(server.healthy() for server in servers))
    return servers


async def _under_way(load, tasks, count):
    """Let more people in, spaced so that their runs are at every stage when the fault comes."""
    for _ in range(count):
        load.arrive(tasks)
        await asyncio.sleep(0.08)
    await eventually(lambda: len(load.people[-1].seen) > 3 or load.people[-1].finished)


@pytest.mark.slow
@pytest.mark.timeout(240)
async def test_a_rolling_restart_fails_no_run_and_retracts_no_text(
    start_server, postgres_url, patient_http, open_wire, points
):
    servers = await _three(start_server, postgres_url, lease=15)
    load = RandomLoad(patient_http, servers, SEED, ["chat", "approve", "approve", "reject"])
    async with asyncio.TaskGroup() as tasks:
        for server in servers:
            await _under_way(load, tasks, 15)
            assert await server.stop() == 0
            await server.start()

    tally = await load.audit(await open_wire(servers[0]), points)
    assert (tally["completed"], tally["retractions"]) == (len(load.people), 0)
    assert tally["legs moved"] > 0


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 240)
async def test_in_a_chaotic_cluster_every_run_ends_once_and_nothing_happens_twice(
    own_postgres, start_server, patient_http, open_wire, points
):
    url = own_postgres.create_database()
    servers = await _three(start_server, url, drain_timeout=1, poll_interval=0.5)
    database = DatabaseFaults(own_postgres)
    # Between restarts the database must last a lease, or no server would take over a leg.
    restarts = [database.database_restarted, database.database_crashed]
    victims = [(restarts + [database.connections_cut] * (6 if LONG else 1), 0.4 if LONG else LEASE)]
    for each in map(ServerFaults, servers):
        victims.append(([each.server_killed, each.server_frozen, each.server_drained], LEASE))
    load = await _load_through(FAULTS, victims, servers, patient_http)
    await _audit(load, await open_wire(servers[0]), points, servers)


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 240)
async def test_on_a_chaotic_sqlite_server_every_run_ends_once_and_nothing_happens_twice(
    start_server, patient_http, open_wire, points
):
    servers = [await start_server()]
    victims = [([ServerFaults(servers[0]).server_killed], 0.2)]
    load = await _load_through(FAULTS // 4, victims, servers, patient_http, arrivals=10)
    await _audit(load, await open_wire(servers[0]), points, servers)


async def _load_through(total, victims, servers, http, arrivals=3):
    """`victims` has the faults of each, and its mean rest between them."""
    load = RandomLoad(http, servers, SEED, PLANS)

    async def let_people_in():
        """So that each fault finds runs at every stage, but not too many for a small machine."""
        await eventually(lambda: load.unfinished < _CROWD, "runs to end")
        for _ in range(arrivals):
            load.arrive(people)
            await asyncio.sleep(0.08)

    chaos, began = Chaos(total, random.Random(SEED), let_people_in), time.monotonic()
    try:
        async with asyncio.timeout(SECONDS), asyncio.TaskGroup() as people:
            async with asyncio.TaskGroup() as tormentors:
                for faults, rest in victims:
                    tormentors.create_task(chaos.torment(faults, rest=rest))
            await eventually(lambda: not load.unfinished, "the last runs to end")
    finally:
        took = time.monotonic() - began
        print(f"seed {SEED}, {chaos.done.total()} faults in {took:.0f} s: {dict(chaos.done)}")
        for person in load.people:
            if not person.finished:
                print(f"unfinished: {person.run_id}, {person.plan}, at seq {len(person.seen)}")
    return load


async def _audit(load, wire, points, servers):
    tally = await load.audit(wire, points)
    print(f"{len(load.people)} runs: {dict(tally)}")
    assert rows(servers[0].database, "SELECT * FROM runwire_legs") == []
    assert tally["legs moved"] > 0
    # Python's remark on a callback that a cancel left unstarted in an old langchain-core.
    unstarted = r"Exception ignored in: <coroutine object ahandle_event .*\nTraceback"
    logs = {server.port: re.sub(unstarted, "", server.log) for server in servers}
    assert [port for port, log in logs.items() if "Traceback" in log] == []
