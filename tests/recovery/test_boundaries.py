"""`kill -9` just before and just after every commit of a run: see `commit_points.py`.

Each script is first played undisturbed, to count its commits. Then it is played twice for each
commit, on threads of their own. Many of these are held where they are to be cut, and share a kill.

To run one kill point alone, give the name of its subtest:

    RUNWIRE_TESTS_KILL_AT="a_story, after write 3" \\
        uv run pytest -m slow tests/recovery/test_boundaries.py
"""

import asyncio
import math
import os
from functools import partial
from uuid import uuid4

import pytest

from tests.recovery.fault_cases import APPROVE, STORY, Cases, cards, still_open
from tests.support.turns import answers
from tests.support.waiting import eventually

scripts = Cases()
_commits = {}
_ENDS = (["done"], ["error"], ["cancelled"])
_CUTS_AT_ONCE = 120
"""With many more, a busy machine would not finish the last within a test's patience."""


@pytest.mark.slow
@pytest.mark.timeout(480)
@pytest.mark.parametrize(
    ("database", "checkpointer"),
    [("sqlite_url", "own"), ("postgres_url", "own"), ("sqlite_url", "stock")],
    indirect=["database"],
)
async def test_a_kill_at_any_commit_loses_nothing_and_repeats_nothing(
    start_server, database, checkpointer, stock, play, points
):
    # Over a hundred runs at once can keep a busy machine from renewing a short lease.
    server = await start_server(*(stock if checkpointer == "stock" else ()), lease=15)

    async def restart():
        await server.kill()
        points.release_all()
        await server.start()

    await play({name: partial(script, None) for name, script in scripts.items()}, server, restart)
    cuts = {
        f"{name}, {side} {commit}": partial(script, f"{side} {commit}")
        for name, script in scripts.items()
        for commit in _commits[name]
        if checkpointer == "own" or commit.startswith("write")
        for side in ("before", "after")
    }
    assert len(cuts) > 100
    if chosen := os.environ.get("RUNWIRE_TESTS_KILL_AT"):
        assert chosen in cuts, "The kill points are:\n" + "\n".join(cuts)
        cuts = {chosen: cuts[chosen]}
    kills = math.ceil(len(cuts) / _CUTS_AT_ONCE)
    for kill in range(kills):
        await play({name: cuts[name] for name in list(cuts)[kill::kills]}, server, restart)


async def _cut(thread, point, graph, message, client, **fields):
    """Do what `client` does until the point is reached, and all of it again after the kill."""
    if point:
        thread.hold(point)
    start = partial(thread.start, graph, message, run_id=uuid4().hex, **fields)
    run = None if point in ("before start", "after start") else await start()
    if point is None:
        await client(run)
        counts = {kind: thread.count(kind) for kind in ("write", "ending")}
        numbered = [f"{kind} {n + 1}" for kind, count in counts.items() for n in range(count)]
        _commits[thread.thread_id] = ["start", *numbered]
        return run
    acting = asyncio.create_task(client(run) if run else start())

    def is_time():
        # A node that is cancelled writes its error only if it is quicker than the stop.
        ended_sooner = run and acting.done() and run.names[-1] == "cancelled"
        return thread.count(point) or ended_sooner

    try:
        await eventually(is_time, point)
    finally:
        acting.cancel()
        await asyncio.wait([acting])
    run = await thread.interlude(run)
    if run is None:  # With no `ack`, the script begins again.
        for held in thread.holds - {point}:
            thread.hold(held)
        run = await start()
    await client(run)
    return run


def _answering(thread, answer, **more):
    """A client that gives every question the same answer, until the run ends."""

    async def client(run):
        answered = []

        def due():
            return [a for a in still_open(run) if a not in answered] or run.names[-1:] in _ENDS

        while (asked := await run.until(due, "a question or the end")) is not True:
            answered += asked
            await thread.answer(*asked, answer(*asked), **more)

    return client


@scripts
async def a_story(point, thread):
    run = await _cut(thread, point, "story", "Hi", lambda run: run.ended())
    await thread.settled(run)
    assert answers(run) == STORY
    assert await thread.history() == ["Hi", *STORY]


@scripts
async def breakpoints(point, thread):
    def go_on(stop):
        assert thread.count("closing") == 0

    stops = {"interrupt_after": ["opening"], "interrupt_before": ["closing"]}
    run = await _cut(thread, point, "story", "Hi", _answering(thread, go_on), **stops)
    passed = [stop["next"] for stop in run.all("interrupt")]
    if run.snapshot["status"] == "completed":
        await thread.settled(run)
        assert (passed, answers(run)) == ([["inner"], ["closing"]], STORY)
    else:  # The step that a person let through counts as acting on an approval.
        await thread.lost(run)
        assert passed in ([["inner"]], [["inner"], ["closing"]])
        assert thread.count("closing") < len(passed)


@scripts
async def an_approved_payment(point, thread, graph="careful"):
    def approve(_):
        assert thread.count("paid") == 0
        return APPROVE

    run = await _cut(thread, point, graph, "pay", _answering(thread, approve))
    # The model's step is stored, and the node that would reach the guard may have begun.
    tool_was_due = graph == "guarded" and point in ("after write 4", "after write 5")
    assert len(run.all("interrupt")) in ((0, 1) if tool_was_due else (1,))
    assert thread.count("paid") <= len(run.all("decision"))
    if run.snapshot["status"] == "completed":
        await thread.settled(run)
        assert (cards(run), thread.count("paid")) == ([("pay", "done")], 1)
        assert answers(run) == ["One moment.", "That is all."]
    else:
        await thread.lost(run)
        assert cards(run) in ([("pay", "unknown")], [("pay", "done")])
        assert thread.count("paid") <= 1
    await thread.takes_another_turn()


@scripts
async def a_payment_that_runwire_asks_about(point, thread):
    await an_approved_payment(point, thread, "guarded")


@scripts
async def a_payment_approved_with_a_note(point, thread):
    note = {"messages": [{"role": "user", "content": "Be quick."}]}
    client = _answering(thread, lambda _: APPROVE, update=note)
    run = await _cut(thread, point, "careful", "pay", client)
    await thread.settled(run, run.snapshot["status"])
    history = await thread.history()
    assert history[:3] == ["pay", "Be quick.", "One moment."]
    assert history.count("Be quick.") == 1


@scripts
async def two_questions(point, thread):
    run = await _cut(thread, point, "twice", "Hi", _answering(thread, lambda asked: asked["value"]))
    asked = [question["value"] for question in run.all("interrupt")]
    if run.snapshot["status"] == "completed":
        assert (asked, answers(run)) == (["First?", "Second?"], ["First? and Second?"])
    else:
        await thread.lost(run)
        assert asked in (["First?"], ["First?", "Second?"])


def _cancelling(thread, point, ready):
    """A client that stops the run at a point. A step that is run again is held there again."""

    async def client(run):
        await eventually(lambda: ready(run) or run.names[-1:] in _ENDS, "the moment to cancel")
        await thread.wire.ask("cancel", run_id=run.id)
        await run.ended()

    thread.hold(point)
    return client


@scripts
async def a_stopped_answer(point, thread):
    stop = _cancelling(thread, "opening", lambda run: "Once upon " in run.text)
    run = await _cut(thread, point, "chat", "Hi", stop)
    if run.all("status", status="queued") == []:  # It was not cut before the cancel.
        await thread.settled(run, "cancelled")
        assert answers(run) == ["Once upon "]
    await thread.settled(run, run.snapshot["status"])
    assert await thread.history() == ["Hi", *answers(run)]


@scripts
async def a_stopped_tool(point, thread):
    # Its card is sent before the tool begins, and a cancel in between would find it unstarted.
    stop = _cancelling(thread, "paid", lambda run: thread.count("paid"))
    run = await _cut(thread, point, "agent", "pay", stop)
    if run.all("status", status="queued") == []:
        await thread.settled(run, "cancelled")
        assert cards(run) == [("pay", "unknown")]
    await thread.takes_another_turn()
    assert thread.count("paid") <= 1


async def _told_that_it_paid(thread, run):
    """However far a repair had come, the next one still has the tool's result to give."""
    await thread.takes_another_turn()
    assert thread.count("paid") <= 1
    if cards(run) == [("pay", "done")]:
        assert (await thread.history())[:3] == ["pay", "One moment.", "paid"]


@scripts
async def a_stop_after_a_tool_has_returned(point, thread, graph="careless"):
    stop = _cancelling(thread, "returned", lambda run: run.all("tool", status="done"))
    run = await _cut(thread, point, graph, "pay", stop)
    await _told_that_it_paid(thread, run)


@scripts
async def the_same_in_a_subgraph_with_a_memory(point, thread):
    await a_stop_after_a_tool_has_returned(point, thread, "careless_inside")


@scripts
async def a_failure_after_a_tool_has_returned(point, thread):
    run = await _cut(thread, point, "careless", "pay", lambda run: run.ended())
    await thread.settled(run, "failed")
    await _told_that_it_paid(thread, run)
