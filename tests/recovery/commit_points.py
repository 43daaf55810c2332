"""Points before and after each commit that a run makes, added to a server's own code.

    before start       after start       The commit that creates the run, and may claim its leg
    before write 3     after write 3     A checkpoint, or a task's writes
    before ending 2    after ending 2    The commit that ends a leg: a pause, or the run's end

They are counted for each thread since the process began. Many runs share a commit, so a point holds
one run and not its group: while it is held, the journal stores nothing of that run's.
"""

from collections import Counter
from functools import wraps

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from runwire.graphs.checkpoints.branch_saver import BranchSaver
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.graphs.checkpoints.sqlite import LoopSaver
from runwire.runs.executor import Executor
from runwire.runs.journal import Journal
from runwire.runs.scheduler import Scheduler
from runwire.runs.starter import Starter

_passed = Counter()
_stalled = Counter()
_left_out = {}
_points = None


def add(points):
    global _points
    _points = points
    for name in ("aput", "aput_writes"):
        _wrap(BranchSaver, name, _own_write)
        for stock in (LoopSaver, AsyncPostgresSaver):
            _wrap(stock, name, _stock_write)
    _wrap(Starter, "start", _start)
    _wrap(Scheduler, "begin_drafts", _begin_drafts)
    _wrap(Executor, "_store", _ending)
    _wrap(Journal, "_next_group", _next_group)


def _wrap(owner, name, wrapper):
    real = getattr(owner, name)
    setattr(owner, name, wraps(real)(lambda *given, **named: wrapper(real, *given, **named)))


def _next(thread_id, kind):
    _points.note(thread_id, kind)
    _passed[thread_id, kind] += 1
    return f"{kind} {_passed[thread_id, kind]}"


async def _stall(thread_id, point):
    _stalled[thread_id] += 1
    try:
        await _points.pass_(thread_id, point)
    finally:
        _stalled[thread_id] -= 1
        for buffer in [each for each in _left_out if not _stalled[each.run.thread_id]]:
            _left_out.pop(buffer).schedule(buffer, now=True)


def _next_group(next_group, journal):
    for buffer in [each for each in journal._scheduled if _stalled[each.run.thread_id]]:
        del journal._scheduled[buffer]
        _left_out[buffer] = journal
    return next_group(journal)


async def _start(start, starter, thread_id, admit):
    await _points.pass_(thread_id, "before start")
    started = await start(starter, thread_id, admit)
    await _points.pass_(thread_id, "after start")
    return started


def _begin_drafts(begin, scheduler, claimed, claimed_at):
    def goes_on(leg):
        return not _points.is_held(leg.run.thread_id, "after start")

    begin(scheduler, {draft: leg for draft, leg in claimed.items() if goes_on(leg)}, claimed_at)


async def _own_write(write, saver, config, *arguments, **named):
    if not isinstance(saver._saver, Saver):
        return await write(saver, config, *arguments, **named)
    thread_id = config["configurable"]["thread_id"]
    point = _next(thread_id, "write")
    await _stall(thread_id, f"before {point}")
    result = await write(saver, config, *arguments, **named)
    if _points.is_held(thread_id, f"after {point}"):
        await saver._branch_head.commit()  # As the journal's timer may, at any moment.
    await _stall(thread_id, f"after {point}")
    return result


async def _stock_write(write, saver, config, *arguments):
    thread_id = config["configurable"]["thread_id"]
    point = _next(thread_id, "write")
    await _points.pass_(thread_id, f"before {point}")
    result = await write(saver, config, *arguments)
    _points.note(thread_id, f"{write.__name__} done")
    await _points.pass_(thread_id, f"after {point}")
    return result


async def _ending(store, executor, outcome):
    thread_id = executor.buffer.run.thread_id
    point = _next(thread_id, "ending")
    await _stall(thread_id, f"before {point}")
    await store(executor, outcome)
    await _points.pass_(thread_id, f"after {point}")
