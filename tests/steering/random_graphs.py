"""Graphs made from a seed, which keep their own log of what they did.

A `Step` describes a node, and `Builder` makes a graph of steps. Each tool call has a ticket, such
as `turn0/agent2/1.0`: the turn, the step, and the call's round and place. A call that is made
again has the same ticket, so the log shows what happened twice.
"""

import itertools
from dataclasses import dataclass, field
from typing import Annotated
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import push_message
from langgraph.prebuilt import ToolNode
from langgraph.types import CachePolicy, interrupt

from runwire import Policy, ToolPolicy
from tests.support.graphs import asking_in
from tests.support.model import Call, ScriptedModel
from tests.support.versions import INSTALLED_MODES
from tests.support.waiting import Gate

SPEAKING = ["stream", "rebuild", "grade", "note", "push", "cached"]
CHANGING = ["remove", "edit"]
CALLING = ["tool_node", "agent", "careful_agent", "careful_agent", "by_hand", "direct"]
TOOLS = ["pay", "confirm", "delegate", "careful_delegate"]
POLICY = Policy(
    tools=dict.fromkeys(TOOLS, ToolPolicy(summary="{ticket}", failure="{ticket}")),
    optional_names=set(TOOLS),
)
"""So that each card names its ticket."""


@dataclass(frozen=True)
class Step:
    kind: str
    name: str
    sync: bool = False
    variant: bool = False
    """Each kind has two forms."""
    rounds: tuple[tuple[str, ...], ...] = ()
    """The tools that its model calls, in one reply after another."""
    reuses_ids: bool = False
    steps: tuple["Step", ...] = ()


def random_steps(dice):
    numbers = itertools.count()

    def step(depth):
        groups = [SPEAKING, CHANGING, CALLING, ["ask"], ["nest", "fan"]]
        [group] = dice.choices(groups, [4, 2, 4, 1, 2 if depth < 2 else 0])
        kind = dice.choice(group)
        name = f"{kind}{next(numbers)}"
        sync, variant, reuses_ids = (dice.random() < 0.4 for _ in range(3))
        if kind in ("nest", "fan"):
            count = dice.randint(1 if kind == "nest" else 2, 3)
            return Step(kind, name, steps=tuple(step(depth + 1) for _ in range(count)))
        if kind not in CALLING:
            return Step(kind, name, sync, variant)
        rounds = tuple(
            tuple(dice.choices(TOOLS, [8, 2, 1, 1], k=dice.randint(1, 2)))
            for _ in range(dice.randint(1, 2) if "agent" in kind else 1)
        )
        return Step(kind, name, sync, variant, rounds, reuses_ids)

    return tuple(step(0) for _ in range(dice.randint(1, 4)))


@dataclass
class Record:
    """What the graph did, and what it was told, on whichever server."""

    log: list[tuple[str, str, str]] = field(default_factory=list)
    """In order: `acted`, `approved`, `rejected` or `deployed`, with a run's id and a ticket."""
    heard: list[tuple[str, str]] = field(default_factory=list)
    """Each question, with the one that its answer was meant for."""
    numbers: itertools.count = field(default_factory=itertools.count)
    cache: InMemoryCache = field(default_factory=InMemoryCache)


class State(MessagesState):
    note: Annotated[str, lambda _, new: new]


class Builder:
    """Builds the graph of one server. `point(may_fail)` returns a gate to wait at, or None.

    Once `deployed`, questions are worded differently, and agents have lost their middleware.
    """

    def __init__(self, record, point, *, deployed):
        self.killed = False
        self._record = record
        self._point = point
        self._deployed = deployed

    def graph(self, steps):
        if len(steps) == 1 and "agent" in steps[0].kind:
            return self._agent(steps[0])
        builder = StateGraph(State)
        ends = [START]
        for step in steps:
            nodes = self._nodes(step)
            for stage in nodes:
                for name, node, options in stage:
                    builder.add_node(name, node, **options)
                    builder.add_edge(ends if len(ends) > 1 else ends[0], name)
                ends = [name for name, _, _ in stage]
        return builder.compile(cache=self._record.cache)

    def _nodes(self, step):
        """A list of stages. The nodes of a stage run side by side."""
        match step.kind:
            case "fan":
                return [[self._branch(each) for each in step.steps]]
            case "nest":
                return [[(step.name, self.graph(step.steps), {})]]
            case "agent" | "careful_agent":
                return [[(step.name, self._agent(step), {})]]
            case "tool_node":
                call = (step.name, self._node(step, self._call), {})
                return [[call], [(f"{step.name}_tools", ToolNode(self._tools(step)), {})]]
            case "cached":
                policy = CachePolicy(key_func=lambda _: step.name)
                body = self._rebuild if step.variant else self._stream
                return [[(step.name, self._node(step, body), {"cache_policy": policy})]]
        return [[(step.name, self._node(step, getattr(self, f"_{step.kind}")), {})]]

    def _branch(self, step):
        # Two removals of one message would fail, and no message may come between call and result.
        if step.kind in ("fan", "tool_node", "remove"):
            return step.name, self.graph([step]), {}
        return self._nodes(step)[0][0]

    def _node(self, step, body):
        async def node(state):
            await self._pass(step)
            update = await body(step, state)
            await self._pass(step)
            return update

        return (lambda state: _at_once(node(state))) if step.sync else node

    async def _stream(self, step, state):
        return {"messages": [await self._say(step, state)]}

    async def _rebuild(self, step, state):
        reply = await self._say(step, state)
        return {"messages": [AIMessage(reply.text + " [1]" * step.variant)]}

    async def _grade(self, step, state):
        replies = [await self._say(step, state), await self._say(step, state)]
        return {"messages": [replies[step.variant]], "note": "graded"}

    async def _note(self, step, state):
        reply = await self._say(step, state)
        return {} if step.variant else {"note": reply.text}

    async def _push(self, step, state):
        message = AIMessage(f"{step.name} pushes", id=str(uuid4()))
        push_message(message, state_key=None if step.variant else "messages")

    async def _remove(self, step, state):
        removals = [RemoveMessage(each.id) for each in _plain_replies(state)[-1:]]
        return {"messages": removals + [AIMessage("I take that back.")] * step.variant}

    async def _edit(self, step, state):
        last = _plain_replies(state)[-1:]
        for message in last:
            message.content = f"{step.name} has edited this"
        return {"messages": state["messages"] if step.variant else last}

    async def _ask(self, step, state):
        ticket = f"{_turn(state['messages'])}/{step.name}"
        draft = await self._say(step, state)
        for part in ["second", "first"] if self._deployed else ["first", "second"]:
            self._interrupt(f"{ticket}/{part}", is_stamped=step.variant and part == "first")
        return {"messages": [draft]}

    async def _call(self, step, state):
        return {"messages": [await _invoke(step, self._model(step), state["messages"])]}

    async def _by_hand(self, step, state):
        tools = {tool.name: tool for tool in self._tools(step)}
        written = (await self._call(step, state))["messages"]
        for call in written[0].tool_calls:
            if step.variant:
                result = await _invoke(step, tools[call["name"]], call["args"])
                written.append(ToolMessage(result, tool_call_id=call["id"]))
            else:
                written.append(await _invoke(step, tools[call["name"]], call))
            await self._pass(step)
        return {"messages": written}

    async def _direct(self, step, state):
        """Invoke tools for no call of a model's."""
        tools = {tool.name: tool for tool in self._tools(step)}
        for call in _calls(step, _turn(state["messages"]), 0):
            await _invoke(step, tools[call.name], call.args)
            await self._pass(step)

    def _agent(self, step):
        middleware = []
        if step.kind == "careful_agent" and not self._deployed:
            middleware = [asking_in(INSTALLED_MODES[-step.variant], {"pay": True})]
        return create_agent(self._model(step), self._tools(step), middleware=middleware)

    def _tools(self, step):
        async def pay(ticket: str):
            await self._pass(step)
            self._act(ticket)
            await self._pass(step, may_fail=False)
            return "paid"

        async def confirm(ticket: str):
            return await pay(ticket) if self._interrupt(ticket)["yes"] else "declined"

        async def delegate(ticket: str, *middleware):
            inner = Step("agent", "inner", step.sync, False, (("pay",),), step.reuses_ids)
            agent = create_agent(self._model(inner), self._tools(inner), middleware=middleware)
            await _invoke(step, agent, {"messages": [("user", ticket)]})
            self._act(ticket)
            return "delegated"

        bodies = {
            "pay": pay,
            "confirm": confirm,
            "delegate": delegate,
            "careful_delegate": lambda ticket: delegate(
                ticket, HumanInTheLoopMiddleware({"pay": True})
            ),
        }
        return [_tool(name, bodies[name], step.sync) for name in {*itertools.chain(*step.rounds)}]

    def _model(self, step):
        def reply(history):
            turn = _turn(history)
            made = [call["args"] for each in history for call in getattr(each, "tool_calls", ())]
            rounds = (_calls(step, turn, number) for number in range(len(step.rounds)))
            calls = next((calls for calls in rounds if calls[0].args not in made), [])
            if calls and step.variant:
                return calls
            # Some texts are alike, so that none can tell which message is which.
            ending = "the same." if step.reuses_ids else f"{next(self._record.numbers)}."
            return ["I say ", _Point(self._gate), ending, *calls]

        return ScriptedModel(reply)

    async def _say(self, step, state):
        return await _invoke(step, self._model(step), state["messages"])

    def _interrupt(self, ticket, *, is_stamped=False):
        question = f"{ticket} {'after' if self._deployed else 'before'} the deploy?"
        stamp = {"at": next(self._record.numbers)} if is_stamped else {}
        answer = interrupt({"question": question, "ticket": ticket, **stamp})
        self._record.heard.append((question, answer["question"]))
        return answer

    def _act(self, ticket):
        self._require_alive()
        self._record.log.append(("acted", get_config()["metadata"]["run_id"], ticket))

    async def _pass(self, step, *, may_fail=True):
        if gate := self._gate(may_fail):
            gate.block() if step.sync else await gate.wait()

    def _gate(self, may_fail=True):
        self._require_alive()
        return self._point(may_fail)

    def _require_alive(self):
        if self.killed:
            raise ProcessLookupError("This server was killed, so its code does nothing more.")


class _Point(Gate):
    """A point in the middle of a model's reply."""

    def __init__(self, find_gate):
        self._find_gate = find_gate

    async def wait(self):
        if gate := self._find_gate():
            await gate.wait()

    def block(self):
        if gate := self._find_gate():
            gate.block()


def _calls(step, turn, number):
    return [
        Call(
            name,
            {"ticket": f"{turn}/{step.name}/{number}.{place}"},
            f"call_{place}" if step.reuses_ids else None,
        )
        for place, name in enumerate(step.rounds[number])
    ]


def _tool(name, body, sync):
    def run(ticket: str):
        return _at_once(body(ticket))

    async def arun(ticket: str):
        return await body(ticket)

    schema = {"type": "object", "properties": {"ticket": {"type": "string"}}}
    code = {"func": run} if sync else {"coroutine": arun}
    return StructuredTool(name=name, description=name, args_schema=schema, **code)


async def _invoke(step, runnable, given):
    return runnable.invoke(given) if step.sync else await runnable.ainvoke(given)


def _at_once(coroutine):
    """Run the body of a sync step, which is written as a coroutine but never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("a sync step has suspended")


def _turn(history):
    return next(each.text for each in reversed(history) if each.type == "human")


def _plain_replies(state):
    return [each for each in state["messages"] if each.type == "ai" and not each.tool_calls]
