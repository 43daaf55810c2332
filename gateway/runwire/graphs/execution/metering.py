"""Telling a leg's meter of each model call, also of one that is kept from the graph's callbacks.

A node may hide a call from the stream with `model.invoke(prompt, {"callbacks": []})`, and
`model.generate` inherits no callbacks at all. LangChain adds a hook's handler to any call that has
none of its class. So those calls get a plain `Metering`, and the others pay for no second handler.
"""

from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from runwire.graphs.usage import UsageMeter


class Metering(BaseCallbackHandler):
    run_inline = True

    def __init__(self, usage: UsageMeter) -> None:
        self._usage = usage

    def on_llm_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._usage.begin(run_id, (kwargs.get("metadata") or {}).get("ls_model_name"))

    on_chat_model_start = on_llm_start

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if message is not None and getattr(message, "usage_metadata", None):
            self._usage.add(run_id, message)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._usage.end(run_id, reply_in(response), response.llm_output or {})

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._usage.end(run_id, None, {})


_FOR_OTHER_CALLS: ContextVar[Metering | None] = ContextVar("metering", default=None)
register_configure_hook(_FOR_OTHER_CALLS, inheritable=False, handle_class=Metering)


def meter_every_call(usage: UsageMeter) -> None:
    """For the rest of this task, and in all that it starts."""
    _FOR_OTHER_CALLS.set(Metering(usage))


def reply_in(response: LLMResult) -> AIMessage | None:
    first = next((each[0] for each in response.generations if each), None)
    message = getattr(first, "message", None)
    return message if isinstance(message, AIMessage) else None
