"""How long `get_usage` takes after a year of use, for one user and for an observer.

The threads and their sums are written straight to the database. Every answer is checked.
"""

import random
import secrets
import time
from collections import Counter
from datetime import date, timedelta
from itertools import accumulate
from statistics import median
from typing import Any

import aiohttp
import jwt
from sqlalchemy import Connection

from benchmarks.client import Socket, connect
from benchmarks.databases import fresh
from benchmarks.ports import free_port
from benchmarks.processes import PYTHON, serving
from benchmarks.stage import Stage
from benchmarks.workloads import Figures, WrongResult
from runwire.access.identity import OBSERVE
from runwire.store.batches import BATCH_ROWS
from runwire.store.bulk import Insert, stored_form
from runwire.store.keyring import keyring_of
from runwire.store.opening import open_database
from runwire.store.rows import Thread
from runwire.store.tables import USAGE_COUNTS, threads
from runwire.store.usage import charges
from runwire.store.usage.charges import Heading, Spent

_THREADS_PER_USER = 20
_DAYS = [str(date(2026, 1, 1) + timedelta(days=number)) for number in range(365)]
_GRAPHS = ("support", "research", "review")
_MODELS = ("small", "medium", "large", "reasoning", "vision")
_BUSIEST = "user-0"
_KEYS = ("user", "day", "graph", "model")
_A_MONTH = {"since": "2026-12-01", "until": "2026-12-31"}

QUERIES: dict[str, tuple[str, dict[str, Any]]] = {
    "The busiest user's year, by day": (_BUSIEST, {"group_by": ["day"]}),
    "A page of that user's year, by all four keys": (_BUSIEST, {}),
    "Everyone's year, by graph and model": (OBSERVE, {"group_by": ["graph", "model"]}),
    "Everyone's year, by day": (OBSERVE, {"group_by": ["day"]}),
    "A page of a month's bills, by user and model": (
        OBSERVE,
        {"group_by": ["user", "model"], **_A_MONTH},
    ),
}
"""By the name of its figure: who asks, and what."""


async def measure(stage: Stage) -> Figures:
    owners = _owners(stage.scaled(100_000, 200))
    spent = _spent(owners)
    secret = secrets.token_hex(32)
    url = f"http://127.0.0.1:{(port := free_port())}"
    figures: Figures = {"threads": len(owners)}
    with fresh(stage.database) as database:
        async with open_database(database.url) as opened:
            await opened.write(lambda sql: _seed(sql, owners, spent))
        options = ["--port", str(port), "--database", database.url]
        command = [PYTHON, "-m", "runwire", "serve", "benchmarks.graphs:chat", *options]
        env = {"RUNWIRE_JWT_SECRET": secret}
        async with serving(command, database.folder, f"{url}/ready", env):
            for name, (asker, data) in QUERIES.items():
                scope = OBSERVE if asker == OBSERVE else ""
                token = jwt.encode(
                    {"sub": asker, "scope": scope, "exp": time.time() + 3600}, secret
                )
                wanted = _first_page(spent, asker, data)
                async with (
                    aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as http,
                    connect(http, url) as socket,
                ):
                    samples = range(stage.scaled(15, 3))
                    figures[name] = median([await _ms(socket, data, wanted) for _ in samples])
    return figures


def _owners(thread_count: int) -> list[str]:
    """By Zipf's law, so that the busiest user has a tenth of the threads."""
    users = [f"user-{number}" for number in range(thread_count // _THREADS_PER_USER)]
    shares = [*accumulate(1 / rank for rank in range(1, len(users) + 1))]
    return random.Random(1).choices(users, cum_weights=shares, k=thread_count)


def _spent(owners: list[str]) -> list[Spent]:
    """Each thread calls two models. They are in the order of days, as a server would write them."""
    chance = random.Random(2)
    spent: list[Spent] = []
    for number, owner in enumerate(owners):
        day, graph = _DAYS[number * len(_DAYS) // len(owners)], chance.choice(_GRAPHS)
        for model in chance.sample(_MODELS, 2):
            counts = dict.fromkeys(USAGE_COUNTS, chance.randrange(100, 20_000))
            spent.append((Heading(owner, day, graph, model), counts))
    return spent


def _seed(sql: Connection, owners: list[str], spent: list[Spent]) -> None:
    thread = stored_form(keyring_of(sql.dialect), threads, Thread("", "", 0, 0))
    rows = [{**thread, "id": str(number), "owner": owner} for number, owner in enumerate(owners)]
    Insert(threads).at_once(sql, rows)
    charges.add_to_sums(sql, spent[:-BATCH_ROWS])
    charges.ADD(sql, charges.new(spent[-BATCH_ROWS:]))
    if sql.dialect.name == "postgresql":  # As autovacuum would have.
        sql.exec_driver_sql("ANALYZE")


def _first_page(spent: list[Spent], asker: str, data: dict[str, Any]) -> list[int]:
    positions = [_KEYS.index(key) for key in data.get("group_by", _KEYS)]
    since, until = data.get("since", _DAYS[0]), data.get("until", _DAYS[-1])
    sums = Counter[tuple[str, ...]]()
    for heading, counts in spent:
        if asker in (OBSERVE, heading.identity) and since <= heading.day <= until:
            sums[tuple(heading[each] for each in positions)] += counts["total_tokens"]
    return [sums[group] for group in sorted(sums)[:1000]]


async def _ms(socket: Socket, data: dict[str, Any], wanted: list[int]) -> float:
    began = time.monotonic()
    page = await socket.ask("get_usage", **data)
    took = time.monotonic() - began
    if [item["total_tokens"] for item in page["items"]] != wanted:
        raise WrongResult(f"get_usage gave the wrong sums for {data}")
    return 1e3 * took
