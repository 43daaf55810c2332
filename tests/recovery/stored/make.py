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
from langgraph_sdk import get_client

from runwire import Policy, ToolPolicy
from tests.support.model import Call, ScriptedModel, Usage, echo
from tests.support.server import Server
from tests.support.turns import settled, turn
from tests.support.wire import WebSocketWire
from tests.uploads.conftest import download, naming, upload

FILE = "runwire.db"
THREADS = ("finished", "branched", "waiting")
RECEIPT = b"%PDF-\0\xff"


def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


def _reply(history):
    if history[-1].text == "Refund A1":
        return ["I will ask.", Call("refund", {"order": "A1"})]
    if history[-1].text == "Fail":
        return RuntimeError("no")
    if history[-1].text == "Succeed":
        return "Done."
    return [echo(history), Usage(3, 5)]


def server_in(folder):
    asking = HumanInTheLoopMiddleware({"refund": True})
    graph = create_agent(ScriptedModel(_reply), [refund], middleware=[asking])
    settings = {"database": f"sqlite:///{folder / FILE}", "retention": 1e10}
    policy = Policy(tools={"refund": ToolPolicy(target="Order {order}")})
    return Server({"shop": graph}, None, {**settings, "policy": {"shop": policy}})


def sdk_of(wire):
    return get_client(url=f"{wire.url}/langgraph", api_key=None)


async def read_whole(wire):
    """An earlier format's `read.json` has only the keys that there were then."""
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
    lists = {name: await wire.ask(name) for name in ("list_threads", "list_approvals", "get_usage")}
    said = whole["finished"]["branches"][0]["runs"][0]["messages"][0]
    files = [block for block in said.get("blocks", ()) if "upload_id" in block]
    failed = (await wire.ask("list_runs", status="failed"))["items"]
    async with sdk_of(wire) as sdk:
        assistants = await sdk.assistants.search(name="Clerk")
        return {
            **whole,
            **lists,
            "uploads": [(await download(wire, file))[1].hex() for file in files],
            "search": await wire.ask("list_threads", query="paperwork"),
            "assistants": assistants,
            "versions": [await sdk.assistants.get_versions(a["assistant_id"]) for a in assistants],
            "crons": await sdk.crons.search(),
            "stats": await wire.ask("get_run_stats"),
            "failures": [await _failure(wire, run) for run in failed],
        }


async def _failure(wire, run):
    trace_id = (await wire.ask("get_run", run_id=run["run_id"]))["error"]["trace_id"]
    return {
        "found": (await wire.ask("list_runs", find=trace_id))["items"],
        "replayed": await wire.ask("get_thread", thread_id=run["thread_id"]),
    }


async def _fail_and_replay(wire):
    await turn(wire, "Fail", "failed", thread_id="replayed")
    history = await wire.ask("get_history", thread_id="replayed", order="asc")
    due = next(each for each in history["checkpoints"] if "model" in each["next"])
    point = {"thread_id": "replayed", "checkpoint_id": due["checkpoint_id"]}
    edit = {"messages": [{"role": "user", "content": "Succeed"}]}
    await settled(wire, await wire.start("replay", **point, update=edit))


async def _schedule(wire):
    """The cron is disabled, or it would fire in whichever later year the database is opened."""
    async with sdk_of(wire) as sdk:
        clerk = (await sdk.assistants.create("shop", name="Trainee"))["assistant_id"]
        await sdk.assistants.update(clerk, name="Clerk", metadata={"desk": 2})
        given = {"messages": [{"role": "user", "content": "Open up"}]}
        await sdk.crons.create(clerk, schedule="0 9 * * 1", input=given, enabled=False)


async def _converse(folder):
    server = server_in(folder)
    await server.start()
    async with WebSocketWire(server.url) as wire:
        receipt = await upload(wire, RECEIPT, "application/pdf", filename="receipt.pdf")
        greeting = [{"type": "text", "text": "Grüße"}, naming(receipt, "file")]
        await turn(wire, greeting, thread_id="finished")
        await wire.ask("update_thread", thread_id="finished", title="Paperwork", metadata={"a": 1})
        await _schedule(wire)
        edited = await turn(wire, "Tea?", thread_id="branched")
        await settled(wire, await wire.start("fork", from_run_id=edited.id, message="Coffee?"))
        await _fail_and_replay(wire)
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
