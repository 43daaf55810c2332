"""A local server that speaks OpenAI's chat completions format.

It plays the same replies as `ScriptedModel`, and two more steps: `Status(429)` and `Cut()`.
"""

import asyncio
import itertools
import json
from dataclasses import dataclass
from uuid import uuid4

from aiohttp import web
from langchain_openai import ChatOpenAI

from tests.support.model import Call, Script, Think, Usage, words
from tests.support.waiting import Gate


@dataclass(frozen=True)
class Status:
    """Refuse the request. It must be a reply's only step."""

    code: int
    message: str = "The provider refused."


@dataclass(frozen=True)
class Cut:
    """Drop the connection."""


class Provider:
    """With `strict`, it refuses a history whose tool calls and results don't pair up."""

    def __init__(self, *replies, strict=True):
        self.requests = []
        self.rejections = []
        self._script = Script(replies)
        self._strict = strict
        self._hang_ups = Gate()
        self._hang_ups.open()

    async def __aenter__(self):
        app = web.Application(client_max_size=0)
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def histories(self):
        """The messages of each accepted request, as they came over the wire."""
        return self._script.histories

    def model(self, **options):
        defaults = {"model": "local", "api_key": "unused", "max_retries": 0, "stream_usage": True}
        return ChatOpenAI(base_url=self.url, **(defaults | options))

    async def hung_up(self, times=1):
        """Return once that many clients have closed their connection in the middle of a reply."""
        await self._hang_ups.reached(times)

    async def _complete(self, request):
        body = await request.json()
        self.requests.append(body)
        if self._strict and (fault := _unpaired(body["messages"])):
            self.rejections.append(fault)
            return _refusal(Status(400, fault))
        steps = self._script.steps(body["messages"])
        if isinstance(steps[0], Status):
            return _refusal(steps[0])
        try:
            if body.get("stream"):
                return await _stream(request, body, steps)
            return await _whole(body, steps)
        except (asyncio.CancelledError, ConnectionError):
            self._hang_ups.block()
            raise


async def _stream(request, body, steps):
    # The client's pool is shared by the whole process, and would outlive the test's event loop.
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    response.force_close()
    await response.prepare(request)
    head = _head(body, "chat.completion.chunk")

    async def send(**fields):
        await response.write(f"data: {json.dumps(head | fields)}\n\n".encode())

    async def delta(finish_reason=None, **fields):
        await send(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    await delta(role="assistant", content="")
    calls = itertools.count()
    for step in steps:
        match step:
            case str():
                for word in words(step):
                    await delta(content=word)
            case Think(text):
                await delta(reasoning_content=text)
            case Call():
                call_id, first, rest = step.fragments()
                index = next(calls)
                await delta(tool_calls=[{"index": index, **_call(call_id, step.name, first)}])
                await delta(tool_calls=[{"index": index, "function": {"arguments": rest}}])
            case Gate():
                await step.wait()
            case Cut():
                request.transport.close()
                return response
    await delta(finish_reason="tool_calls" if next(calls) else "stop")
    if body.get("stream_options", {}).get("include_usage") and (usage := _usage(steps)):
        await send(choices=[], usage=usage)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def _whole(body, steps):
    message = {"role": "assistant", "content": ""}
    for step in steps:
        match step:
            case str():
                message["content"] += step
            case Call():
                call_id, first, rest = step.fragments()
                message.setdefault("tool_calls", []).append(_call(call_id, step.name, first + rest))
            case Gate():
                await step.wait()
    reason = "tool_calls" if "tool_calls" in message else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    completion = _head(body, "chat.completion") | {"choices": choices, "usage": _usage(steps)}
    return web.json_response(completion, headers={"Connection": "close"})


def _head(body, kind):
    return {"id": f"chatcmpl-{uuid4().hex}", "object": kind, "created": 0, "model": body["model"]}


def _call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _usage(steps):
    for step in steps:
        if isinstance(step, Usage):
            return {
                "prompt_tokens": step.input,
                "completion_tokens": step.output,
                "total_tokens": step.input + step.output,
            }
    return None


def _refusal(status):
    error = {"error": {"message": status.message, "type": "error", "code": None}}
    return web.json_response(error, status=status.code, headers={"Connection": "close"})


def _unpaired(messages):
    due = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in due:
                return f"the result for {message['tool_call_id']} answers no open tool call"
            due.remove(message["tool_call_id"])
        elif due:
            break
        else:
            due = {call["id"] for call in message.get("tool_calls") or ()}
    return f"tool calls without a result: {sorted(due)}" if due else None
