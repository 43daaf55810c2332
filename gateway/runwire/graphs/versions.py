"""What only the newer of the supported LangGraph and LangChain versions have."""

from collections.abc import Mapping
from typing import Any

from langchain_core import exceptions
from langgraph import errors
from langgraph.types import Interrupt


def response_schema(interrupt: Interrupt) -> Any:
    return getattr(interrupt, "response_schema", None)


def interrupt_with(described: Mapping[str, Any], question_id: str) -> Interrupt:
    """From the JSON that a server gives of one."""
    known = "response_schema" in Interrupt.__annotations__
    schema = {"response_schema": described.get("response_schema")} if known else {}
    return Interrupt(described["value"], question_id, **schema)


def is_invalid_resume(error: BaseException) -> bool:
    """Whether a question's `response_schema` refused its answer."""
    return hasattr(errors, "is_invalid_resume") and errors.is_invalid_resume(error)


def is_model_error(error: BaseException) -> bool:
    return isinstance(error, getattr(exceptions, "ModelError", ()))
