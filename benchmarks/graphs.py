"""The graphs that every contender serves. The model is in-process, and its prompt is its script."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import Field
from typing_extensions import TypedDict


class Counter(BaseChatModel):
    """To "<tokens> <pause in ms> <stamped>" it counts, perhaps with the time of each token."""

    script: str | None = None
    """If set, it takes the place of the prompt."""
    punctual: bool = False
    """Whether tokens are due by the clock, as a provider's are, and stamped with that time."""

    @property
    def _llm_type(self) -> str:
        return "counter"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError("it only streams")

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        tokens, pause, stamped = map(int, (self.script or messages[-1].text).split())
        due = time.monotonic_ns()
        for number in range(tokens):
            if self.punctual:
                due += pause * 1_000_000
                if (early := due - time.monotonic_ns()) > 0:
                    await asyncio.sleep(early / 1e9)
            else:
                await asyncio.sleep(pause / 1000)
                due = time.monotonic_ns()
            text = f"{number}@{due} " if stamped else f"{number} "
            yield ChatGenerationChunk(message=AIMessageChunk(content=text))


_MODEL = Counter()
_PUNCTUAL = Counter(punctual=True)
_BRIEF = Counter(script="5 0 0")


class _Row(TypedDict):
    name: Annotated[str, Field(pattern=r"^\w+ \d+$")]
    amount: float | None


class _Anything(MessagesState):
    data: Any
    table: Annotated[list[_Row], Field(json_schema_extra={"uniqueItems": True})]


class _Declared(_Anything):
    """An input schema of its own, so that the server checks input against it."""


async def _answer(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await _MODEL.ainvoke(state["messages"], stream=True)]}


async def _answer_punctually(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await _PUNCTUAL.ainvoke(state["messages"], stream=True)]}


async def _answer_briefly(state: _Anything) -> dict[str, Any]:
    return {"messages": [await _BRIEF.ainvoke(state["messages"], stream=True)]}


async def _ask(state: _Anything) -> dict[str, Any]:
    return {"table": interrupt("Which rows?", response_schema=list[_Row])}


async def _flood(state: MessagesState) -> None:
    """To "<count>" it writes that many progress events of 10 KB, at about 10 MB a second."""
    write = get_stream_writer()
    filler = "x" * 10_000
    for number in range(int(state["messages"][-1].text)):
        write({"number": number, "filler": filler})
        if number % 10 == 0:
            await asyncio.sleep(0.01)


async def _census(state: MessagesState) -> None:
    """What only the server's own process can see."""
    get_stream_writer()({"pid": os.getpid(), "tasks": len(asyncio.all_tasks())})


chat = StateGraph(MessagesState).add_node("answer", _answer).add_edge(START, "answer").compile()
flood = StateGraph(MessagesState).add_node("flood", _flood).add_edge(START, "flood").compile()
census = StateGraph(MessagesState).add_node("census", _census).add_edge(START, "census").compile()
punctual = (
    StateGraph(MessagesState)
    .add_node("answer", _answer_punctually)
    .add_edge(START, "answer")
    .compile()
)
reader = (
    StateGraph(_Anything, input_schema=_Declared)
    .add_node("answer", _answer_briefly)
    .add_edge(START, "answer")
    .compile()
)
asker = StateGraph(_Anything).add_node("ask", _ask).add_edge(START, "ask").compile()
