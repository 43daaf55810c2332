"""Graphs that ran somewhere else first, and ways to look at their threads."""

from copy import copy
from dataclasses import dataclass

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.types import interrupt

from tests.support.model import Call, ScriptedModel
from tests.support.turns import settled

APPROVE = {"decisions": [{"type": "approve"}]}


@dataclass
class Old:
    saver: object
    url: str

    def running(self, graph):
        graph = copy(graph)
        graph.checkpointer = self.saver
        return graph

    async def say(self, graph, *turns, thread_id="t", configurable=None, **options):
        """Each turn is a message, or else the graph's input."""
        config = {"configurable": {"thread_id": thread_id, **(configurable or {})}}
        for turn in turns:
            given = {"messages": [("user", turn)]} if isinstance(turn, str) else turn
            await self.running(graph).ainvoke(given, config, **options)


def recalling(history):
    return "Heard " + ", ".join(message.text for message in history if message.type == "human")


def shop(done, **options):
    """An agent with a tool that the middleware asks about, one that asks, and one that does not."""

    def refund(order: str) -> str:
        """Refund an order."""
        done.append(f"refund {order}")
        return "private result"

    def wire(to: str) -> str:
        """Wire money."""
        answer = interrupt({"to": to})
        done.append(f"wire {to} {answer}")
        return "private result"

    def look(order: str) -> str:
        """Look an order up."""
        done.append(f"look {order}")
        return "private result"

    def reply(history):
        match history[-1].text:
            case "Refund":
                return ["I will ask.", Call("refund", {"order": "A1"})]
            case "Look":
                return Call("look", {"order": "private argument"})
            case "Wire":
                wires = [Call("wire", {"to": name}) for name in ("ann", "bob")]
                return [*wires, Call("look", {"order": "A1"})]
        return recalling(history)

    return create_agent(
        ScriptedModel(reply),
        [refund, wire, look],
        system_prompt="private prompt",
        middleware=[HumanInTheLoopMiddleware({"refund": True})],
        **options,
    )


async def transcript(wire, thread_id="t", **options):
    """The texts of each run."""
    thread = await wire.ask("get_thread", thread_id=thread_id, **options)
    return [[message["text"] for message in run["messages"]] for run in thread["runs"]]


async def waiting(wire, thread_id="t"):
    """A thread's last run, followed from its beginning, and its open approvals."""
    last = (await wire.ask("get_thread", thread_id=thread_id))["runs"][-1]
    assert last["status"] == "waiting"
    run = await wire.subscribe(last["run_id"], after=0)
    return run, await run.waiting()


async def answer(wire, value, thread_id="t"):
    """Give each open question this answer, and return the snapshot of the completed run."""
    run, cards = await waiting(wire, thread_id)
    await wire.ask("resume", answers={card["approval_id"]: value for card in cards})
    return await settled(wire, run)
