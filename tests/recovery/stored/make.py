"""Writes a stored database, with what it read as then: `python -m tests.recovery.stored.make NAME`.

Never make an old one again to pass a test, since users' databases cannot be made again. When the
format changes, add another beside it.
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from tests.support.model import Call, ScriptedModel, echo
from tests.support.server import Server
from tests.support.turns import settled, turn
from tests.support.wire import WebSocketWire

FILE = "runwire.db"
THREADS = ("finished", "branched", "waiting")


def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


def _reply(history):
    if history[-1].text == "Refund A1":
        return ["I will ask.", Call("refund", {"order": "A1"})]
    return echo(history)


def server_in(folder):
    asking = HumanInTheLoopMiddleware({"refund": True})
    graph = create_agent(ScriptedModel(_reply), [refund], middleware=[asking])
    settings = {"database": f"sqlite:///{folder / FILE}", "retention": 1e10}
    return Server({"shop": graph}, None, settings)


async def read_whole(wire):
    whole = {}
    for thread_id in THREADS:
        runs = (await wire.ask("list_runs", thread_id=thread_id))["items"]
        ids = [run["run_id"] for run in runs]
        whole[thread_id] = {
            "runs": runs,
            "events": [(await wire.subscribe(id_, after=0)).events for id_ in ids],
            "branches": [await wire.ask("get_thread", thread_id=thread_id, branch=i) for i in ids],
            "history": await wire.ask("get_history", thread_id=thread_id),
            "state": await wire.ask("get_state", thread_id=thread_id),
        }
    return whole | {name: await wire.ask(name) for name in ("list_threads", "list_approvals")}


async def _converse(folder):
    server = server_in(folder)
    await server.start()
    async with WebSocketWire(server.url) as wire:
        await turn(wire, "Grüße", thread_id="finished")
        edited = await turn(wire, "Tea?", thread_id="branched")
        await settled(wire, await wire.start("fork", from_run_id=edited.id, message="Coffee?"))
        await (await wire.start(message="Refund A1", thread_id="waiting")).waiting()
        whole = await read_whole(wire)
    await server.stop()
    return whole


def make(name):
    target = Path(__file__).with_name(name)
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        whole = asyncio.run(_converse(Path(folder)))
        (target / "read.json").write_text(json.dumps(whole) + "\n")
        with closing(sqlite3.connect(Path(folder) / FILE)) as database:
            (target / f"{FILE}.sql").write_text("\n".join(database.iterdump()) + "\n", "utf-8")


def restore(stored, folder):
    """Before format 0006, the checkpoints had a file of their own."""
    for dump in stored.glob("*.sql"):
        with closing(sqlite3.connect(folder / dump.stem)) as database:
            database.executescript(dump.read_text("utf-8"))


if __name__ == "__main__":
    make(sys.argv[1])
