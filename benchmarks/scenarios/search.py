"""How long a search takes among many threads, for three kinds of caller.

The threads and their terms are written straight to the database. Every answer is checked.
"""

import random
import secrets
import string
import time
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from statistics import median

import aiohttp
import jwt
from sqlalchemy import Connection, delete

from benchmarks.client import Socket, connect
from benchmarks.databases import fresh
from benchmarks.ports import free_port
from benchmarks.processes import PYTHON, serving
from benchmarks.stage import Stage
from benchmarks.workloads import Figures, WrongResult
from runwire.access.identity import OBSERVE
from runwire.search import words
from runwire.store.bulk import Insert, stored_form
from runwire.store.keyring import keyring_of
from runwire.store.opening import open_database
from runwire.store.rows import Thread
from runwire.store.search import volumes
from runwire.store.search.terms import TITLE, Change, Place
from runwire.store.tables import threads, unindexed

CALLERS = {"a user with 20": "few", "their owner": "all", "an observer": OBSERVE}
QUERIES = {
    "A rare word": "zq1001",
    "A word in every thread": "hello2u",
    "A word in one thread of 30": "refund30",
}
_FEW = 20
_PAGE = 50
_TITLE_WORDS = 5
_TURN_WORDS = 40


@dataclass(frozen=True)
class _Conversation:
    id: str
    owner: str
    title: str
    turn: str


async def measure(stage: Stage) -> Figures:
    count = stage.scaled(100_000, 200)
    oldest_first = _conversations(count)
    secret = secrets.token_hex(32)
    url = f"http://127.0.0.1:{(port := free_port())}"
    figures: Figures = {"threads": count}
    with fresh(stage.database) as database:
        async with open_database(database.url) as opened:
            await opened.write(partial(_seed, oldest_first))
        options = ["--port", str(port), "--database", database.url]
        command = [PYTHON, "-m", "runwire", "serve", "benchmarks.graphs:chat", *options]
        async with serving(
            command, database.folder, f"{url}/ready", {"RUNWIRE_JWT_SECRET": secret}
        ):
            for caller, identity in CALLERS.items():
                scope = OBSERVE if identity == OBSERVE else ""
                token = jwt.encode(
                    {"sub": identity, "scope": scope, "exp": time.time() + 3600}, secret
                )
                theirs = [each for each in oldest_first[::-1] if identity in (OBSERVE, each.owner)]
                async with (
                    aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as http,
                    connect(http, url) as socket,
                ):
                    for name, query in QUERIES.items():
                        wanted = [each.id for each in theirs if query in each.turn][:_PAGE]
                        times = [
                            await _ms(socket, query, wanted) for _ in range(stage.scaled(15, 3))
                        ]
                        figures[f"{name}, for {caller}"] = median(times)
    return figures


def _conversations(count: int) -> list[_Conversation]:
    """Their words follow Zipf's law. Only a few of the oldest have the rare one."""
    chance = random.Random(1)
    vocabulary = [
        "".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 10)))
        for _ in range(50_000)
    ]
    shares = [*accumulate(1 / rank for rank in range(1, len(vocabulary) + 1))]
    rare, everywhere, middling = QUERIES.values()
    made = []
    for number in range(count + _FEW):
        said = chance.choices(vocabulary, cum_weights=shares, k=_TURN_WORDS)
        said += [everywhere, *[middling] * (number % 30 == 0), *[rare] * (number < 5)]
        owner = "few" if number % (count // _FEW + 1) == 0 else "all"
        made.append(
            _Conversation(str(number), owner, " ".join(said[:_TITLE_WORDS]), " ".join(said))
        )
    return made


def _seed(conversations: list[_Conversation], sql: Connection) -> None:
    """As the indexer would have left it."""
    keyring = keyring_of(sql.dialect)
    rows = []
    change = Change()
    for number, each in enumerate(conversations, start=1):
        thread = Thread(each.id, each.owner, number, number, title=each.title)
        rows.append(stored_form(keyring, threads, thread))
        for run_key, text in ((TITLE, each.title), (number, each.turn)):
            change.revise(Place(each.id, run_key), {}, set(words.of_text(text)))
    Insert(threads).at_once(sql, rows)
    sql.execute(delete(unindexed))
    change.store(sql)
    if sql.dialect.name == "postgresql":  # As autovacuum would have.
        sql.exec_driver_sql("ANALYZE")
        return
    for volume in volumes.unfilled(sql):
        while volume.fill_some(sql):
            pass


async def _ms(socket: Socket, query: str, wanted: list[str]) -> float:
    began = time.monotonic()
    page = await socket.ask("list_threads", query=query, limit=_PAGE)
    took = time.monotonic() - began
    if [item["thread_id"] for item in page["items"]] != wanted:
        raise WrongResult(f"list_threads gave the wrong threads for {query!r}")
    return 1e3 * took
