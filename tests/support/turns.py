"""What must hold of every run that has ended, whatever else a test is about."""

from itertools import pairwise

from runwire_protocol import TRANSITIONS
from runwire_protocol.lifecycle import ENDINGS


async def settled(wire, run, status="completed"):
    """Wait for the end of a run followed from `seq` 1, check its log, and return its snapshot."""
    snapshot = await run.ended()
    assert snapshot["status"] == status, run.events[-1]
    assert run.seqs == list(range(1, len(run.seqs) + 1))
    assert run.names[0] == "created"
    assert [name for name in run.names if name in ENDINGS] == run.names[-1:]
    statuses = ["queued", *(data["status"] for data in run.all("status")), status]
    assert all(after in TRANSITIONS[before] for before, after in pairwise(statuses)), statuses
    assert [message for message in snapshot["messages"] if message.get("streaming")] == []
    assert [tool for tool in snapshot["tools"] if tool["status"] in ("running", "waiting")] == []
    assert [node for node in snapshot["nodes"] if node["status"] == "started"] == []
    assert await wire.ask("get_run", run_id=run.id) == snapshot
    return snapshot


async def turn(wire, message="Hi", status="completed", **fields):
    """Start a run and return it once it is `settled`."""
    run = await wire.start(**(fields if "input" in fields else {"message": message, **fields}))
    await settled(wire, run, status)
    return run


def answers(run):
    """The assistant's texts, as they stand on screen."""
    return [item["text"] for item in run.snapshot["messages"] if item["role"] == "assistant"]
