"""Sync code that hangs holds threads, but only a share of them."""

import asyncio
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send
from structlog.testing import capture_logs

from runwire.thread_pool import ThreadPool, charged_to
from tests.security.tokens import mint
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import Gate, eventually

MAX_LEGS = 2
THREADS = 4 * MAX_LEGS + 32


def fan_out(node):
    """More tasks at once than the server has threads."""
    builder = StateGraph(MessagesState).add_node("work", node)
    return builder.add_conditional_edges(START, lambda state: [Send("work", state)] * (THREADS + 5))


def sync_nodes(gate):
    return fan_out(lambda state: gate.block())


def calls_in_threads(gate):
    async def work(state):
        await asyncio.gather(*(asyncio.to_thread(gate.block) for _ in range(THREADS + 5)))

    return chain(work)


def sync_chat():
    return chat_graph(ScriptedModel("Hello."), sync=True)


async def abandon(wire, gate, held):
    """Start the graph `hangs`, and cancel it once that many threads are held in all."""
    run = await wire.start(graph="hangs", message="Hi")
    await gate.reached(held)
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")
    return run


@pytest.mark.parametrize("hanging", [sync_nodes, calls_in_threads])
async def test_one_users_abandoned_threads_delay_only_that_user(
    serve_with_auth, open_wire, http, hanging
):
    gate = Gate()
    server = await serve_with_auth({"hangs": hanging(gate), "chat": sync_chat}, max_legs=MAX_LEGS)
    ann = await open_wire(server, token=mint("ann"))
    with capture_logs() as records:
        await abandon(ann, gate, THREADS // 2)
    hers = await ann.start(graph="chat", message="Hi")
    await hers.next("node", status="started")

    await turn(await open_wire(server, token=mint("bob")), graph="chat")

    assert (gate.arrivals, hers.text) == (THREADS // 2, "")
    [record] = [each for each in records if each["event"] == "threads_exhausted"]
    assert (record["account"], record["held"]) == ("user ann", THREADS // 2)
    assert (await http.get(f"{server.url}/ready")).status == 200
    gate.open()
    await hers.completed()
    assert gate.arrivals == THREADS // 2, "a call of the cancelled run was made after all"


async def test_with_no_auth_each_conversation_has_its_share(serve, open_wire):
    gate = Gate()
    wire = await open_wire(
        await serve({"hangs": sync_nodes(gate), "chat": sync_chat}, max_legs=MAX_LEGS)
    )
    await abandon(wire, gate, THREADS // 2)
    await turn(wire, graph="chat")


async def test_a_server_with_no_thread_left_is_not_ready_but_does_its_own_work(
    serve, open_wire, http, monkeypatch
):
    async def in_a_thread(saver, *checkpoint):
        return await asyncio.to_thread(saver.put, *checkpoint)

    monkeypatch.setattr(InMemorySaver, "aput", in_a_thread)
    gate = Gate()
    graphs = {"hangs": sync_nodes(gate), "chat": chat_graph(ScriptedModel("Hello."))}
    server = await serve(graphs, max_legs=MAX_LEGS, checkpointer="memory://")
    wire = await open_wire(server)
    for held in (20, 30, 35, 38, 39, THREADS):
        await abandon(wire, gate, held)

    async def ready_gives(status):
        return (await http.get(f"{server.url}/ready")).status == status

    await eventually(lambda: ready_gives(503))
    assert await asyncio.to_thread(int, "1") == 1
    await turn(wire, graph="chat")
    gate.open()
    await eventually(lambda: ready_gives(200))


def test_whoever_holds_the_fewest_gets_the_next_thread():
    pool = ThreadPool(4)
    gates = [Gate() for _ in range(4)]
    for account, gate in zip(("ann", "ann", "bob", "cy"), gates, strict=True):
        with charged_to(account):
            pool.submit(gate.block)
    with charged_to("ann"):
        anns = pool.submit(int)
    with charged_to("dee"):
        dees = pool.submit(int, "x")
    gates[3].open()
    assert isinstance(dees.exception(timeout=30), ValueError)
    assert not anns.done()
    Gate.open_all()
    assert anns.result(timeout=30) == 0


@pytest.mark.slow
async def test_a_thread_that_hangs_does_not_keep_an_embedding_program_from_exiting():
    program = """
import asyncio, threading
from runwire.thread_pool import ThreadPool, charged_to

async def main():
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPool(4))
    began = threading.Event()
    with charged_to("ann"):
        loop.run_in_executor(None, lambda: began.set() or threading.Event().wait(60))
    began.wait()

asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
    assert await asyncio.wait_for(process.wait(), 45) == 0
