"""Graphs and readers that the client's tests share."""

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, echo


def echoing():
    return chat_graph(ScriptedModel(echo))


def saying(*steps):
    return chat_graph(ScriptedModel(list(steps)))


def asking(question="Which colour?", **options):
    """Return a graph that asks, and then says the `repr` of the answer."""

    async def ask(state):
        return {"messages": [AIMessage(f"Got {interrupt(question, **options)!r}.")]}

    return chain(ask).compile()


async def read(run, until=None):
    """Return the run's envelopes, to its end or to the first event named `until`."""
    envelopes = []
    async for envelope in run:
        envelopes.append(envelope)
        if envelope["event"] == until:
            break
    return envelopes


def text_of(envelopes):
    return "".join(e["data"]["text"] for e in envelopes if e["event"] == "token")


def is_gapless(envelopes):
    return [e["seq"] for e in envelopes] == list(range(1, len(envelopes) + 1))
