"""Reviving LangChain's own messages without validating them again.

A long thread has thousands, and their validators would be half of what each turn costs. A message
was valid when it was stored, so its fields are set as they are, unless a validator may change one.
"""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

_CLASSES: dict[tuple[str, str], tuple[type[BaseMessage], frozenset[str]]] = {
    (each.__module__, each.__name__): (each, frozenset(each.model_fields))
    for each in (HumanMessage, AIMessage, ToolMessage)
    if not each.__private_attributes__
}


def plain_message(module: str, name: str, stored: Any) -> BaseMessage | None:
    """None if it is anything else, or needs its constructor."""
    if (module, name) not in _CLASSES or type(stored) is not dict:
        return None
    cls, fields = _CLASSES[module, name]
    if stored.keys() != fields or type(stored["content"]) is not str:
        return None
    # A provider's raw calls would be parsed, and the calls themselves put in their standard form.
    if stored["additional_kwargs"].get("tool_calls") and not stored.get("tool_calls"):
        return None
    if any(call.keys() != {"name", "args", "id", "type"} for call in stored.get("tool_calls", ())):
        return None
    message = cls.__new__(cls)
    message.__setstate__(
        {
            "__dict__": stored,
            "__pydantic_fields_set__": set(fields),
            "__pydantic_extra__": {},
            "__pydantic_private__": None,
        }
    )
    return message
