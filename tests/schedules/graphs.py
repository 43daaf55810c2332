"""Graphs that say what they were given."""

from typing import TypedDict

import pytest
from httpx import HTTPStatusError
from langgraph.func import entrypoint

from tests.support.graphs import chain

YEARLY = "0 3 1 7 *"
HOUR = 3600


class Seen(TypedDict, total=False):
    topic: str
    seen: dict


def look(state, config, runtime):
    plain = {k: v for k, v in config["configurable"].items() if isinstance(v, str | int)}
    return {
        "seen": {
            "configurable": plain,
            "context": runtime.context,
            "metadata": dict(config["metadata"]),
            "tags": config.get("tags"),
            "recursion_limit": config.get("recursion_limit"),
        }
    }


spy = chain(look, state=Seen).compile()


class Notebook:
    """A graph that is no chat, as one that forms memories is. It notes its input and its user."""

    def __init__(self):
        self.inputs = []
        self.users = []

        @entrypoint()
        async def graph(given: dict, config) -> str:
            self.inputs.append(given)
            self.users.append(config["configurable"]["langgraph_auth_user_id"])
            return "noted"

        self.graph = graph


async def refusal(request):
    """The status and the message with which a request is refused."""
    with pytest.raises(HTTPStatusError) as raised:
        await request
    return raised.value.response.status_code, raised.value.response.json()["detail"]


async def status_of(request):
    return (await refusal(request))[0]
