"""A chat model that says what a test tells it to.

A reply is one step or a list of steps, played in order:

    "Some text"                   streamed a word at a time
    Think("hmm")                  a reasoning block
    Call("refund", {"sum": 5})    a tool call, with its arguments in two fragments
    Usage(3, 5)                   input and output tokens
    Gate()                        holds the model there
    ValueError("boom")            raised
    AIMessageChunk(...)           sent as it is
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import (
    agenerate_from_stream,
    generate_from_stream,
)
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from tests.support.waiting import Gate


@dataclass(frozen=True)
class Think:
    text: str


@dataclass(frozen=True)
class Call:
    name: str
    args: dict = field(default_factory=dict)
    id: str | None = None

    def fragments(self):
        """Return an id for this call, and its arguments as two pieces of JSON."""
        arguments = json.dumps(self.args)
        half = len(arguments) // 2
        return self.id or f"call_{uuid4().hex[:12]}", arguments[:half], arguments[half:]


@dataclass(frozen=True)
class Usage:
    input: int
    output: int


def words(text):
    """Split `text` into pieces that join back to it exactly."""
    return re.findall(r"\S+\s*|\s+", text)


class Script:
    """One reply for each call; the last one repeats. A reply may be a function of the history."""

    def __init__(self, replies):
        self.histories = []
        self._replies = replies
        self._lock = threading.Lock()

    def steps(self, history):
        with self._lock:
            reply = self._replies[min(len(self.histories), len(self._replies) - 1)]
            self.histories.append(list(history))
        reply = reply(history) if callable(reply) else reply
        return reply if isinstance(reply, list) else [reply]


class ScriptedModel(BaseChatModel):
    """`ScriptedModel(first_reply, second_reply, ...)`, for sync and async callers alike."""

    script: Any

    def __init__(self, *replies, **fields):
        super().__init__(script=Script(replies), **fields)

    @property
    def histories(self):
        """The messages that each call was given."""
        return self.script.histories

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return generate_from_stream(self._stream(messages))

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return await agenerate_from_stream(self._astream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for piece in _pieces(self.script.steps(messages)):
            if isinstance(piece, Gate):
                piece.block()
            else:
                yield ChatGenerationChunk(message=piece)

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for piece in _pieces(self.script.steps(messages)):
            if isinstance(piece, Gate):
                await piece.wait()
            else:
                yield ChatGenerationChunk(message=piece)


def _pieces(steps):
    # Providers that think send all their content as lists of blocks; the others send strings.
    in_blocks = any(isinstance(step, Think) for step in steps)
    calls = itertools.count()
    for index, step in enumerate(steps):
        match step:
            case str():
                for word in words(step):
                    block = {"type": "text", "text": word, "index": index}
                    yield AIMessageChunk([block] if in_blocks else word)
            case Think(text):
                for word in words(text):
                    yield AIMessageChunk([{"type": "reasoning", "reasoning": word, "index": index}])
            case Call(name):
                call_id, head, tail = step.fragments()
                position = next(calls)
                for fragment in ({"name": name, "id": call_id, "args": head}, {"args": tail}):
                    yield AIMessageChunk("", tool_call_chunks=[{**fragment, "index": position}])
            case Usage(given, made):
                usage = {"input_tokens": given, "output_tokens": made, "total_tokens": given + made}
                yield AIMessageChunk("", usage_metadata=usage)
            case BaseException():
                raise step
            case _:
                yield step


def echo(history):
    """A reply that depends only on the last message, for many runs at once."""
    return f"You said: {history[-1].text}"
