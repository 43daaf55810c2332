"""`threads.prune`, and a thread's own `ttl`."""

from functools import partial

import pytest
from langgraph_sdk.errors import ConflictError
from sqlalchemy import select, text

import runwire
from runwire.graphs.checkpoints.own import deltas, saver, whole_threads
from runwire.graphs.loading.manifest import ThreadTtl
from runwire.graphs.storage import Storage
from runwire.store import tables
from runwire.transports.requests import SERVER
from tests.langgraph_api.agent import APPROVE, asking, noting, say, steps, texts
from tests.langgraph_api.stored import (
    read,
    state_bytes,
    with_deltas,
    with_memory,
)
from tests.support.turns import turn
from tests.support.versions import DELTA_CHANNEL
from tests.support.waiting import eventually

A_MOMENT = 0.001
"""In minutes."""


async def keep_latest(sdk, *thread_ids):
    body = {"thread_ids": thread_ids, "strategy": "keep_latest"}
    assert await sdk.http.post("/threads/prune", json=body) == {"pruned_count": len(thread_ids)}


async def stored_checkpoints(server, thread_id):
    saver = server.app[SERVER].persistence.saver
    return len([None async for _ in saver.alist({"configurable": {"thread_id": thread_id}})])


async def test_pruning_deletes_the_threads_that_exist(sdk, thread):
    kept = (await sdk.threads.create())["thread_id"]
    body = {"thread_ids": [thread, "none", thread]}
    assert await sdk.http.post("/threads/prune", json=body) == {"pruned_count": 1}
    assert [each["thread_id"] for each in await sdk.threads.search()] == [kept]


async def test_keeping_the_latest_leaves_one_checkpoint_the_transcript_and_the_next_turn(
    serve,
    database,
    checkpointer,
    sdk_for,
    open_wire,
    agent,
):
    server = await serve({"agent": agent.graph}, checkpointer=checkpointer)
    sdk, wire = await sdk_for(server), await open_wire(server)
    runs = [await turn(wire, word, thread_id="t") for word in ("one", "two")]
    transcript = await wire.ask("get_thread", thread_id="t")

    await keep_latest(sdk, "t")

    assert await stored_checkpoints(server, "t") == len(await sdk.threads.get_history("t")) == 1
    assert await wire.ask("get_thread", thread_id="t") == transcript
    refusal = await wire.refused("fork", from_run_id=runs[1].id)
    assert (refusal["code"], "pruned" in refusal["message"]) == ("conflict", True)
    third = await turn(wire, "three", thread_id="t")
    await (await wire.start("fork", from_run_id=third.id, message="trois")).ended()
    assert texts((await sdk.threads.get_state("t"))["values"])[::2] == ["one", "two", "trois"]


@pytest.mark.parametrize("stock", [False, True])
async def test_what_only_old_checkpoints_held_is_erased(serve, database, sdk_for, stock):
    def note(state):
        return {"note": f"draft {len(state['log'])} " * 500, "log": [{"kept": "x" * 500}]}

    graph = steps(("inner", steps(noting("a"))), note, lambda state: {})
    server = await serve({"g": steps(("outer", graph))}, checkpointer=database if stock else None)
    sdk = await sdk_for(server)
    await sdk.threads.create(thread_id="t")
    for _ in range(3):
        last = await sdk.runs.wait("t", "g", input={"log": []})
    before = await state_bytes(server)
    await keep_latest(sdk, "t")
    assert (await sdk.threads.get_state("t"))["values"] == last
    assert await stored_checkpoints(server, "t") == 1
    if not stock:
        assert await state_bytes(server) < before / 3
    elif database.startswith("postgresql"):
        blobs = await read(server, text("SELECT channel FROM checkpoint_blobs"))
        assert len(blobs) == len(set(blobs))
        assert await read(server, text("SELECT 1 FROM checkpoint_writes")) == []


@DELTA_CHANNEL
async def test_a_delta_channel_keeps_its_value(serve, database, checkpointer, sdk_for):
    server = await serve({"g": with_deltas()}, checkpointer=checkpointer)
    sdk = await sdk_for(server)
    await sdk.threads.create(thread_id="t")
    expected = []
    for words in ("uvwxy", "z"):
        for word in words:
            expected += [word, "a"]
            assert (await sdk.runs.wait("t", "g", input={"log": [word]}))["log"] == expected
        await keep_latest(sdk, "t")
        assert (await sdk.threads.get_state("t"))["values"]["log"] == expected
        # Only Runwire's own checkpointer can be given a snapshot in the place of its ancestors.
        assert await stored_checkpoints(server, "t") <= (1 if checkpointer is None else 9)


@pytest.fixture(params=[(saver, "delta_history"), (deltas, "_nodes")], ids=["early", "late"])
async def pruned_during_the_next_read(request, serve, database, sdk_for, monkeypatch):
    """A client, whose thread `t` is pruned after its head is read and before its ancestors are."""
    sdk = await sdk_for(await serve({"g": with_deltas()}))
    for word in "xyz":
        await sdk.runs.wait("t", "g", input={"log": [word]}, if_not_exists="create")
    read = getattr(*request.param)

    async def after_pruning(*arguments):
        monkeypatch.setattr(*request.param, read)
        await keep_latest(sdk, "t")
        return await read(*arguments)

    monkeypatch.setattr(*request.param, after_pruning)
    return sdk


@DELTA_CHANNEL
async def test_two_prunings_at_once_keep_a_delta_channels_value(pruned_during_the_next_read):
    sdk = pruned_during_the_next_read
    await keep_latest(sdk, "t")
    assert (await sdk.threads.get_state("t"))["values"]["log"] == [*"xayaza"]


@DELTA_CHANNEL
async def test_a_state_that_is_pruned_while_it_is_read_is_whole(pruned_during_the_next_read):
    state = await pruned_during_the_next_read.threads.get_state("t")
    assert state["values"]["log"] == [*"xayaza"]


async def test_a_subgraph_keeps_its_memory(serve, checkpointer, sdk_for):
    server = await serve({"g": with_memory()}, checkpointer=checkpointer)
    sdk = await sdk_for(server)
    await sdk.threads.create(thread_id="t")
    for word in ("x", "y", "skip"):
        await sdk.runs.wait("t", "g", input={"say": word})
    before = await stored_checkpoints(server, "t")
    await keep_latest(sdk, "t")
    await keep_latest(sdk, "t")
    assert await stored_checkpoints(server, "t") < before / 2
    assert (await sdk.runs.wait("t", "g", input={"say": "z"}))["heard"] == [*"xyz"]


async def test_a_subgraph_keeps_its_memory_when_a_run_is_deleted_after_pruning(
    serve, checkpointer, sdk_for
):
    server = await serve({"g": with_memory()}, checkpointer=checkpointer)
    sdk = await sdk_for(server)
    await sdk.runs.wait("t", "g", input={"say": "x"}, if_not_exists="create")
    await keep_latest(sdk, "t")
    await sdk.runs.wait("t", "g", input={"say": "y"})
    await sdk.runs.delete("t", (await sdk.runs.list("t"))[0]["run_id"])
    assert await stored_checkpoints(server, "t") == 2  # The root graph's, and the subgraph's.
    assert (await sdk.runs.wait("t", "g", input={"say": "z"}))["heard"] == [*"xz"]


async def test_a_question_in_a_subgraph_can_still_be_answered(serve, checkpointer, sdk_for):
    graph = steps(("inner", steps(noting("a"), asking("b"))))
    sdk = await sdk_for(await serve({"g": graph}, checkpointer=checkpointer))
    await sdk.threads.create(thread_id="t")
    for answer in (1, 2):
        await sdk.runs.wait("t", "g", input={"log": []})
        await keep_latest(sdk, "t")
        result = await sdk.runs.wait("t", "g", command={"resume": answer})
        assert result["log"][-2:] == ["a", f"b={answer}"]


async def test_the_last_turn_can_still_be_rolled_back(sdk, thread):
    await sdk.runs.wait(thread, "agent", input=say("one"))
    await sdk.runs.wait(thread, "agent", input=say("email"))
    await keep_latest(sdk, thread)
    waiting, _ = await sdk.runs.list(thread)
    await sdk.runs.cancel(thread, waiting["run_id"], wait=True, action="rollback")
    assert texts(await sdk.runs.wait(thread, "agent", input=say("two")))[::2] == ["one", "two"]


async def test_a_failed_last_run_can_be_retried_and_asks_again_but_an_earlier_one_cannot(
    serve, sdk_for, open_wire
):
    failures = [RuntimeError(), RuntimeError()]

    def pay(state):
        if failures:
            raise failures.pop()
        return {"log": ["paid"]}

    server = await serve({"g": steps(asking("a"), pay)})
    sdk = await sdk_for(server)
    await sdk.threads.create(thread_id="t")
    for _ in range(2):
        await sdk.runs.wait("t", "g", input={"log": []})
        await sdk.runs.wait("t", "g", command={"resume": 1}, raise_error=False)
    await keep_latest(sdk, "t")
    earliest = (await sdk.runs.list("t"))[-1]["run_id"]
    refusal = await (await open_wire(server)).refused("retry", from_run_id=earliest)
    assert "pruned" in refusal["message"]
    assert (await sdk.runs.wait("t", "g"))["__interrupt__"]
    assert (await sdk.runs.wait("t", "g", command={"resume": 2}))["log"] == ["a=1", "a=2", "paid"]


async def test_a_part_that_a_new_turn_uses_again_is_not_erased(database, sdk, thread, monkeypatch):
    again = say("again " * 100, id="m")
    await sdk.runs.wait(thread, "agent", input=again)
    await sdk.threads.update_state(
        thread, {"messages": [{"type": "human", "content": "", "id": "m"}]}
    )
    used_parts = whole_threads._used_parts

    async def with_a_turn_meanwhile(*arguments):
        used = await used_parts(*arguments)
        await sdk.runs.wait(thread, "agent", input=again)
        return used

    monkeypatch.setattr(whole_threads, "_used_parts", with_a_turn_meanwhile)
    with pytest.raises(ConflictError, match="changed meanwhile"):
        await keep_latest(sdk, thread)
    assert texts((await sdk.threads.get_state(thread))["values"])[0] == "again " * 100


async def test_an_edit_cannot_store_a_checkpoint_whose_parts_were_pruned_meanwhile(
    database, sdk, thread, monkeypatch
):
    long, short = say("long " * 100, id="m"), say("short", id="m")
    await sdk.runs.wait(thread, "agent", input=long)
    earlier = (await sdk.threads.get_state(thread))["checkpoint"]
    await sdk.threads.update_state(thread, short)
    aput = saver.Saver.aput

    async def after_pruning(*arguments):
        monkeypatch.setattr(saver.Saver, "aput", aput)
        await keep_latest(sdk, thread)
        return await aput(*arguments)

    monkeypatch.setattr(saver.Saver, "aput", after_pruning)
    with pytest.raises(ConflictError, match="pruned"):
        await sdk.threads.update_state(thread, say("more"), checkpoint=earlier)
    await keep_latest(sdk, thread)
    assert texts((await sdk.threads.get_state(thread))["values"])[0] == "short"


async def test_a_refusal_after_some_were_pruned_names_them(sdk, thread, agent):
    await sdk.runs.wait("idle", "agent", input=say("one"), if_not_exists="create")
    await sdk.runs.create(thread, "agent", input=say("story"))
    await agent.gate.reached()
    with pytest.raises(ConflictError, match="under way") as raised:
        await keep_latest(sdk, "idle", thread)
    body = raised.value.response.json()
    assert (body["done"], body["cause"]) == (["idle"], "thread_busy")


async def test_a_thread_is_deleted_when_its_own_ttl_has_passed(serve, database, sdk_for, agent):
    server = await serve({"agent": agent.graph}, poll_interval=0.02)
    sdk = await sdk_for(server)
    await sdk.threads.create(thread_id="stays", ttl=60)
    await sdk.threads.create(thread_id="plain")
    await sdk.runs.wait("waits", "agent", input=say("email"), if_not_exists="create")
    await sdk.threads.update("waits", metadata={}, ttl=A_MOMENT)
    await sdk.threads.create(thread_id="goes", ttl=2 * A_MOMENT)

    async def left_are(*thread_ids):
        return {each["thread_id"] for each in await sdk.threads.search()} == {*thread_ids}

    await eventually(lambda: left_are("stays", "plain", "waits"))
    await sdk.runs.wait("waits", "agent", command={"resume": APPROVE})
    await server.restart()
    await eventually(lambda: left_are("stays", "plain"))

    async def only_its_row_is_left():
        return await read(server, select(tables.thread_lifetimes.c.thread_id)) == [("stays",)]

    await eventually(only_its_row_is_left)
    ttl = (await sdk.http.get("/threads/stays", params={"include": "ttl"}))["ttl"]
    assert (ttl["strategy"], ttl["ttl_minutes"]) == ("delete", 60)


async def test_a_ttl_can_keep_the_latest_after_each_use(serve, sdk_for, agent):
    sdk = await sdk_for(await serve({"agent": agent.graph}, poll_interval=0.02))
    await sdk.threads.create(thread_id="t", ttl={"ttl": A_MOMENT, "strategy": "keep_latest"})

    async def is_pruned():
        return len(await sdk.threads.get_history("t")) == 1

    for word in ("one", "two"):
        result = await sdk.runs.wait("t", "agent", input=say(word))
        await eventually(is_pruned)
    assert texts(result)[::2] == ["one", "two"]


async def test_a_threads_ttl_cannot_outlast_the_servers_setting(serve, sdk_for, agent):
    sdk = await sdk_for(await serve({"agent": agent.graph}, thread_ttl=0.2, poll_interval=0.02))
    await sdk.threads.create(ttl=60)

    async def is_gone():
        return not await sdk.threads.count()

    await eventually(is_gone)


async def test_a_threads_ttl_takes_the_place_of_the_projects_default(
    serve, sdk_for, agent, monkeypatch
):
    default = ThreadTtl(default_ttl=3 * A_MOMENT, sweep_interval_minutes=A_MOMENT)
    with_default = partial(runwire.create_app, storage=Storage(thread_ttl=default))
    monkeypatch.setattr(runwire, "create_app", with_default)
    sdk = await sdk_for(await serve({"agent": agent.graph}))
    await sdk.threads.create(thread_id="stays", ttl=60)
    await sdk.threads.create(thread_id="goes")

    async def one_is_gone():
        return await sdk.threads.count() < 2

    await eventually(one_is_gone)
    assert [each["thread_id"] for each in await sdk.threads.search()] == ["stays"]
