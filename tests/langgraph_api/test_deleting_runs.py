"""`runs.delete`."""

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError

from runwire.runs.thinning import run_deletion
from runwire_protocol import Refusal
from tests.langgraph_api.agent import APPROVE, say, steps, texts
from tests.langgraph_api.stored import in_files, row_counts, with_deltas
from tests.support.turns import turn
from tests.support.versions import DELTA_CHANNEL
from tests.support.waiting import eventually

SECRET = "a confidence that is long enough to be stored as a part " * 4


async def said(wire, thread_id="t"):
    transcript = await wire.ask("get_thread", thread_id=thread_id)
    return [run["messages"][0]["text"] for run in transcript["runs"]]


async def test_deleting_the_last_run_erases_its_text_and_goes_on_from_the_one_before(
    serve,
    database,
    checkpointer,
    sdk_for,
    open_wire,
    agent,
    tmp_path,
):
    server = await serve({"agent": agent.graph}, checkpointer=checkpointer)
    sdk, wire = await sdk_for(server), await open_wire(server)
    await turn(wire, "one", thread_id="t")
    history = await sdk.threads.get_history("t", limit=100)
    run = await turn(wire, SECRET, thread_id="t")
    assert (await wire.ask("list_threads", query="confidence"))["items"]

    await sdk.runs.delete("t", run.id)

    await eventually(lambda: not in_files(tmp_path, "confidence"), "its text to be erased")
    with pytest.raises(NotFoundError):
        await sdk.runs.get("t", run.id)
    assert await said(wire) == ["one"]
    assert (await wire.ask("list_threads", query="confidence"))["items"] == []
    assert await sdk.threads.get_history("t", limit=100) == history
    assert texts(await sdk.runs.wait("t", "agent", input=say("two")))[::2] == ["one", "two"]


async def test_deleting_every_run_leaves_an_empty_thread(database, sdk, server, open_wire):
    wire = await open_wire(server)
    runs = [await turn(wire, word, thread_id="t", graph="agent") for word in (SECRET, "two")]
    watch = await wire.watch()
    await sdk.runs.delete("t", runs[0].id)
    assert (await wire.ask("list_threads"))["items"][0]["title"] == "two"
    await watch.until(lambda: "'deleted': True" in str(watch.envelopes))
    await sdk.runs.delete("t", runs[1].id)
    assert await said(wire) == []
    counts = await row_counts(server)
    assert not [name for name in counts if "state" in name or "chunks" in name or "bodies" in name]
    assert texts(await sdk.runs.wait("t", "agent", input=say("three")))[::2] == ["three"]


async def test_the_runs_after_a_deleted_one_follow_its_parent(database, sdk, server, open_wire):
    wire = await open_wire(server)
    first, second, third = [
        await turn(wire, word, thread_id="t", graph="agent") for word in ("one", "two", "three")
    ]
    await sdk.runs.delete("t", second.id)

    assert await said(wire) == ["one", "three"]
    snapshot = await wire.ask("get_run", run_id=third.id)
    assert snapshot["parent_run_id"] == first.id
    assert await (await (await open_wire(server)).subscribe(third.id, after=0)).ended() == snapshot
    await (await wire.start("fork", from_run_id=third.id, message="trois")).ended()
    assert await said(wire) == ["one", "trois"]
    assert (await wire.ask("get_history", thread_id="t"))["checkpoints"]
    result = await sdk.runs.wait("t", "agent", input=say("four"))
    assert texts(result)[::2] == ["one", "two", "trois", "four"]


@DELTA_CHANNEL
async def test_a_later_turn_keeps_the_deltas_that_it_is_built_on(serve, sdk_for):
    sdk = await sdk_for(await serve({"g": with_deltas()}))
    for word in "xy":
        await sdk.runs.wait("t", "g", input={"log": [word]}, if_not_exists="create")
    await sdk.runs.delete("t", (await sdk.runs.list("t"))[-1]["run_id"])
    assert (await sdk.runs.wait("t", "g", input={"log": ["z"]}))["log"] == [*"xayaza"]


async def test_deleting_an_edit_brings_back_the_branch_that_it_replaced(sdk, server, open_wire):
    wire = await open_wire(server)
    first, _ = [await turn(wire, word, thread_id="t", graph="agent") for word in ("one", "two")]
    edit = await wire.start("fork", from_run_id=first.id, message="un")
    await edit.ended()
    await sdk.runs.delete("t", edit.id)
    assert await said(wire) == ["one", "two"]


async def test_an_unfinished_run_is_stopped_first(sdk, thread, agent):
    running = await sdk.runs.create(thread, "agent", input=say("story"))
    queued = await sdk.runs.create(thread, "agent", input=say("next"))
    await agent.gate.reached()
    with pytest.raises(ConflictError, match="under way"):
        await sdk.runs.delete(thread, running["run_id"])
    for run in (queued, running):
        await sdk.runs.delete(thread, run["run_id"])
    assert await sdk.runs.list(thread) == []
    assert (await sdk.threads.get(thread))["status"] == "idle"


async def test_only_the_record_of_a_decision_is_kept(sdk, thread, server, open_wire):
    await sdk.runs.wait(thread, "agent", input=say("email"))
    await sdk.runs.wait(thread, "agent", command={"resume": APPROVE})
    await sdk.runs.delete(thread, (await sdk.runs.list(thread))[0]["run_id"])
    [record] = (await (await open_wire(server)).ask("list_approvals"))["items"]
    assert record["decision"]["outcome"] == "answered"
    assert "value" not in record | record["decision"]
    assert (await sdk.runs.wait(thread, "agent", input=say("email")))["__interrupt__"]
    assert texts(await sdk.runs.wait(thread, "agent", command={"resume": APPROVE}))[-1] == "Done."


async def test_deleting_a_retry_does_not_allow_another(serve, sdk_for):
    def pay(state):
        raise RuntimeError

    sdk = await sdk_for(await serve({"g": steps(pay)}))
    await sdk.runs.wait("t", "g", input={}, if_not_exists="create", raise_error=False)
    await sdk.runs.wait("t", "g", raise_error=False)
    retry, failed = [each["run_id"] for each in await sdk.runs.list("t")]
    with pytest.raises(ConflictError, match="Delete that first"):
        await sdk.runs.delete("t", failed)
    await sdk.runs.delete("t", retry)
    with pytest.raises(ConflictError, match="Fork it"):
        await sdk.runs.create("t", "g")


async def test_the_last_run_stays_if_the_state_before_it_was_pruned(sdk, thread):
    for word in ("one", "two"):
        await sdk.runs.wait(thread, "agent", input=say(word))
    await sdk.http.post("/threads/prune", json={"thread_ids": [thread], "strategy": "keep_latest"})
    with pytest.raises(ConflictError, match="pruned"):
        await sdk.runs.delete(thread, (await sdk.runs.list(thread))[0]["run_id"])


async def test_a_deletion_that_was_cut_off_is_finished_at_the_next_start(
    sdk, thread, server, monkeypatch, tmp_path
):
    async def never(*_):
        raise Refusal("thread_busy", "")

    await sdk.runs.wait(thread, "agent", input=say(SECRET))
    with monkeypatch.context() as patch:
        patch.setattr(run_deletion, "finish", never)
        await sdk.runs.delete(thread, (await sdk.runs.list(thread))[0]["run_id"])
        await server.stop()
    assert in_files(tmp_path, "confidence")
    await server.start()
    await eventually(lambda: not in_files(tmp_path, "confidence"), "its text to be erased")
