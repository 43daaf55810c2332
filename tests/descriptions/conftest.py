import pytest
from langgraph.types import interrupt

from runwire import JwtAuth
from tests.security.tokens import SECRET
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, Usage


def ask(state):
    return {"messages": [("ai", interrupt("Go on?"))]}


@pytest.fixture
def auth():
    return JwtAuth(SECRET)


@pytest.fixture
async def server(serve, auth):
    graphs = {
        "chat": chat_graph(ScriptedModel(["Hello there", Usage(3, 5)])),
        "asking": chain(ask).compile(),
        "failing": chat_graph(ScriptedModel(ValueError("boom"))),
    }
    return await serve(graphs, auth, default_graph="chat")


@pytest.fixture
def served(server, http):
    """`await served("openapi.json")`, with no token."""

    async def served(name):
        async with http.get(f"{server.url}/{name}", raise_for_status=True) as response:
            return await response.json()

    return served
