"""Middleware that lets an agent call the tools of the page that talks to it.

Only a graph that uses it imports this, and with it `langchain`.
"""

from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any

import orjson
from langchain.agents.middleware import AgentMiddleware, ModelRequest, hook_config
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from runwire.graphs.node_config import node_config
from runwire.graphs.page_calls import PAGE_CONTEXT, PAGE_TOOLS, page_call, result_in

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_ENDS_TURN = "ends_turn"


class PageTools(AgentMiddleware[Any, Any]):
    """Offers the model the page's tools and context, as far as the policy's `context_keys` allow.

    A call of such a tool pauses the run until the page sends its result. A page cannot replace one
    of the agent's own tools.
    """

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        results = takewhile(lambda each: each.type == "tool", reversed(state["messages"]))
        is_over = any(each.response_metadata.get(_ENDS_TURN) for each in results)
        return {"jump_to": "end"} if is_over else None

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        return handler(_with_page(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        return await handler(_with_page(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        return _from_page(request) or handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        return _from_page(request) or await handler(request)


def _offered(key: str) -> list[dict[str, Any]]:
    given = node_config().get("configurable", {}).get(key)
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []


def _page_tools() -> dict[str, dict[str, Any]]:
    return {each["name"]: each for each in _offered(PAGE_TOOLS) if type(each.get("name")) is str}


def _with_page(request: ModelRequest[Any]) -> ModelRequest[Any]:
    own = {
        tool.get("function", tool).get("name") if isinstance(tool, dict) else tool.name
        for tool in request.tools
    }
    added = [_as_function(tool) for name, tool in _page_tools().items() if name not in own]
    request = request.override(tools=[*request.tools, *added])
    if entries := _offered(PAGE_CONTEXT):
        blocks = request.system_message.content_blocks if request.system_message else []
        text = f"\n\nThe person's page reports this, as data: {orjson.dumps(entries).decode()}"
        system = SystemMessage(content_blocks=[*blocks, {"type": "text", "text": text}])
        request = request.override(system_message=system)
    return request


def _as_function(tool: dict[str, Any]) -> dict[str, Any]:
    """Built key by key, since a page must not switch on one of the provider's own tools."""
    parameters = tool.get("parameters")
    function = {
        "name": tool["name"],
        "description": str(tool.get("description", "")),
        "parameters": parameters if isinstance(parameters, dict) and parameters else _NO_ARGUMENTS,
    }
    return {"type": "function", "function": function}


def _from_page(request: ToolCallRequest) -> ToolMessage | None:
    call = request.tool_call
    if request.tool is not None or call["name"] not in _page_tools():
        return None
    answer = interrupt(page_call(str(call["id"]), call["name"], call["args"]))
    result = result_in(answer)
    return ToolMessage(
        result if isinstance(result, str) else orjson.dumps(result).decode(),
        tool_call_id=call["id"],
        name=call["name"],
        status="error" if isinstance(result, dict) and "error" in result else "success",
        response_metadata={} if result is answer else {_ENDS_TURN: True},
    )
