"""A power cut under a server on SQLite.

Of each file, a cut leaves at least what was synced, and at most what was written. Each case is cut
in three ways: every file has the least, or the log alone has the most, or the others alone do.
The cases that turn on a checkpoint are also cut with a stock checkpointer, which has its own file.
"""

import asyncio
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from runwire_protocol import fold
from tests.recovery.databases import has_checkpoints
from tests.recovery.fault_cases import APPROVE, ARGUMENTS, STORY, Cases, CaseThread, Play
from tests.recovery.hold_points import HoldPoints
from tests.support.sse import ACCEPT, sse_messages

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (psutil.LINUX and shutil.which("cc")), reason="needs Linux and cc"),
]

_LOG, _OTHERS = ["runwire.db"], ["runwire.store.db", "stock.db", "stock.store.db"]
_WRITTEN_BACK = {"nothing": [], "the log": _LOG, "all but the log": _OTHERS}

cases = Cases()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("synced") / "synced.so"
    source = Path(__file__).with_name("synced.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, source], check=True)
    return built


def _leave(folder, live, written_back):
    """A new database has a journal, which SQLite deletes before it syncs the folder."""
    shutil.copytree(live / "synced", folder, ignore=shutil.ignore_patterns("*-journal"))
    for name in written_back:
        for file in (live / name, live / f"{name}-wal") if (live / name).exists() else ():
            shutil.copy(file, folder)


async def _ended(thread, run_id, status="completed"):
    snapshot = await (await thread.wire.subscribe(run_id, after=0)).ended()
    assert snapshot == await thread.wire.ask("get_run", run_id=run_id)
    assert snapshot["status"] == status, snapshot
    return snapshot


async def _lost(thread, run_id):
    snapshot = await _ended(thread, run_id, "failed")
    assert snapshot["error"]["code"] == "worker_lost"
    return snapshot


def _answers(snapshot):
    return [message["text"] for message in snapshot["messages"][1:]]


@cases
async def a_start_is_carried_out(thread, cut):
    run = await thread.wire.start(graph="story", thread_id=thread.thread_id, message="Hi")
    async for after in cut():
        assert _answers(await _ended(after, run.id)) == STORY


@cases
async def so_is_one_that_was_acknowledged_as_a_repeat(thread, cut):
    start = {"graph": "chat", "thread_id": thread.thread_id, "message": "Hi", "run_id": "twice"}
    first = thread.wire
    await thread.connect()
    sent = [asyncio.create_task(wire.ask("start", **start)) for wire in (first, thread.wire)]
    await asyncio.wait(sent, return_when=asyncio.FIRST_COMPLETED)
    async for after in cut():
        await _ended(after, "twice")
    await asyncio.gather(*sent, return_exceptions=True)


@cases
async def a_finished_turn_is_in_the_models_history(thread, cut):
    run = await thread.start("chat")
    await run.completed()
    async for after in cut():
        await _ended(after, run.id)
        assert await after.history() == ["Hi", "Once upon a time."]
        assert after.count("opening") == 0


@cases
async def a_decision_is_carried_out_once_at_most(thread, cut):
    run = await thread.start("careful", "pay")
    [asked] = await run.waiting()
    await thread.answer(asked, APPROVE)
    async for after in cut():
        snapshot = await (await after.wire.subscribe(run.id)).ended()
        assert snapshot["approvals"][0]["decision"]["verdicts"] == ["approved"]
        assert thread.count("paid") + after.count("paid") <= 1


@cases
async def a_decision_finds_the_checkpoint_at_which_it_was_asked(thread, cut):
    run = await thread.start("asks_safely")
    [asked] = await run.waiting()
    await thread.answer(asked, "yes")
    async for after in cut():
        await _ended(after, run.id)
        assert await after.history() == ["Hi", "You said yes.", "Done."]


async def _is_not_repeated(thread, cut, graph, point):
    thread.hold(point)
    run = await thread.start(graph)
    [asked] = await run.waiting()
    await thread.answer(asked, "yes")
    await thread.reached(point)
    async for after in cut():
        await _lost(after, run.id)
        assert after.count(point) == 0


@cases
async def a_node_that_has_taken_its_answer_is_not_repeated(thread, cut):
    await _is_not_repeated(thread, cut, "asks", "answered")


@cases
async def nor_is_the_step_after_it(thread, cut):
    await _is_not_repeated(thread, cut, "asks", "acted")


@cases
async def nor_is_that_step_in_a_subgraph(thread, cut):
    await _is_not_repeated(thread, cut, "nested", "acted")


async def _tool_is_not_repeated(thread, cut, graph):
    run = await thread.start(graph, "pay", until="paid")
    async for after in cut():
        snapshot = await _lost(after, run.id)
        assert (snapshot["tools"][0]["status"], after.count("paid")) == ("unknown", 0)


@cases
async def a_tool_that_began_is_not_repeated(thread, cut):
    await _tool_is_not_repeated(thread, cut, "agent")


@cases
async def nor_is_a_sync_tool(thread, cut):
    await _tool_is_not_repeated(thread, cut, "sync_tool")


@cases
async def a_cancel_holds(thread, cut):
    run = await thread.start("story", until="middle")
    await thread.wire.ask("cancel", run_id=run.id)
    async for after in cut():
        await _ended(after, run.id, "cancelled")
        assert after.count("middle") == 0


@cases
async def a_state_edit_holds(thread, cut):
    await (await thread.start("chat")).completed()
    note = {"messages": [{"role": "user", "content": "A note"}]}
    await thread.wire.ask("update_state", thread_id=thread.thread_id, values=note)
    async for after in cut():
        assert (await after.history())[-1] == "A note"


@cases
async def a_deletion_holds(thread, cut):
    await (await thread.start("chat")).completed()
    await thread.wire.ask("delete_thread", thread_id=thread.thread_id)
    async for after in cut():
        nack = await after.wire.refused("get_thread", thread_id=thread.thread_id)
        assert nack["code"] == "not_found"
        assert not has_checkpoints(after.server.database)


@cases
async def an_item_that_was_put_in_the_store_is_there(thread, cut):
    item = {"namespace": ["notes"], "key": "last", "value": {"text": "Milk"}}
    url = f"{thread.server.url}/langgraph/store/items"
    (await thread.wire.http.put(url, json=item)).raise_for_status()
    async for after in cut():
        async with after.wire.http.get(
            f"{after.server.url}/langgraph/store/items?namespace=notes&key=last"
        ) as response:
            assert (await response.json())["value"] == item["value"]


@cases
async def a_client_that_has_seen_lost_tokens_is_put_right(thread, cut):
    run = await thread.start("story", until="closing")
    await run.until(lambda: run.text.endswith("The "))
    async for after in cut():
        await _ended(after, run.id)
        # By now the log is longer than the client's cursor.
        again = await after.wire.subscribe(run.id, after=run.seqs[-1])
        drawn = again.snapshot if again.all("snapshot") else fold(again.events, run.snapshot)
        assert _answers(drawn) == STORY


@cases
async def a_page_that_only_appends_is_not_sent_the_answer_again(thread, cut):
    run = await thread.start("story", until="closing")
    await run.until(lambda: run.text.endswith("The "))
    async for after in cut():
        await _ended(after, run.id)
        headers = ACCEPT | {"Last-Event-ID": f"{run.id}:{run.seqs[-1]}"}
        async with after.wire.http.get(f"{after.server.url}/chat", headers=headers) as response:
            names = [message.event async for message in sse_messages(response)]
        assert "token" not in names
        assert names[-1] in ("snapshot", "error")


_ON_A_CHECKPOINT = [
    a_finished_turn_is_in_the_models_history,
    a_decision_finds_the_checkpoint_at_which_it_was_asked,
    nor_is_that_step_in_a_subgraph,
    a_state_edit_holds,
    a_deletion_holds,
]


@pytest.mark.parametrize(
    ("name", "checkpointer"),
    [*((name, "own") for name in cases), *((case.__name__, "stock") for case in _ON_A_CHECKPOINT)],
)
async def test_after_a_power_cut(name, checkpointer, library, spawn, open_wire, tmp_path):
    async def thread_on(folder, **options):
        database = f"sqlite:///{folder / 'runwire.db'}"
        play = Play(open_wire, HoldPoints(folder), None)
        stock = ["--checkpointer", f"sqlite:///{folder / 'stock.db'}"] * (checkpointer == "stock")
        play.server = await spawn(*ARGUMENTS, *stock, cwd=folder, database=database, **options)
        play.server.database = database
        thread = CaseThread(play, "thread")
        await thread.connect()
        return thread

    async def cut():
        await before.server.kill()
        for way, written_back in _WRITTEN_BACK.items():
            print(f"--- Beside what was synced, {way} had reached the disk.")
            _leave(tmp_path / way, tmp_path, written_back)
            after = await thread_on(tmp_path / way, forked=True)
            yield after
            await after.server.kill()

    (tmp_path / "synced").mkdir()
    env = {"LD_PRELOAD": str(library), "SYNCED_FOLDER": str(tmp_path / "synced")}
    before = await thread_on(tmp_path, env=env)
    await cases[name](before, cut)
