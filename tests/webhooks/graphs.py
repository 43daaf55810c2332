"""A graph for servers in other processes too. What the person says chooses its course."""

from langgraph.types import interrupt

from tests.support.graphs import chain

PRIVATE = "a-private-word"


def act(state):
    said = state["messages"][-1].text
    if said.startswith("fail"):
        raise RuntimeError(PRIVATE)
    answer = interrupt({"question": PRIVATE}) if said.startswith("ask") else PRIVATE
    return {"messages": [("assistant", f"Done: {answer}")]}


graph = chain(act).compile()
