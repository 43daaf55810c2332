"""Making a finished `@task` run again, while the others of its step keep their results.

A `@task`'s id is a hash of its checkpoint's, so in a copy of the checkpoint every one would run
again. And a checkpointer neither deletes a task's writes nor replaces them. So each further attempt
is stored under an id of its own, and LangGraph is shown only the latest, under the task's id:

    stored    7f3a            returned "yes"
              7f3a:again      has not returned
    shown     7f3a            has not returned
"""

from collections.abc import Sequence

from langgraph.checkpoint.base import PendingWrite

UPDATE_TASK = "update:"
"""Begins the task id under which a person's `update` is stored, so that it is stored once."""

_AGAIN = ":again"


class TaskAttempts:
    """Knows the tasks of the checkpoints that it has been shown."""

    def __init__(self) -> None:
        self._stored_ids: dict[str, str] = {}

    def latest(self, writes: Sequence[PendingWrite]) -> list[PendingWrite]:
        """A checkpoint's writes, without those of attempts that were set aside."""
        for stored_id, _, _ in writes:
            if stored_id.endswith(_AGAIN):
                task_id = _task_id(stored_id)
                self._stored_ids[task_id] = max(stored_id, self.stored_id(task_id), key=len)
        return [
            (_task_id(stored_id), channel, value)
            for stored_id, channel, value in writes
            if stored_id == self.stored_id(_task_id(stored_id))
        ]

    def stored_id(self, task_id: str) -> str:
        return self._stored_ids.get(task_id, task_id)

    def begin_another(self, task_id: str) -> None:
        """It lasts once something has been written under the new `stored_id`."""
        self._stored_ids[task_id] = self.stored_id(task_id) + _AGAIN


def _task_id(stored_id: str) -> str:
    return stored_id.partition(_AGAIN)[0]
