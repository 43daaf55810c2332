"""What Runwire learns from inside a running node, and its one way to stop a sync one."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import get_runtime

from runwire.graphs import messages
from runwire.graphs.approvals.questions import Questions
from runwire.graphs.events.tasks import ModelCall, NodeStart, Observed, task_id_in
from runwire.graphs.execution.interception import Interceptor
from runwire.graphs.execution.metering import Metering, reply_in
from runwire.graphs.langgraph_private import (
    AGENT_MODEL_NODE,
    asks_for_structured_output,
    called_by_middleware,
    model_call_key,
    offered_tools,
    sent_call_id,
)
from runwire.graphs.loading.policy_check import PolicyMismatch, UnseenNames
from runwire.graphs.loading.tool_schemas import OfferedTools
from runwire.graphs.progress import Progress
from runwire.graphs.tools.recorder import ToolRecorder
from runwire.graphs.usage import UsageMeter


class LegCallbacks(Metering, Interceptor):
    """A thread cannot be cancelled, so a sync node is stopped at its next token, model or tool."""

    ignore_retriever = True

    def __init__(
        self,
        observed: Observed,
        usage: UsageMeter,
        tools: ToolRecorder,
        questions: Questions,
        progress: Progress,
    ) -> None:
        super().__init__(usage)
        self.tools = self._recorder = tools
        self.ask = questions.ask
        self.stopped = False
        self.mismatch: PolicyMismatch | None = None
        """Set if the leg has shown that the policy does not fit. Nothing begins after that."""
        self._unseen: UnseenNames | None = None
        self.offered_tools = OfferedTools()
        self.model_started: Callable[[], None] | None = None
        self.model_errors: list[BaseException] = []
        self._observed = observed
        self._progress = progress
        self._is_in_tool = tools.is_in_tool
        self._calls: dict[UUID, ModelCall] = {}

    def watch_for(self, unseen: UnseenNames) -> None:
        self._unseen = unseen
        self._recorder.before_tool = partial(self._require_fit, unseen.before_tool)

    def _require_fit(self, check: Callable[[str], None], name: str) -> None:
        try:
            check(name)
        except PolicyMismatch as mismatch:
            self.mismatch = self.mismatch or mismatch
            self.stopped = True
        if self.mismatch:
            raise asyncio.CancelledError  # As in `_check`.

    def tool_made(self, name: str) -> None:
        if self._unseen:
            self._unseen.saw_tool(name)

    def _check(self) -> None:
        if self.stopped:
            # Not an `Exception`, so that neither LangChain nor a retry loop swallows it.
            raise asyncio.CancelledError
        self._progress.made = True

    def on_llm_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._check()
        super().on_llm_start(run_id=run_id, **kwargs)

    def on_custom_event(self, *args: Any, **kwargs: Any) -> None:
        self._progress.made = True

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        self._progress.made = True
        metadata = kwargs.get("metadata")
        is_node = metadata and kwargs.get("name") == metadata.get("langgraph_node")
        if not (metadata and is_node):
            return
        if self._unseen:
            self._require_fit(self._unseen.before_node, metadata["langgraph_node"])
        where = _task_path(metadata)
        start = self._observed.starts.get(task_id_in(where))
        if start is None:
            given = list(messages.entries(inputs))
            start = NodeStart(given, self._is_in_tool(where), sent_call_id(inputs))
            self._observed.starts[task_id_in(where)] = start
        start.metadata.append(metadata)

    def on_chat_model_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._check()
        metadata = kwargs.get("metadata") or {}
        super().on_chat_model_start(run_id=run_id, metadata=metadata)
        self.offered_tools.record(metadata)
        if self._unseen:
            bound = (kwargs.get("invocation_params") or {}).get("tools") or ()
            self._unseen.saw_offer([*bound, *(offered_tools() or ())])
        if TAG_NOSTREAM in (kwargs.get("tags") or ()):
            return
        if self.model_started:
            self.model_started()
        in_agent = metadata.get("langgraph_node") == AGENT_MODEL_NODE
        internal = (
            asks_for_structured_output(kwargs.get("options") or {})
            or self._is_in_tool(_task_path(metadata))
            or (in_agent and called_by_middleware())
        )
        call = self._calls[run_id] = ModelCall(metadata, internal, _attempt())
        self._observed.model_calls[model_call_key(metadata)] = call

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        super().on_llm_new_token(token, run_id=run_id, chunk=chunk)
        if self.stopped:
            raise asyncio.CancelledError
        self._progress.made = True

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._progress.made = True
        super().on_llm_end(response, run_id=run_id)
        reply = reply_in(response)
        call = self._calls.pop(run_id, None)
        if call:
            call.result = reply
        if self._unseen and reply:
            for each in reply.tool_calls:
                self._require_fit(self._unseen.before_call, each["name"])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_error(error, run_id=run_id)
        self._calls.pop(run_id, None)
        self.model_errors.append(error)


def _task_path(metadata: Mapping[str, Any]) -> str:
    return str(metadata.get("langgraph_checkpoint_ns", ""))


def _attempt() -> int:
    with suppress(RuntimeError, KeyError):  # A thread of the node's own has no runtime.
        runtime = get_runtime()
        if runtime and runtime.execution_info:
            return runtime.execution_info.node_attempt
    return 1
