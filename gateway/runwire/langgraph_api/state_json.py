"""A graph's state, as this API writes it."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import PregelTask, StateSnapshot

from runwire.access.visibility import View
from runwire.graphs.checkpoints.headers import MARK
from runwire.json_values import exact
from runwire.langgraph_api.interrupts import as_interrupts
from runwire.store.rows import Approval


def checkpoint_of(config: RunnableConfig | None) -> dict[str, Any] | None:
    if not config:
        return None
    where = config["configurable"]
    return {
        "thread_id": where.get("thread_id"),
        "checkpoint_ns": where.get("checkpoint_ns", ""),
        "checkpoint_id": where.get("checkpoint_id"),
    }


def empty_state(thread_id: str) -> dict[str, Any]:
    return {
        "values": {},
        "next": [],
        "tasks": [],
        "interrupts": [],
        "metadata": {},
        "created_at": None,
        "checkpoint": checkpoint_of({"configurable": {"thread_id": thread_id}}),
        "parent_checkpoint": None,
        "checkpoint_id": None,
        "parent_checkpoint_id": None,
    }


def state_of(state: StateSnapshot, view: View, approvals: Sequence[Approval]) -> dict[str, Any]:
    """Of the checkpoint's interrupts, only those that have one of these `approvals` are shown."""
    by_interrupt = {approval.place["question"]: approval for approval in approvals}
    tasks = [_task(task, view, by_interrupt) for task in state.tasks]
    checkpoint = checkpoint_of(state.config)
    parent = checkpoint_of(state.parent_config)
    return {
        "values": exact(state.values),
        "next": list(state.next),
        "tasks": tasks,
        "interrupts": [interrupt for task in tasks for interrupt in task["interrupts"]],
        "metadata": exact({k: v for k, v in (state.metadata or {}).items() if k != MARK}),
        "created_at": state.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint and checkpoint["checkpoint_id"],
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }


def _task(task: PregelTask, view: View, by_interrupt: Mapping[str, Approval]) -> dict[str, Any]:
    its_approvals = [by_interrupt[each.id] for each in task.interrupts if each.id in by_interrupt]
    described = {
        "id": task.id,
        "name": task.name,
        "path": exact(task.path),
        # Its text stays in the server's log.
        "error": "This step failed." if task.error else None,
        "interrupts": as_interrupts(view, its_approvals),
        "result": exact(task.result),
        "state": None,
        "checkpoint": None,
    }
    if isinstance(task.state, StateSnapshot):
        described["state"] = state_of(task.state, view, list(by_interrupt.values()))
        described["checkpoint"] = checkpoint_of(task.state.config)
    else:
        described["checkpoint"] = checkpoint_of(task.state)
    return described
