"""How a page offers its tools to a graph, and how the graph asks the page to call one."""

from typing import Any

PAGE_TOOLS = "page_tools"
PAGE_CONTEXT = "page_context"
"""Keys of a run's context, which the graph's policy must open."""


def page_call(call_id: str, name: str, args: dict[str, Any]) -> dict[str, Any]:
    """The value for `interrupt()`. Its answer is the tool's result, or `{"error": ...}`."""
    return {"type": "page_tool", "tool_call_id": call_id, "name": name, "args": args}


def is_page_call(value: object) -> bool:
    match value:
        case {"type": "page_tool", "tool_call_id": str(), "name": str(), "args": dict()}:
            return True
    return False


def ending_the_turn(result: object) -> dict[str, Any]:
    """An answer whose result the model reads only in the next turn."""
    return {"type": "last_result", "result": result}


def result_in(answer: object) -> Any:
    match answer:
        case {"type": "last_result", "result": result}:
            return result
    return answer
