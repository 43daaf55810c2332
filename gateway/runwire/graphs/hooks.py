"""What Runwire learns from inside a running node, and its one way to stop a sync one."""

import asyncio
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphInterrupt


@dataclass(frozen=True)
class ToolRun:
    """One execution of a tool. `path` is that of its task, as in `outer:id|tools:id`."""

    call_id: str
    name: str
    args: dict[str, Any]
    path: str
    called_by_model: bool


class Hooks(BaseCallbackHandler):
    """A thread cannot be cancelled, so a sync node is stopped at its next token, model or tool."""

    run_inline = True
    ignore_chain = True
    ignore_retriever = True

    def __init__(self) -> None:
        self.stopped = False
        self.tool_runs: dict[str, ToolRun] = {}
        """By call id, for what the `tools` stream leaves out."""
        self.askers: dict[str, list[ToolRun]] = {}
        """By interrupt id: the tools that it passed through, innermost first."""
        self.model_errors: list[BaseException] = []
        self._running: dict[UUID, ToolRun] = {}

    def _check(self, *args: Any, **kwargs: Any) -> None:
        if self.stopped:
            # Not an `Exception`, so that neither LangChain nor a retry loop swallows it.
            raise asyncio.CancelledError

    on_chat_model_start = on_llm_start = on_llm_new_token = _check

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self.model_errors.append(error)

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._check()
        call_id = kwargs.get("tool_call_id")
        run = ToolRun(
            call_id or str(run_id),
            (serialized or {}).get("name") or kwargs.get("name") or "",
            kwargs.get("inputs") or {},
            (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns", ""),
            called_by_model=bool(call_id),
        )
        self._running[run_id] = self.tool_runs[run.call_id] = run

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._running.pop(run_id, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        run = self._running.pop(run_id, None)
        if run and isinstance(error, GraphInterrupt):
            for interrupt in error.args[0]:
                self.askers.setdefault(interrupt.id, []).append(run)
