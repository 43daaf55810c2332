"""What the servers of these tests serve. Only their processes import it.

Each graph passes named points. So does the server: see `commit_points.py`.
"""

import asyncio
import os
import signal
import time
from contextlib import ExitStack

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_config, get_store
from langgraph.types import interrupt

from runwire import NodePolicy, Policy, ToolPolicy
from tests.recovery import commit_points
from tests.recovery.databases import jammed_log
from tests.recovery.hold_points import HoldPoints
from tests.support.graphs import chain, chat_node
from tests.support.model import Call, ScriptedModel, words
from tests.support.waiting import Gate

_points = HoldPoints(".")
_until_killed = ExitStack()
commit_points.add(_points)


def _thread_id():
    return get_config()["configurable"]["thread_id"]


async def _pass(point):
    await _points.pass_(_thread_id(), point)


class _Point(Gate):
    """A point in the middle of a model's reply."""

    def __init__(self, name):
        self._name = name

    async def wait(self):
        await _pass(self._name)


class _Pause(Gate):
    async def wait(self):
        await asyncio.sleep(0.03)


def _says(*steps):
    return chat_node(ScriptedModel(list(steps)))


def _said(text):
    return {"messages": [AIMessage(text)]}


async def canned(state):
    return _said("Canned.")


_opening = ("opening", _says("Once upon ", _Point("opening"), "a time."))
_middle = ("middle", _says("Then came ", _Point("middle"), "the wolf."))
_closing = ("closing", _says("The ", _Point("closing"), "end."))

chat = chain(_opening)
story = chain(_opening, ("inner", chain(_middle, canned).compile()), _closing)


async def pay() -> str:
    """Move money."""
    await _pass("paid")
    return "paid"


async def look_up() -> str:
    """Read something."""
    await _pass("looked up")
    return "found"


def _uses_the_tool_named(history):
    """Like a strict provider, it refuses a history with an unanswered call."""
    calls = [call["id"] for message in history for call in getattr(message, "tool_calls", ())]
    assert calls == [message.tool_call_id for message in history if message.type == "tool"]
    if history[-1].type == "human" and history[-1].text in ("pay", "look_up"):
        return ["One ", _Point("calling"), "moment.", Call(history[-1].text)]
    return ["That is ", _Point("answering"), "all."]


def _agent(reply, *middleware, **options):
    return create_agent(ScriptedModel(reply), [pay, look_up], middleware=middleware, **options)


@wrap_tool_call
async def _losing_the_result(request, handler):
    await handler(request)
    await _pass("returned")
    raise RuntimeError("The receipt could not be filed.")


_asking = HumanInTheLoopMiddleware({"pay": True})
agent = _agent(_uses_the_tool_named)
careful = _agent(_uses_the_tool_named, _asking)
guarded = _agent(_uses_the_tool_named)
careless = _agent(_uses_the_tool_named, _losing_the_result)
careless_inside = chain(
    ("inner", _agent(_uses_the_tool_named, _losing_the_result, checkpointer=True))
)


@tool("pay")
def _pay_in_a_thread() -> str:
    """Move money."""
    asyncio.run(_pass("paid"))
    return "paid"


def pay_by_hand(state):
    return _said(_pay_in_a_thread.invoke({}))


sync_tool = chain(pay_by_hand)


def _slowly(history):
    def paced(text):
        return [step for word in words(text) for step in (word, _Pause())]

    if history[-1].type == "tool":
        return paced("That is settled, one way or the other.")
    return [
        *paced("Let me see what can be done here."),
        *[Call("pay")] * (history[-1].text == "pay"),
    ]


paced = _agent(_slowly, _asking)


async def ask(state):
    answer = interrupt("Shall I?")
    await _pass("answered")
    return _said(f"You said {answer}.")


async def act(state):
    await _pass("acted")
    return _said("Done.")


async def ask_twice(state):
    return _said(f"{interrupt('First?')} and {interrupt('Second?')}")


async def ask_briefly(state):
    interrupt({"question": "Quick?", "expires_in": float(state["messages"][-1].text)})


asks = chain(ask, act)
asks_safely = chain(ask, act)
nested = chain(("inner", chain(ask, act).compile()))
twice = chain(ask_twice)
deadline = chain(ask_briefly)


async def jam(state):
    """Stop the log from taking anything more, the news that this node began included."""
    _until_killed.enter_context(jammed_log(state["messages"][-1].text))
    return _said("Unlogged.")


async def die(state):
    await _pass("dying")
    os.kill(os.getpid(), signal.SIGKILL)


async def block(state):
    await _pass("blocking")
    time.sleep(float(state["messages"][-1].text))  # noqa: ASYNC251
    return _said("Unblocked.")


async def remember(state):
    """Say what any thread last told this graph."""
    before = await get_store().aget(("notes",), "last")
    await get_store().aput(("notes",), "last", {"text": state["messages"][-1].text})
    return _said(before.value["text"] if before else "Nothing yet.")


jams = chain(jam, _closing)
dies = chain(_opening, die)
blocks = chain(block)
remembers = chain(remember)

POLICIES = {
    "guarded": Policy(tools={"pay": ToolPolicy(required_scope="payments")}),
    "agent": Policy(tools={"look_up": ToolPolicy(safe=True)}),
    "asks_safely": Policy(nodes={"ask": NodePolicy(safe=True), "act": NodePolicy(safe=True)}),
}
