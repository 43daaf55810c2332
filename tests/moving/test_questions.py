"""A question that waited elsewhere can be answered here, and what it leads to happens once."""

import operator
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from runwire import Policy, ToolPolicy, User
from tests.moving.graphs import APPROVE, answer, recalling, shop, transcript, waiting
from tests.support.graphs import chain
from tests.support.model import Call, ScriptedModel
from tests.support.turns import answers, settled, turn


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


@pytest.fixture(params=["checkpointer", "server"])
def asked_at(request, old, serve, open_wire, tmp_path):
    """`await asked_at(graph, *turns)` gives the URL of a source whose thread `t` has had those."""

    async def asked_at(graph, *turns):
        if request.param == "checkpointer":
            await old.say(graph, *turns)
            return old.url
        server = await serve({"chat": graph}, database=f"sqlite:///{tmp_path}/other.db")
        wire = await open_wire(server)
        for each in turns:
            given = {"message": each} if isinstance(each, str) else {"input": each}
            run = await wire.start(thread_id="t", **given)
            await run.until(lambda run=run: run.all("done") or run.all("status", status="waiting"))
        return f"{server.url}/langgraph"

    return asked_at


def _nested(done):
    return chain(("billing", shop(done))).compile()


@pytest.mark.parametrize("make", [shop, _nested])
async def test_an_approved_call_runs_once(make, asked_at, bring, wire_to, database):
    done = []
    imported = await bring(await asked_at(make(done), "Hello", "Refund"), make(done))
    assert (imported.threads, imported.questions) == ({"imported": 1}, 1), imported.said

    wire = await wire_to(make(done))
    run, [card] = await waiting(wire)
    assert card["kind"] == "tools"
    async with wire.http.get(f"{wire.url}/langgraph/threads/t/state") as response:
        assert [each["value"] for each in (await response.json())["interrupts"]] == [card["value"]]
    assert [(tool["name"], tool["status"]) for tool in run.snapshot["tools"]] == [
        ("refund", "waiting")
    ]
    await wire.ask("resume", answers={card["approval_id"]: APPROVE})
    assert [tool["status"] for tool in (await settled(wire, run))["tools"]] == ["done"]
    assert done == ["refund A1"]
    assert (await transcript(wire))[1] == ["Refund", "I will ask.", "Heard Hello, Refund"]
    assert answers(await turn(wire, "More", thread_id="t")) == ["Heard Hello, Refund, More"]


async def test_parallel_questions_get_their_own_answers(asked_at, bring, wire_to):
    done = []
    imported = await bring(await asked_at(shop(done), "Wire"), shop(done))
    assert imported.questions == 2, imported.said
    wire = await wire_to(shop(done))
    run, cards = await waiting(wire)
    await wire.ask("resume", answers={e["approval_id"]: e["value"]["to"].upper() for e in cards})
    assert [tool["status"] for tool in (await settled(wire, run))["tools"]] == ["done"] * 3
    assert sorted(done) == ["look A1", "wire ann ANN", "wire bob BOB"]


@pytest.mark.parametrize(("message", "value"), [("Refund", APPROVE), ("Wire", "yes")])
async def test_a_guard_applies_to_an_old_question(message, value, old, bring, serve, open_wire):
    async def auth(token):
        return User(token, ["money"] if token == "boss" else [])

    done = []
    guard = ToolPolicy(required_scope="money")
    policy = Policy(tools={"refund": guard, "wire": guard})
    await old.say(shop(done), message)
    await bring(old.url, shop(done), policy, owner="ann")

    server = await serve({"chat": shop(done)}, auth, policy={"chat": policy})
    ann, bob, boss = [await open_wire(server, token=name) for name in ("ann", "bob", "boss")]
    assert (await bob.ask("list_threads"))["items"] == []
    run, cards = await waiting(ann)
    given = {card["approval_id"]: value for card in cards}
    assert (await ann.refused("resume", answers=given))["code"] == "forbidden"
    await boss.ask("resume", answers=given)
    await run.completed()
    assert len([each for each in done if not each.startswith("look")]) == len(cards)


async def test_a_rejected_call_does_not_run(asked_at, bring, wire_to):
    done = []
    await bring(await asked_at(shop(done), "Refund"), shop(done))
    snapshot = await answer(await wire_to(shop(done)), {"decisions": [{"type": "reject"}]})
    assert (done, snapshot["tools"][0]["status"]) == ([], "rejected")


async def test_a_node_keeps_the_answers_that_it_has_had(old, bring, wire_to):
    graph = chain(("form", lambda _: {"notes": [*map(interrupt, "abc")]}), state=Notes).compile()
    await old.say(graph, {"notes": []}, Command(resume="first"))
    await bring(old.url, graph)

    wire = await wire_to(graph)
    run, [card] = await waiting(wire)
    assert card["value"] == "b"
    await wire.ask("resume", answers={card["approval_id"]: "second"})
    [card] = await run.waiting()
    assert card["value"] == "c"
    await wire.ask("resume", answers={card["approval_id"]: "third"})
    assert (await run.completed())["output"] == {"notes": ["first", "second", "third"]}


async def test_a_question_that_was_answered_before_a_failure_does_not_wait(old, bring, wire_to):
    def pay(state):
        interrupt("Pay?")
        raise ConnectionError

    graph = chain(pay, state=Notes).compile()
    with pytest.raises(ConnectionError):
        await old.say(graph, {"notes": []}, Command(resume="yes"))
    assert "it was answered before a failure" in (await bring(old.url, graph)).said
    wire = await wire_to(graph)
    [failed] = (await wire.ask("get_thread", thread_id="t"))["runs"]
    assert (failed["status"], failed["approvals"]) == ("failed", [])
    [card] = await (await wire.start("retry", from_run_id=failed["run_id"])).waiting()
    assert card["value"] == "Pay?"


async def test_a_join_and_a_deferred_node_remember_what_has_run(asked_at, bring, wire_to):
    builder = StateGraph(Notes).add_node("ask", lambda _: {"notes": [interrupt("?")]})
    for name in ("early", "first", "beside", "after", "join", "last"):
        builder.add_node(name, lambda _, name=name: {"notes": [name]}, defer=name == "last")
    for start, end in [
        (START, "early"),
        (START, "first"),
        ("first", "ask"),
        ("first", "beside"),
        ("beside", "after"),
        (["early", "ask"], "join"),
        ("early", "last"),
    ]:
        builder.add_edge(start, end)
    graph = builder.compile()
    await bring(await asked_at(graph, {"notes": []}), graph)
    notes = (await answer(await wire_to(graph), "yes"))["output"]["notes"]
    assert sorted(notes) == ["after", "beside", "early", "first", "join", "last", "yes"]


class Order(BaseModel):
    due: date


async def test_a_breakpoint_goes_on_with_the_states_own_objects(asked_at, bring, wire_to):
    class State(TypedDict):
        order: Order
        year: int

    place = ("place", lambda _: {"order": Order(due=date(2030, 1, 2))})
    ship = ("ship", lambda state: {"year": state["order"].due.year})
    graph = chain(place, ship, state=State).compile(interrupt_before=["ship"])
    await bring(await asked_at(graph, {"year": 0}), graph)
    assert (await answer(await wire_to(graph), None))["output"]["year"] == 2030


async def test_a_question_of_an_agent_inside_a_tool_goes_on_where_it_was(old, bring, wire_to):
    done = []

    async def delegate() -> str:
        """Have the shop do it."""
        await shop(done).ainvoke({"messages": [("user", "Look")]})
        await shop(done).ainvoke({"messages": [("user", "Refund")]})
        return "private result"

    graph = create_agent(ScriptedModel(Call("delegate"), recalling), [delegate])
    await old.say(graph, "Go")
    await bring(old.url, graph)
    wire = await wire_to(graph)
    await answer(wire, APPROVE)
    assert done == ["look private argument", "refund A1"]
    assert await transcript(wire) == [["Go", "Heard Go"]]


@pytest.mark.parametrize("asked_at", ["server"], indirect=True)
async def test_a_question_whose_input_a_server_withholds_is_said_to_be_lost(
    asked_at, bring, wire_to
):
    builder = chain(("fan", lambda _: Command(goto=Send("ask", "Sure?"))), state=Notes)
    graph = builder.add_node("ask", lambda given: {"notes": [interrupt(given)]}).compile()
    imported = await bring(await asked_at(graph, {"notes": []}), graph)
    assert "Its question could not be brought: the server does not give" in imported.said
    [run] = (await (await wire_to(graph)).ask("get_thread", thread_id="t"))["runs"]
    assert (run["status"], run["approvals"]) == ("cancelled", [])
