"""What a long answer took is given back when it ends, without waiting for the collector."""

import gc
import sys

import pytest
from langchain_core.messages import AIMessageChunk

from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import turn


@pytest.fixture
def no_collections():
    """As on a server that has nothing more to do."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("sync", [False, True])
async def test_no_token_of_an_answer_is_kept_once_it_has_ended(wire_to, no_collections, sync):
    """Each would keep the memory of the chunks around it, which is far more, in the process."""
    tokens = [f"word{number} " for number in range(300)]

    def reply(history):
        return [AIMessageChunk(token) for token in tokens]

    wire = await wire_to(chat_graph(ScriptedModel(reply), sync=sync))
    before = list(map(sys.getrefcount, tokens))

    assert (await turn(wire)).text == "".join(tokens)

    kept = sum(map(int.__ne__, before, map(sys.getrefcount, tokens)))
    assert kept < 5
