"""A socket's commands run at the same time, and in order where one could affect another."""

import asyncio
import itertools
import json
import random

import pytest

from runwire import JwtAuth
from runwire.access.identity import OBSERVE
from runwire.commands import dispatch
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import Gate, eventually

EDIT = {"messages": [{"role": "user", "content": "edited"}]}

_ids = itertools.count()


class SlowFactory:
    """Once `gate` is set, a read or an edit of state waits there for its graph."""

    def __init__(self):
        self.gate = None
        self.graph = chat_graph(ScriptedModel("Done"))

    async def make(self):
        if self.gate:
            await self.gate.wait()
        return self.graph


async def post(wire, command, /, **data):
    """Send a command, and return its id without waiting for the reply."""
    command_id = f"p{next(_ids)}"
    await wire.socket.send_str(json.dumps({"id": command_id, "command": command, "data": data}))
    return command_id


async def result(wire, command_id):
    reply = await wire.expect("ack", "nack", id=command_id)
    assert reply["event"] == "ack", reply
    return reply["data"]


def is_answered(wire, command_id):
    return any(each.get("id") == command_id for each in wire.received)


def texts(state):
    return [message["content"] for message in state["values"]["messages"]]


@pytest.fixture
def factory():
    return SlowFactory()


@pytest.fixture
def speaking():
    return Gate()


@pytest.fixture
async def wire(serve, open_wire, factory, speaking):
    """Its thread `slow` has had one turn, and now waits for its graph."""
    chat = chat_graph(ScriptedModel(["Before ", speaking, "after"]))
    wire = await open_wire(await serve({"slow": factory.make, "chat": chat}))
    await (await wire.start(graph="slow", thread_id="slow", message="Hi")).completed()
    factory.gate = Gate()
    return wire


async def test_other_runs_go_on_during_a_slow_edit(wire, factory, speaking, database):
    watch = await wire.watch()
    streaming = await wire.start(graph="chat", message="Hi")
    await streaming.shows("Before ")
    edit = await post(wire, "update_state", thread_id="slow", values=EDIT)
    await factory.gate.reached()

    speaking.open()
    await streaming.completed()
    await watch.sees(streaming.id, "completed")
    await (await wire.start(graph="chat", message="Another")).completed()
    await wire.ask("ping")

    assert not is_answered(wire, edit)
    factory.gate.open()
    await result(wire, edit)


@pytest.mark.parametrize("reads", [1, 200])
async def test_a_cancel_does_not_wait_for_reads_of_another_thread(wire, factory, reads):
    run = await wire.start(graph="chat", message="Hi")
    await run.shows("Before ")
    asked = [await post(wire, "get_state", thread_id="slow") for _ in range(reads)]
    await factory.gate.reached(min(reads, 32))

    await wire.ask("cancel", run_id=run.id)

    await run.ended()
    assert run.names[-1] == "cancelled"
    assert factory.gate.arrivals == min(reads, 32)
    factory.gate.open()
    assert [texts(await result(wire, each)) for each in asked] == [["Hi", "Done"]] * reads


async def test_a_cancel_takes_its_start_past_a_read_of_their_own_thread(wire, factory, database):
    read = await post(wire, "get_state", thread_id="slow")
    await factory.gate.reached()
    start = await post(wire, "start", thread_id="slow", run_id="r2", message="Again")

    stopping = await wire.ask("cancel", run_id="r2")

    assert stopping["status"] in ("cancelling", "cancelled")
    assert is_answered(wire, start)
    assert not is_answered(wire, read)
    factory.gate.open()
    assert texts(await result(wire, read)) == ["Hi", "Done"]


async def test_reads_and_changes_of_one_thread_keep_their_order(wire, factory, database):
    before = await post(wire, "get_state", thread_id="slow")
    await post(wire, "update_state", thread_id="slow", values=EDIT)
    after = await post(wire, "get_state", thread_id="slow")
    await post(wire, "delete_thread", thread_id="slow")
    gone = await post(wire, "get_thread", thread_id="slow")
    listed = await post(wire, "list_threads")
    await factory.gate.reached()
    await wire.ask("ping")
    assert factory.gate.arrivals == 1

    factory.gate.open()

    assert texts(await result(wire, before)) == ["Hi", "Done"]
    assert texts(await result(wire, after)) == ["Hi", "Done", "edited"]
    assert (await wire.expect("nack", id=gone))["data"]["code"] == "not_found"
    assert (await result(wire, listed))["items"] == []


async def test_a_list_or_a_watch_behind_a_slow_edit_holds_up_no_other_thread(
    wire, factory, speaking
):
    speaking.open()
    await post(wire, "update_state", thread_id="slow", values=EDIT)
    listed = await post(wire, "list_threads")
    await post(wire, "watch")

    run = await wire.start(graph="chat", message="Hi")
    await run.completed()

    await wire.until(lambda: any(e["event"] == "run" for e in wire.received), "the watch")
    assert not is_answered(wire, listed)
    factory.gate.open()
    await result(wire, listed)


async def test_an_ack_that_is_late_still_comes_before_its_events(
    wire, open_wire, speaking, monkeypatch, database
):
    late = Gate()
    execute = dispatch.execute

    async def slow_to_return(server, user, command):
        answer = await execute(server, user, command)
        if command.name in ("cancel", "start"):
            await late.wait()
        return answer

    stopped = await wire.start(graph="chat", message="Hi")
    other = await wire.start(graph="chat", message="Hi")
    await stopped.shows("Before ")
    watch = await wire.watch()
    monkeypatch.setattr(dispatch, "execute", slow_to_return)
    sent_at = len(wire.received)
    cancel = await post(wire, "cancel", run_id=stopped.id)
    start = await post(wire, "start", graph="chat", message="New")
    await late.reached(2)

    speaking.open()
    await other.completed()
    await watch.sees(other.id, "completed")
    heard_of = {e.get("run_id") or e["data"].get("run_id") for e in wire.received[sent_at:]}
    assert heard_of == {other.id}

    late.open()
    await result(wire, cancel)
    await stopped.ended()
    await watch.sees(stopped.id, "cancelled")
    await watch.sees((await result(wire, start))["run_id"], "completed")


@pytest.mark.parametrize("politely", [True, False])
async def test_changes_sent_just_before_a_close_take_effect(
    serve, open_wire, http, factory, politely
):
    server = await serve({"slow": factory.make})
    wire = await open_wire(server)
    await (await wire.start(thread_id="slow", message="Hi")).completed()
    factory.gate = Gate()
    socket = await http.ws_connect(f"{server.url}/ws")
    edit = {"command": "update_state", "data": {"thread_id": "slow", "values": EDIT}}
    await socket.send_json(edit)
    await socket.send_json(edit)
    await factory.gate.reached()
    closing = asyncio.create_task(socket.close() if politely else http.close())
    await wire.ask("ping")
    await wire.ask("ping")
    assert closing.done() != politely

    factory.gate.open()
    await closing

    async def has_both():
        return texts(await wire.ask("get_state", thread_id="slow"))[2:] == ["edited", "edited"]

    assert await (has_both() if politely else eventually(has_both))


async def test_starts_at_once_cannot_pass_the_limit_on_subscriptions(
    serve, open_wire, speaking, database
):
    chat = chat_graph(ScriptedModel([speaking, "Hello"]))
    wire = await open_wire(await serve({"chat": chat}, max_subscriptions=3))

    sent = [await post(wire, "start", message="Hi") for _ in range(8)]

    replies = [await wire.expect("ack", "nack", id=each) for each in sent]
    assert [each["event"] for each in replies].count("ack") == 3
    assert len((await wire.ask("list_runs"))["items"]) == 3


async def test_too_many_unanswered_reads_are_refused(serve, open_wire, factory):
    wire = await open_wire(await serve({"slow": factory.make}, command_burst=5, command_rate=10**6))
    run = await wire.start(thread_id="slow", message="Hi")
    await run.completed()
    factory.gate = Gate()
    for _ in range(5):
        await post(wire, "get_state", thread_id="slow")

    refusal = await wire.refused("get_state", thread_id="slow")

    assert (refusal["code"], refusal["retryable"]) == ("rate_limited", True)
    assert "unanswered" in refusal["message"]
    assert await wire.ask("cancel", run_id=run.id) == {"status": "completed"}


async def test_a_feed_that_opens_late_gets_the_rights_of_the_newest_token(
    serve, open_wire, factory, speaking
):
    chat = chat_graph(ScriptedModel(["Before ", speaking, "after"]))
    server = await serve({"slow": factory.make, "chat": chat}, auth=JwtAuth(SECRET))
    alice = await open_wire(server, token=mint("alice"))
    olga = await open_wire(server, token=mint("olga", OBSERVE, "runwire:state:write"))
    await (await olga.start(graph="slow", thread_id="slow", message="Hi")).completed()
    factory.gate = Gate()
    await post(olga, "update_state", thread_id="slow", values=EDIT)
    watching = await post(olga, "watch")

    await olga.ask("auth", token=mint("olga"))
    await result(olga, watching)
    speaking.open()
    theirs = await alice.start(graph="chat", message="Hi")
    await theirs.completed()
    await (await olga.start(graph="chat", message="Hi")).completed()

    assert theirs.id not in json.dumps(olga.received)


@pytest.mark.parametrize("seed", range(3))
async def test_a_burst_of_commands_gets_the_replies_that_one_at_a_time_would(
    serve, open_wire, database, seed
):
    """No model ever answers, so only the commands decide what exists."""
    wire = await open_wire(await serve({"chat": chat_graph(ScriptedModel([Gate()]))}))
    chance = random.Random(seed)
    runs_of = {thread_id: [] for thread_id in "abc"}
    expected = []
    for number in range(80):
        thread_id = chance.choice("abc")
        runs = runs_of[thread_id]
        match chance.choice(["start", "start", "list_runs", "get_run", "delete_thread"]):
            case "start":
                data = {"thread_id": thread_id, "message": "Hi", "if_busy": "enqueue"}
                expected.append((await post(wire, "start", run_id=f"r{number}", **data), "ack"))
                runs.append(f"r{number}")
            case "list_runs":
                expected.append((await post(wire, "list_runs", thread_id=thread_id), set(runs)))
            case "get_run":
                run_id = f"r{chance.randrange(max(0, number - 8), number + 8)}"
                exists = any(run_id in each for each in runs_of.values())
                sent = await post(wire, "get_run", run_id=run_id)
                expected.append((sent, "ack" if exists else "nack"))
            case "delete_thread":
                sent = await post(wire, "delete_thread", thread_id=thread_id)
                expected.append((sent, "ack" if runs else "nack"))
                runs.clear()

    for command_id, outcome in expected:
        reply = await wire.expect("ack", "nack", id=command_id)
        if isinstance(outcome, set):
            assert {run["run_id"] for run in reply["data"]["items"]} == outcome
        else:
            assert reply["event"] == outcome, reply
