"""Stopping a task at Runwire's question, though the graph's code has caught it.

A question is an exception, and code that expects none from a tool catches it with the rest:

    try:
        return await handler(request)
    except Exception:
        return ToolMessage("The tool failed.", ...)

The tool has not run, but nobody would be asked. So the question is raised again as the task ends.
LangGraph then drops what the task wrote, and runs it again after the answer.
"""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphInterrupt

from runwire.graphs.approvals.questions import Questions


class CaughtQuestions(BaseCallbackHandler):
    run_inline = True
    raise_error = True
    ignore_llm = ignore_chat_model = ignore_retriever = True

    def __init__(self, questions: Questions) -> None:
        self._questions = questions
        self._tasks: dict[UUID, str] = {}
        """The path of each task under way, by the id of its outermost runnable."""

    def on_chain_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        task = (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns")
        if task and task not in list(self._tasks.values()):
            self._tasks[run_id] = task

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        task = self._tasks.pop(run_id, None)
        question = self._questions.own_question_within(task) if task else None
        if question:
            raise question

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(error, GraphInterrupt) or not isinstance(error, Exception):
            self._tasks.pop(run_id, None)
        else:
            self.on_chain_end(None, run_id=run_id)
