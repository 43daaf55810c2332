"""A run that makes no progress ends as a retryable `timeout`, and one that makes any goes on."""

import asyncio
import sqlite3
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from runwire import Policy
from tests.steering.actions import cards
from tests.steering.graphs import REFUND, nested
from tests.support.graphs import chain, chat_graph
from tests.support.model import Call, ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import Gate

LIMIT = 0.4
DONE = {"messages": [AIMessage("Done.")]}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("runwire.runs.executor._UNWIND_SECONDS", 0.05)


async def time_out(wire):
    run = await turn(wire, status="failed")
    error = run.snapshot["error"]
    assert (error["code"], error["retryable"]) == ("timeout", True)
    return run


async def outlast_the_limit():
    """Yield often, for twice as long as a run may be idle."""
    for _ in range(20):
        await asyncio.sleep(LIMIT / 10)
        yield


async def wait_despite_cancellation(gate):
    while True:
        with suppress(asyncio.CancelledError):
            return await gate.wait()


def an_async_node(gates):
    async def node(state):
        for gate in gates:
            await gate.wait()
        return DONE

    return chain(node)


def a_node_that_swallows_cancellation(gates):
    async def node(state):
        for gate in gates:
            await wait_despite_cancellation(gate)
        return DONE

    return chain(node)


def a_sync_node(gates):
    def node(state):
        for gate in gates:
            gate.block()
        return DONE

    return chain(node)


def a_subgraph(gates):
    return nested(a_sync_node(gates).compile(), 2)


def a_task(gates):
    @task
    def work():
        for gate in gates:
            gate.block()

    @entrypoint()
    def main(state):
        work().result()
        return DONE

    return main


def a_factory_that_swallows_cancellation(gates):
    async def factory():
        for gate in gates:
            await wait_despite_cancellation(gate)
        return an_async_node([])

    return factory


def a_sync_context_manager(gates):
    @contextmanager
    def factory():
        for gate in gates:
            gate.block()
        yield an_async_node([])

    return factory


def a_factorys_exit(gates):
    @asynccontextmanager
    async def factory():
        yield an_async_node([])
        for gate in gates:
            await gate.wait()

    return factory


@pytest.mark.parametrize(
    "hanging",
    [
        an_async_node,
        a_node_that_swallows_cancellation,
        a_sync_node,
        a_subgraph,
        a_task,
        a_factory_that_swallows_cancellation,
        a_sync_context_manager,
        a_factorys_exit,
    ],
)
async def test_a_run_that_hangs_times_out_and_frees_its_slot_and_thread(wire_to, hanging):
    gates = []
    wire = await wire_to(hanging(gates), idle_timeout=LIMIT, max_legs=1)
    gates.append(Gate())
    said = {"messages": [{"role": "user", "content": "Hi"}]}
    run = await wire.start(input=said)
    error = (await settled(wire, run, "failed"))["error"]
    assert (error["code"], error["retryable"]) == ("timeout", True)
    gates.clear()
    again = await wire.start(input=said, thread_id=run.thread_id)
    await again.completed()


async def test_a_repair_is_kept_though_its_factory_then_hangs(wire_to):
    exits = []

    @asynccontextmanager
    async def factory():
        yield chat_graph(ScriptedModel(["Once upon ", Gate()]))
        for gate in exits:
            await gate.wait()

    wire = await wire_to(factory, idle_timeout=LIMIT)
    exits.append(Gate())
    run = await time_out(wire)
    exits.clear()
    state = await wire.ask("get_state", thread_id=run.thread_id)
    assert state["values"]["messages"][-1]["content"] == "Once upon "


async def test_a_tool_that_hangs_is_unknown_and_its_run_can_be_retried(wire_to, shop):
    shop.gates["refund"] = Gate()
    wire = await wire_to(shop.agent(ScriptedModel(REFUND, "Done.")), Policy(idle_timeout=LIMIT))
    run = await time_out(wire)
    assert cards(run) == {"refund": "unknown"}
    shop.gates.clear()
    await (await wire.start("retry", from_run_id=run.id)).completed()


async def test_a_sync_tool_that_hangs_is_unknown_and_the_next_turn_works(wire_to):
    gate = Gate()

    @tool
    def look_up() -> str:
        """Look it up."""
        gate.block()

    model = ScriptedModel(Call("look_up"), "Hello again.")
    wire = await wire_to(create_agent(model, [look_up]), idle_timeout=LIMIT)
    run = await time_out(wire)
    assert cards(run) == {"look_up": "unknown"}
    await turn(wire, thread_id=run.thread_id)
    assert [message.type for message in model.histories[-1]] == ["human", "ai", "tool", "human"]


class SlowModel(ScriptedModel):
    async def _astream(self, messages, *args, **kwargs):
        async for _ in outlast_the_limit():
            async for chunk in super()._astream(messages):
                yield chunk


async def shown_tokens(state):
    await SlowModel("word ").ainvoke("Hi")


async def hidden_tokens(state):
    await SlowModel("word ").ainvoke("Hi", {"tags": ["nostream"]})


async def custom_writes(state, runtime):
    async for _ in outlast_the_limit():
        runtime.stream_writer({"still": "here"})


def heartbeats(state, runtime):
    for _ in range(20):
        time.sleep(LIMIT / 10)
        runtime.heartbeat()


@pytest.mark.parametrize("node", [shown_tokens, hidden_tokens, custom_writes, heartbeats])
async def test_any_progress_in_a_subgraph_keeps_a_run_going(wire_to, node):
    await turn(await wire_to(nested(chain(node).compile(), 1), idle_timeout=LIMIT))


async def test_a_policy_allows_a_long_silent_step_and_queueing_does_not_count(serve, open_wire):
    async def think(state):
        await asyncio.sleep(2 * LIMIT)

    policy = {"patient": Policy(idle_timeout=60)}
    graphs = {"patient": chain(think), "chat": an_async_node([])}
    wire = await open_wire(await serve(graphs, policy=policy, idle_timeout=LIMIT, max_legs=1))
    runs = [await wire.start(graph=name, message="Hi") for name in graphs]
    for run in runs:
        await run.completed()


async def test_waiting_for_a_person_does_not_count(wire_to):
    def ask(state):
        interrupt("Go on?")

    wire = await wire_to(chain(ask), idle_timeout=LIMIT)
    run = await wire.start(message="Hi")
    await run.waiting()
    await asyncio.sleep(2 * LIMIT)
    await wire.ask("resume", answers={run.all("interrupt")[0]["approval_id"]: True})
    await run.completed()


@pytest.mark.parametrize("file", ["runwire.db", "runwire.checkpoints.db"])
async def test_a_database_that_is_away_does_not_count(serve, open_wire, tmp_path, sqlite_url, file):
    gate = Gate()
    stock = sqlite_url if "checkpoints" in file else None
    server = await serve({"chat": an_async_node([gate])}, idle_timeout=LIMIT, checkpointer=stock)
    run = await (await open_wire(server)).start(message="Hi")
    await gate.reached()
    with closing(sqlite3.connect(tmp_path / file)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        gate.open()
        await asyncio.sleep(3 * LIMIT)
    await run.completed()
