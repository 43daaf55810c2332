"""Runwire's own checkpointer gives back what LangGraph's does, and stores far less."""

import asyncio
import operator
import random
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from os.path import commonprefix
from typing import Annotated
from uuid import UUID

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt

from runwire.graphs.checkpoints.own import recent
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.graphs.serializers import protect
from runwire.graphs.state.thread_state import ThreadState
from runwire.store import states, threads
from runwire.store.opening import open_database
from runwire.store.rows import Thread
from runwire.transports.requests import SERVER
from tests.recovery.databases import rows
from tests.support.graphs import chain, chat_graph
from tests.support.model import Call, ScriptedModel
from tests.support.turns import answers, settled, turn
from tests.support.versions import DELTA_CHANNEL
from tests.support.waiting import Gate


@pytest.fixture
async def saver(database, stack):
    saver = Saver(await stack.enter_async_context(open_database(database)))
    protect(saver, None)
    return saver


async def test_it_passes_langgraphs_conformance_suite(saver):
    @checkpointer_test(name="Runwire")
    async def made():
        yield saver

    report = await validate(made)
    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()


@dataclass
class Ticket:
    number: int


ODD = [
    *(None, True, 1, 1.0, -0.0, float("inf"), 2**63, "", "nul\0", b"\0"),
    *((1, 2), {1, 2}, deque([1]), {1: "a"}, {}, [], [[]], UUID(int=1), Decimal("1.10")),
    *(datetime(2020, 1, 1, tzinfo=UTC), Ticket(1), "long " * 200, b"long " * 200),
]
LENGTHS = (1, 15, 16, 17, 32, 33, 255, 256, 257, 300)


def odd_value(chance, depth=0):
    kind = chance.choice(["one", "list", "same", "dict", "deep"] if depth < 2 else ["one"])
    length = chance.choice(LENGTHS if depth == 0 else LENGTHS[:4])
    if kind == "list":
        return [odd_value(chance, depth + 1 + (length > 40)) for _ in range(length)]
    if kind == "same":  # Python takes these for equal.
        return [chance.choice([1, 1.0, True])] * length
    if kind == "dict":
        return {f"k{n}": odd_value(chance, 2) for n in chance.sample(range(400), length)}
    value = chance.choice(ODD)
    for _ in range(15 if kind == "deep" else 0):
        value = {"in": [value, "x" * 500]}
    return value


def _extend(notes, batches):
    return [*notes, *(note for batch in batches for note in batch)]


class State(MessagesState):
    seed: int
    odd: object
    notes: Annotated[list, operator.add]


class WithDeltas(MessagesState):
    seed: int
    odd: object
    notes: Annotated[list, DeltaChannel(_extend, snapshot_frequency=3)]


def restless(state_class):
    """A builder whose nodes do what `seed` decides, the same on any checkpointer."""

    async def change(state):
        seed, messages = state["seed"], state["messages"]
        chance = random.Random(seed)
        update = {"odd": odd_value(chance), "messages": []}
        if len(messages) > 1 and chance.random() < 0.7:
            edited = chance.choice(messages)
            edited.content += " (edited in place)"
            edited.additional_kwargs["by"] = chance.choice([1, 1.0, True])
        if len(messages) > 1 and chance.random() < 0.4:
            update["messages"].append(RemoveMessage(chance.choice(messages).id))
        added = range(chance.choice(LENGTHS[:7]) if len(messages) < 256 else 2)
        update["messages"] += [AIMessage(f"Answer {n}", id=f"{seed}-{n}") for n in added]
        if chance.random() < 0.2:
            update["notes"] = Overwrite([seed])
        sends = [Send("sent", {"n": n, "all": messages}) for n in range(chance.randrange(3))]
        return Command(update=update, goto=sends)

    async def sent(given):
        return {"notes": [[given["n"], len(given["all"])]]}

    async def ask(state):
        return {"odd": interrupt("Sure?")} if state["seed"] % 3 == 0 else {}

    class Inner(MessagesState):
        seed: int
        odd: object

    inner = chain(ask, state=Inner).compile()
    return chain(change, ("inner", inner), state=state_class).add_node(sent)


async def play(builder, saver, seed):
    """Return all that can be read after some turns, answers, forks and edits."""
    chance = random.Random(seed)
    thread = {"configurable": {"thread_id": f"t{seed}"}}
    root = {"configurable": {"thread_id": f"t{seed}", "checkpoint_ns": ""}}

    def graph():
        job = saver.for_one_job("chat", None) if isinstance(saver, Saver) else saver
        return builder.compile(job)

    results = []
    for _ in range(3 if seed == 0 else 6):
        history = [saved async for saved in saver.alist(root, limit=4)]
        number = chance.randrange(10**6)
        given = {"messages": [HumanMessage("Hi", id=f"h{number}")], "seed": number}
        config = chance.choice(history).config if history and chance.random() < 0.4 else thread
        if (await graph().aget_state(thread)).interrupts:
            given, config = Command(resume=number), thread
        elif history and chance.random() < 0.3:
            config = await graph().aupdate_state(config, {"notes": [number]}, as_node="inner")
        result = await graph().ainvoke(given, config, durability="sync")
        results.append({key: value for key, value in result.items() if key != "__interrupt__"})
    history = [state async for state in graph().aget_state_history(thread)]
    places = {state.config["configurable"]["checkpoint_id"]: n for n, state in enumerate(history)}
    for state in history:
        parent = (
            state.parent_config and places[state.parent_config["configurable"]["checkpoint_id"]]
        )
        tasks = [(each.name, each.result, len(each.interrupts)) for each in state.tasks]
        results.append((state.values, state.next, state.metadata["step"], parent, tasks))
    every = [saved async for saved in saver.alist(thread)]
    for saved in sorted(every, key=lambda saved: saved.checkpoint["id"]):
        if saved.config["configurable"]["checkpoint_ns"]:
            results.append(sorted(saved.checkpoint["channel_values"].items()))
    return [repr(each) for each in results]  # Unlike `==`, this tells 1 from 1.0.


@pytest.mark.parametrize("state", [State, pytest.param(WithDeltas, marks=DELTA_CHANNEL)])
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_a_graph_cannot_tell_it_from_the_stock_checkpointer(saver, state, seed):
    await saver.database.write(partial(threads.add, thread=Thread(f"t{seed}", "ann", 0, 0)))
    stock = InMemorySaver(serde=saver.serde)
    own, expected = [await play(restless(state), each, seed) for each in (saver, stock)]
    # To show the difference between two whole states would take pytest minutes.
    for ours, theirs in zip(own, expected, strict=True):
        at = len(commonprefix([ours, theirs]))  # noqa: RUF071
        assert ours[max(0, at - 200) : at + 200] == theirs[max(0, at - 200) : at + 200]


async def test_a_subgraph_reads_with_its_own_allow_list(saver):
    """As in LangGraph's strict mode, where each graph adds the classes of its state."""
    await saver.database.write(partial(threads.add, thread=Thread("t", "ann", 0, 0)))
    saver.serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    job = saver.for_one_job("chat", None)
    checkpoint = empty_checkpoint() | {"channel_values": {"kept": Ticket(1)}}
    config = await job.aput({"configurable": {"thread_id": "t"}}, checkpoint, {}, {})
    assert await job.with_allowlist([(__name__, "Ticket")]).aget(config) == checkpoint


def look_up(name: str) -> str:
    """Look a name up."""
    return f"result for {name}."


def agent():
    def reply(history):
        if history[-1].type == "tool":
            return f"answer {len(history)}."
        return [Call("look_up", {"name": f"{len(history)}{each}"}) for each in "ab"]

    return create_agent(ScriptedModel(reply), [look_up])


def functional():
    @task
    async def answer(messages):
        return AIMessage(f"answer {len(messages)}.", id=f"a{len(messages)}")

    @entrypoint()
    async def chat(given, *, previous=None):
        messages = add_messages(previous or [], given["messages"])
        messages = [*messages, await answer(messages)]
        return entrypoint.final(value={"messages": messages}, save=messages)

    return chat


def joining():
    """With a join that waits for a longer branch, a deferred node, Sends and a question."""

    def saying(text):
        async def node(_):
            return {"messages": [("ai", text)]}

        return node

    async def ask(_):
        interrupt("Sure?")

    builder = StateGraph(MessagesState).add_node(ask).add_node("last", saying("last"), defer=True)
    for name in ("a", "b", "b2", "join", "sent"):
        builder.add_node(name, saying(name))
    for edge in [(START, "a"), (START, "b"), ("b", "b2"), (["a", "b2"], "join"), ("a", "last")]:
        builder.add_edge(*edge)
    builder.add_conditional_edges("join", lambda state: [Send("sent", state)] * 2)
    return builder.add_edge("sent", "ask")


class Rows(MessagesState):
    messages: Annotated[list, operator.add]


def not_messages():
    return chain(("note", lambda _: {"messages": [{"row": 1}]}), state=Rows)


GRAPHS = {
    "agent": agent,
    "agent as a subgraph": lambda: chain(("inner", agent())),
    "functional": functional,
}


@pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)
async def test_each_message_is_stored_once(wire_to, sqlite_url, make):
    wire = await wire_to(make())
    for number in range(5):
        await turn(wire, f"question {number}.", thread_id="t")
    messages = (await wire.ask("get_state", thread_id="t"))["values"]["messages"]
    tables = ("runwire_states", "runwire_state_writes", "runwire_state_parts")
    stored = b"".join(
        row[0] for each in tables for row in rows(sqlite_url, f"SELECT body FROM {each}")
    )
    counts = {each["content"]: stored.count(each["content"].encode()) for each in messages}
    counts.pop("", None)
    assert len(counts) >= 10
    assert counts == dict.fromkeys(counts, 1)


@pytest.mark.parametrize("make", [*GRAPHS.values(), joining, not_messages])
async def test_history_is_the_same_from_outlines_as_from_state(
    wire_to, database, monkeypatch, make
):
    wire = await wire_to(make())
    for _ in range(2):
        run = await wire.start(message="Hi", thread_id="t")
        if make is joining:
            [asked] = await run.waiting()
            update = {"messages": [{"role": "user", "content": "By the way"}]}
            await wire.ask("resume", answers={asked["approval_id"]: True}, update=update)
        await run.ended()
    from_outlines = await wire.ask("get_history", thread_id="t")

    async def none(*_):
        return {}

    monkeypatch.setattr(ThreadState, "outlines", none)
    assert len(from_outlines["checkpoints"]) >= 4
    assert from_outlines == await wire.ask("get_history", thread_id="t")


async def test_a_page_of_history_reads_no_state(wire_to, database, monkeypatch):
    wire = await wire_to(agent())
    for _ in range(5):
        await turn(wire, thread_id="t")
    read = []
    parts = states.parts

    def counting(*given, **named):
        found = parts(*given, **named)
        read.extend(found)
        return found

    monkeypatch.setattr(states, "find", None)
    monkeypatch.setattr(states, "parts", counting)
    [newest] = (await wire.ask("get_history", thread_id="t", limit=1))["checkpoints"]
    assert newest["message_count"] == 25
    assert len(read) < 10
    assert len((await wire.ask("get_history", thread_id="t"))["checkpoints"]) > 20


async def test_a_turn_does_not_fetch_a_long_thread_again_nor_share_its_messages(
    wire_to, database, monkeypatch
):
    def scribble(state):
        first = state["messages"][0]
        first.additional_kwargs["marks"] = first.additional_kwargs.get("marks", 0) + 1
        said = f"{first.additional_kwargs['marks']} of {len(state['messages'])}"
        return {"messages": [AIMessage(said)]}

    fetched, find = [], states.find

    def counting(*given, **named):
        found = find(*given, **named)
        fetched.append(len(found.parts))
        return found

    monkeypatch.setattr(states, "find", counting)
    wire = await wire_to(chain(scribble))
    earlier = [{"role": "user", "content": f"Message {number}"} for number in range(600)]
    await turn(wire, input={"messages": earlier}, thread_id="t")
    run = await turn(wire, thread_id="t")
    assert (answers(run), fetched[-1] > 600) == (["2 of 602"], True)

    for _ in range(2):
        started = await wire.ask("fork", from_run_id=run.id)
        forked = await wire.subscribe(started["run_id"], after=0)
        assert (await settled(wire, forked))["answer"] == "2 of 602"
        assert fetched[-1] < 40
    assert answers(await turn(wire, thread_id="t")) == ["3 of 604"]
    messages = (await wire.ask("get_state", thread_id="t"))["values"]["messages"]
    assert [each["content"] for each in messages[:600]] == [each["content"] for each in earlier]


async def test_a_deleted_threads_messages_leave_the_servers_memory(serve, open_wire):
    server = await serve({"chat": chat_graph(ScriptedModel(lambda _: "Yes"))})
    wire = await open_wire(server)
    at_hand = server.app[SERVER].persistence.saver._recent
    earlier = [{"role": "user", "content": f"Message {number}"} for number in range(40)]
    await turn(wire, input={"messages": earlier}, thread_id="t")
    await turn(wire, thread_id="t")
    assert at_hand.of("chat", "t")
    await wire.ask("delete_thread", thread_id="t")
    assert not at_hand.of("chat", "t")


async def test_messages_that_a_thread_no_longer_has_are_not_kept_at_hand():
    at_hand = recent.Recent()
    at_hand.keep("chat", "t", {"digest": recent.Revived(b"", b"since summarised")})
    at_hand.keep("chat", "t", {})
    assert not at_hand.of("chat", "t")


async def test_an_idle_server_lets_go_of_the_messages_at_hand(monkeypatch):
    """Another server may have deleted their thread."""
    monkeypatch.setattr(recent, "_SECONDS", 0.01)
    at_hand, gone = recent.Recent(), asyncio.Event()
    revived = recent.Revived(b"", b"private words")
    weakref.finalize(revived, gone.set)
    at_hand.keep("chat", "t", {"digest": revived})
    del revived
    async with asyncio.timeout(10):
        await gone.wait()


async def test_many_messages_that_are_at_hand_are_revived_off_the_event_loop(wire_to, monkeypatch):
    revived_on, messages = set(), recent.Revived.messages

    def noting(revived):
        revived_on.add(threading.current_thread())
        return messages(revived)

    monkeypatch.setattr(recent.Revived, "messages", noting)
    wire = await wire_to(chat_graph(ScriptedModel(lambda _: "Yes")))
    for name in "abcd":
        earlier = [{"role": "user", "content": f"{name}{n} " * 3000} for n in range(16)]
        await turn(wire, input={"messages": earlier}, thread_id="t")
    await turn(wire, thread_id="t")
    revived_on.clear()
    await turn(wire, thread_id="t")
    assert revived_on
    assert threading.current_thread() not in revived_on


@DELTA_CHANNEL
async def test_a_large_delta_channel_is_revived_off_the_event_loop(saver, monkeypatch):
    await saver.database.write(partial(threads.add, thread=Thread("t", "ann", 0, 0)))
    notes = [f"{number} " * 10_000 for number in range(40)]
    config = {"configurable": {"thread_id": "t"}}
    graph = chain(("note", lambda _: {"notes": notes}), state=WithDeltas).compile(saver)
    await graph.ainvoke({"seed": 0}, config)
    revived_on, loads = set(), saver.serde.loads_typed

    def noting(data):
        if len(data[1]) > 10_000:
            revived_on.add(threading.current_thread())
        return loads(data)

    monkeypatch.setattr(saver.serde, "loads_typed", noting)
    assert (await graph.aget_state(config)).values["notes"] == notes
    assert revived_on
    assert threading.current_thread() not in revived_on


async def test_a_leg_that_has_lost_its_lease_stores_no_checkpoint(serve, open_wire, database):
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel([gate, "stale words"]))}, lease=600)
    wire = await open_wire(server)
    await wire.start(message="Hi", thread_id="t")
    await gate.reached()
    before = rows(database, "SELECT id FROM runwire_states")
    for table in ("runwire_runs", "runwire_legs"):
        rows(database, f"UPDATE {table} SET lease = 'another server'")
    gate.open()
    await server.stop()
    assert rows(database, "SELECT id FROM runwire_states") == before
    assert "stale" not in str(rows(database, "SELECT body FROM runwire_state_parts"))
