"""Graphs for a traced server, which make spans of their own. All their text has `SECRET` in it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from langgraph_sdk import get_client
from opentelemetry import trace

from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, Usage

SECRET = "hunter2"
span = trace.get_tracer("theirs").start_as_current_span
model = ScriptedModel([f"It is {SECRET}", Usage(3, 5)], metadata={"ls_model_name": "small"})


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(SECRET)]


@tool
def look_up(order: str):
    """Look an order up."""
    with span("in the tool"):
        return Shelf().invoke(order)[0].page_content


@tool
async def hang():
    """Never return."""
    with span("hanging"):
        pass
    await asyncio.Event().wait()


def calling(chosen, **arguments):
    calls = chat_node(ScriptedModel(Call(chosen.name, arguments)))
    return chain(("agent", calls), ("tools", ToolNode([chosen]))).compile()


def _first(state):
    with span("in a sync node"):
        pass


_inner = chain(("first", _first), ("second", chat_node(model))).compile()


async def _outer(state):
    await model.ainvoke(SECRET)
    with span("after the model"):
        await _inner.ainvoke(state)
        with span("after the subgraph"):
            pass
    await _inner.ainvoke(state)
    await look_up.ainvoke({"order": SECRET})
    with span("last"):
        pass


def _threaded(state, config):
    with ThreadPoolExecutor() as pool:
        pool.submit(model.invoke, SECRET, config).result()
    model.generate([state["messages"]] * 2, callbacks=config["callbacks"])


def _beside():
    arrived = asyncio.Barrier(2)

    def node(name):
        async def wait(state):
            await arrived.wait()
            with span(f"in {name}"):
                pass

        return wait

    graph = StateGraph(MessagesState).add_node("a", node("a")).add_node("b", node("b"))
    return graph.add_edge(START, "a").add_edge(START, "b").compile()


def _ask(state):
    return {"messages": [("ai", interrupt(f"Is it {SECRET}?"))]}


def _fail(state):
    raise ValueError(SECRET)


async def _delegate(state):
    await get_client().runs.wait(None, "chat", input={"messages": [SECRET]})


@task
async def _step():
    return (await model.ainvoke(SECRET)).text


@entrypoint()
async def functional(given):
    return await _step()


chat = chat_graph(model)
agent = calling(look_up, order=SECRET)
hanging = calling(hang)
nested = chain(("outer", _outer), ("inner", _inner)).compile()
threaded = chain(("threaded", _threaded)).compile()
beside = _beside()
asking = chain(("ask", _ask)).compile()
failing = chain(("fail", _fail)).compile()
delegating = chain(("delegate", _delegate)).compile()
