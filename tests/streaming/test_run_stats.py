"""Finding ended runs, and their sums."""

import time

import pytest
from langgraph.types import interrupt

from runwire.commands import run_stats
from runwire.json_values import timestamp
from tests.browser.console import by_name
from tests.recovery.databases import rows
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, Usage
from tests.support.waiting import Gate

NONE = {"completed": 0, "failed": 0, "cancelled": 0, "input_tokens": 0, "output_tokens": 0}


def reply(history):
    return ValueError("boom") if history[-1].text == "Fail" else ["Done", Usage(3, 5)]


@pytest.fixture
async def server(serve, database):
    model = ScriptedModel(reply)
    graphs = {"chat": chat_graph(model), "other": chat_graph(model)}
    return await serve(graphs, by_name, default_graph="chat")


async def ended(wire, message="Hi", **fields):
    run = await wire.start(message=message, **fields)
    await run.ended()
    return run


def backdate(database_url, run_id, seconds, first_token_ms="NULL"):
    facts = f"ended_at = {seconds}, updated_at = {seconds}, first_token_ms = {first_token_ms}"
    rows(database_url, f"UPDATE runwire_runs SET {facts} WHERE id = '{run_id}'")


async def test_runs_are_summed_by_when_they_ended(server, open_wire, database_url, monkeypatch):
    monkeypatch.setattr(run_stats, "_RUNS_AT_ONCE", 2)
    wire = await open_wire(server, token="user-ann")
    for at, first_token_ms in ((999, 1), (1000, 30), (1001, 10), (1999, 900), (1500, 20)):
        backdate(database_url, (await ended(wire)).id, at, first_token_ms)
    backdate(database_url, (await ended(wire, "Fail", graph="other")).id, 3000)
    await ended(wire, thread_id="gone")
    await wire.ask("delete_thread", thread_id="gone")
    await ended(await open_wire(server, token="user-bob"))

    times = [timestamp(each) for each in (1000, 2000, 3000)]
    stats = await wire.ask("get_run_stats", ended_since=times[0], intervals=times)

    four = NONE | {"completed": 4, "input_tokens": 12, "output_tokens": 20}
    four["first_token_ms"] = {"p50": 20, "p95": 900}
    assert stats == {
        "total": four | {"failed": 1},
        "intervals": [four, NONE, NONE | {"failed": 1}],
        "first_ended_at": times[0],
        "last_ended_at": times[2],
    }
    assert (await wire.ask("get_run_stats", graph="other"))["total"] == NONE | {"failed": 1}
    assert await wire.ask("get_run_stats", find="bob") == {"total": NONE, "intervals": []}
    assert (await wire.refused("get_run_stats", intervals=times[::-1]))["code"] == "invalid"


async def test_an_owner_is_found_within_the_period_and_an_id_at_any_time(
    server, open_wire, database_url
):
    ann = await open_wire(server, token="user-ann")
    old = await ended(ann, "Fail", thread_id="old")
    backdate(database_url, old.id, 1000)
    new = await ended(ann)
    await ended(await open_wire(server, token="user-joanna"))
    observer = await open_wire(server, token="user-oz runwire:observe")
    since = timestamp(time.time() - 3600)

    async def found(find):
        page = await observer.ask("list_runs", find=find, ended_since=since)
        total = (await observer.ask("get_run_stats", find=find, ended_since=since))["total"]
        assert total["completed"] + total["failed"] == len(page["items"])
        return [run["run_id"] for run in page["items"]]

    assert await found("ann") == [new.id]
    assert await found("an") == []
    for each in (old.id, "old", old.all("error")[0]["trace_id"]):
        assert await found(each) == [old.id]


async def test_the_first_token_is_timed_unless_a_person_was_asked_before_it(
    serve, open_wire, database
):
    gate = Gate()
    model = ScriptedModel("Done")

    async def answer(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graphs = {
        "held": chat_graph(ScriptedModel(["One ", gate, "two"])),
        "failing": chat_graph(ScriptedModel(["One ", ValueError("boom")])),
        "asking": chain(("ask", lambda state: interrupt("Well?") and None), answer),
    }
    wire = await open_wire(await serve(graphs))

    async def timed(graph):
        return (await wire.ask("get_run_stats", graph=graph))["total"].get("first_token_ms")

    began = time.time()
    held = await wire.start(graph="held", message="Hi")
    await held.shows("One")
    shown_after_ms = 1000 * (time.time() - began)
    await ended(wire, graph="failing")
    asking = await wire.start(graph="asking", message="Hi")
    [asked] = await asking.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: True})
    await asking.shows("Done")
    await asking.completed()
    gate.open()
    await held.completed()

    assert 0 < (await timed("held"))["p50"] <= shown_after_ms
    assert await timed("failing") is not None
    assert await timed("asking") is None


async def test_a_run_leaves_a_reviewers_watch_when_they_have_nothing_more_to_decide(
    serve, open_wire, database
):
    graph = chain(("ask", lambda state: interrupt({"required_scope": "refunds"}) and None))
    server = await serve({"ask": graph}, by_name)
    ann = await open_wire(server, token="user-ann")
    rae = await open_wire(server, token="user-rae refunds")
    watch = await rae.watch()
    decided, stopped = [await ann.start(message="Hi") for _ in range(2)]
    [asked] = (await watch.sees(decided.id, "waiting"))["approvals"]
    await watch.sees(stopped.id, "waiting")

    await rae.ask("resume", answers={asked["approval_id"]: True})
    await ann.ask("cancel", run_id=stopped.id)
    await decided.completed()
    await stopped.ended()
    await rae.ask("ping")

    assert watch.runs == {}
    assert {run["status"] for run in watch.all("run")} <= {"waiting", "queued", "cancelling"}
