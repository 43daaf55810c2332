"""Starting from a subgraph's checkpoint.

LangGraph runs a subgraph only as a task of its parent, and goes on from that task's newest
checkpoint. So the root graph's checkpoint is copied, as is each on the way down, and the copy of
the one that was named is the newest in its task. Tasks beside those keep their results.
"""

from langgraph.types import StateSnapshot

from runwire.graphs.events.tasks import task_id_in
from runwire.graphs.state.retry import reopen
from runwire.graphs.state.thread_state import ThreadState
from runwire.store.rows import Place


def path_to(inner: StateSnapshot) -> list[Place]:
    """From the root graph down: each task that runs the next graph, and then the checkpoint."""
    assert inner.metadata is not None
    where = inner.config["configurable"]
    levels = sorted(
        {**inner.metadata["parents"], where["checkpoint_ns"]: where["checkpoint_id"]}.items()
    )
    task_ids: list[str | None] = [task_id_in(ns.rpartition("|")[2]) for ns, _ in levels[1:]]
    return [
        Place(
            question="",
            root_checkpoint_id=levels[0][1],
            ns=ns,
            checkpoint_id=checkpoint_id,
            task_id=task_id,
            call_ids=[],
        )
        for (ns, checkpoint_id), task_id in zip(levels, [*task_ids, None], strict=True)
    ]


async def branch_within(state: ThreadState, path: list[Place]) -> None:
    """Move to a copy of the root graph's checkpoint, from which the subgraph goes on as named."""
    await reopen(state, "", [path])
