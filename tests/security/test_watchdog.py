import asyncio
import gc
import inspect
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import uvloop
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from runwire.monitoring import watchdog
from runwire.monitoring.watchdog import Watchdog
from tests.support.graphs import chain
from tests.support.model import ScriptedModel
from tests.support.turns import turn
from tests.support.waiting import eventually

CONFIG = {"metadata": {"run_id": "r1"}, "configurable": {"thread_id": "t1"}}


class Log(io.StringIO):
    """A log that the loop can be blocked on, until the watchdog writes to it."""

    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def write(self, text):
        if "loop_blocked" in text:
            super().write(text)
            self.written.set()

    def block(self):
        self.line = inspect.currentframe().f_lineno + 1
        assert self.written.wait(30)


@pytest.fixture
def log(log_to):
    return log_to(Log())


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "TICK", 0.02)
    monkeypatch.setattr(watchdog, "BLOCKED_AFTER", 0.5)


def graph_of(name, node):
    return StateGraph(MessagesState).add_node(name, node).add_edge(START, name).compile()


async def watched(work):
    """Await `work` under a watchdog, and return the lag that it reports for the blockage."""
    lags = asyncio.Queue()
    watching = asyncio.create_task(Watchdog(lags.put_nowait).run())
    await lags.get()
    await work()
    while (lag := await lags.get()) < watchdog.BLOCKED_AFTER / 2:
        pass
    watching.cancel()
    await asyncio.wait([watching])
    return lag


def a_node(log):
    async def fetch(state):
        log.block()

    return graph_of("fetch", fetch)


def a_subgraph(log):
    return graph_of("outer", a_node(log))


def a_tool(log):
    @tool
    async def look_up() -> str:
        """Look it up."""
        log.block()
        return "found"

    return graph_of("fetch", ToolNode([look_up]))


@pytest.mark.parametrize(
    ("culprit", "new_loop"),
    [
        (a_node, asyncio.new_event_loop),
        (a_node, uvloop.new_event_loop),
        (a_subgraph, uvloop.new_event_loop),
        (a_tool, asyncio.new_event_loop),
    ],
)
def test_the_log_names_the_node_and_line_that_block_the_loop(log, culprit, new_loop):
    graph = culprit(log)
    call = AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "c1"}])
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(watched(lambda: graph.ainvoke({"messages": [call]}, CONFIG)))
    record = json.loads(log.getvalue().splitlines()[0])
    assert (record["node"], record["run_id"], record["thread_id"]) == ("fetch", "r1", "t1")
    assert (record["file"], record["line"]) == (__file__, log.line)


async def test_blocking_outside_any_node_is_logged_with_its_place_and_the_thread_ends(log):
    async def block():
        log.block()

    await watched(block)
    record = json.loads(log.getvalue())
    assert "node" not in record
    assert (record["file"], record["line"]) == (__file__, log.line)
    await eventually(
        lambda: all(thread.name != "runwire-watchdog" for thread in threading.enumerate()),
        "the watchdog's thread to end",
    )


def sleep():
    time.sleep(0.15)


def compute(seconds=0.15):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def in_a_node(block):
    async def fetch(state):
        block()

    return chain(fetch), "fetch"


def in_middleware(block):
    @wrap_model_call
    async def audit(request, handler):
        block()
        return await handler(request)

    return create_agent(ScriptedModel("Hello."), middleware=[audit]), "model"


def in_a_factory(block):
    async def factory(config):
        if "run_id" in config["configurable"]:
            block()
        return chain(("nothing", lambda state: {}))

    return factory, None


def records_of(log, function):
    """A loaded machine may also have something else logged."""
    first = function.__code__.co_firstlineno
    records = map(json.loads, log.getvalue().splitlines())
    return [r for r in records if r["file"] == __file__ and first < r["line"] < first + 4]


@pytest.mark.parametrize(
    ("place", "block"),
    [(in_a_node, sleep), (in_a_node, compute), (in_middleware, sleep), (in_a_factory, sleep)],
)
async def test_a_short_blockage_is_named(log, wire_to, place, block):
    graph, node = place(block)
    run = await turn(await wire_to(graph))
    [record] = await eventually(lambda: records_of(log, block))
    assert (record["graph"], record.get("node"), record["run_id"]) == ("chat", node, run.id)


async def test_a_line_that_blocks_again_is_counted_and_not_logged(log, wire_to, monkeypatch):
    wire = await wire_to(in_a_node(sleep)[0])
    for _ in range(3):
        await turn(wire)
    assert len(records_of(log, sleep)) == 1
    await asyncio.sleep(0.05)  # For the watchdog's thread to have counted the last.
    monkeypatch.setattr(watchdog, "_QUIET_SECONDS", 0)
    await turn(wire)
    [_, again] = await eventually(lambda: records_of(log, sleep)[1:] and records_of(log, sleep))
    assert again["repeats"] == 2


async def test_a_loop_that_is_busy_with_short_steps_blames_nobody(log, wire_to):
    async def short_step():
        compute(0.002)

    async def busy(state):
        await asyncio.gather(*(short_step() for _ in range(150)))
        for _ in range(150):
            await short_step()
            await asyncio.sleep(0)

    await turn(await wire_to(chain(busy)))
    assert records_of(log, compute) == []


async def test_a_garbage_collection_blames_nobody(log, wire_to):
    class Slow:
        def __del__(self):
            compute()

    def collect():
        garbage = Slow()
        garbage.itself = garbage
        del garbage
        gc.collect(0)

    await turn(await wire_to(in_a_node(collect)[0]))
    assert records_of(log, compute) == []


PAUSED = """
import asyncio, os, signal, time
from langgraph.func import entrypoint
from runwire.graphs.loading.in_use import using_graph
from runwire.monitoring.watchdog import Watchdog

@entrypoint()
async def graph(_):
    time.sleep(0.03)
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(0.015)

async def main():
    watching = asyncio.create_task(Watchdog(float).run())
    with using_graph():
        await graph.ainvoke(1, {"configurable": {"thread_id": "t"}})
    await asyncio.sleep(0.1)

asyncio.run(main())
"""


@pytest.mark.slow
async def test_a_process_that_was_paused_blames_nobody():
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PAUSED, stdout=asyncio.subprocess.PIPE
    )
    await eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    await asyncio.sleep(1.2)
    os.kill(process.pid, signal.SIGCONT)
    printed, _ = await process.communicate()
    assert (process.returncode, b"<string>" in printed) == (0, False)


_A_BUSY_THREAD_IS_READ = """
import gc, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from runwire.monitoring.thread_stack import stack_of

class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0)

def narrow(depth):
    return depth and narrow(depth - 1)

def wide(depth, a=1, b=2, c=3, d=4, e=5):
    return depth and wide(depth - 1)

def read(thread_id):
    names = set()
    for _ in range(1000):
        Garbage()
        names |= {frame.f_code.co_name for frame, _ in stack_of(thread_id)}
    return names

sys.setswitchinterval(1e-5)
gc.set_threshold(8)
reading = ThreadPoolExecutor().submit(read, threading.get_ident())
while not reading.done():
    narrow(20), wide(20)
assert {"narrow", "wide"} <= reading.result()
assert gc.isenabled()
"""


@pytest.mark.slow
def test_a_collection_in_the_middle_of_a_look_corrupts_nothing():
    """In a process of its own, which would otherwise crash or hang on Python 3.11."""
    subprocess.run([sys.executable, "-c", _A_BUSY_THREAD_IS_READ], check=True, timeout=90)
