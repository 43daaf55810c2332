"""Requests about many runs or threads.

Each part is what the single request would be, and counts against the caller's rate as that would.
All that can be checked is checked before any part is done. If one is refused after others were
done, the refusal is a 409, which no client sends again by itself, and its `done` has their results.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from pydantic.alias_generators import to_snake

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import for_many
from runwire.commands.delete_thread import delete_thread
from runwire.commands.dispatch import as_refusal
from runwire.langgraph_api import api_runs, models, run_requests
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.assistants import served_as
from runwire.langgraph_api.ignored_fields import Ignored
from runwire.langgraph_api.proposals import propose
from runwire.langgraph_api.routes.authorizing import allowed_to_cancel
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.routes.runs import cancel_leg
from runwire.long_work import give_way
from runwire.runs.thinning.pruning import prune
from runwire.store import runs
from runwire.store.rows import Run
from runwire.transports.requests import body_json, reply
from runwire_protocol import Refusal, commands
from runwire_protocol.limits import MAX_ITEMS

routes = Routes()

MAX_BATCH = 100

_T = TypeVar("_T")
_Part = tuple[str, Callable[[], Awaitable[Any]]]
"""What a refusal calls it, and a function that does it and returns its result."""

_STATUSES = {"pending": {"pending"}, "running": {"running"}, "all": {"pending", "running"}}


class _PartlyDone(Exception):
    def __init__(self, part: str, cause: Refusal, done: list[Any]) -> None:
        before = f"The {len(done)} before it were done, as `done` lists, and none after it."
        self.refusal = Refusal("conflict", f"{part}: {cause.message[:1000]} {before}")
        self.more = {"detail": self.refusal.message, "cause": cause.code, "done": done}

    def response(self) -> web.Response:
        return reply({**self.refusal.nack(), **self.more}, 409)


def _many(path: str) -> Callable[[Callable[[Call], Awaitable[Any]]], object]:
    def add(endpoint: Callable[[Call], Awaitable[Any]]) -> object:
        async def answering(call: Call) -> Any:
            try:
                return await endpoint(call)
            except _PartlyDone as partly:
                return partly.response()

        return routes.on("POST", path)(answering)

    return add


@_many("/runs/batch")
async def _batch(call: Call) -> web.Response:
    given = await body_json(call.request, call.user)
    if not isinstance(given, list) or len(given) > MAX_BATCH:
        raise Refusal("invalid", f"The body must be a JSON array of at most {MAX_BATCH} runs.")
    ignored = Ignored()

    async def prepare(payload: object) -> Callable[[], Awaitable[Any]]:
        body = models.BatchedRun.read(_in_snake_case(payload))
        if body.thread_id and body.if_not_exists == "reject":
            await (await _about(call, body.thread_id).allowed_to("read")).head()
        user, allowed = await propose(call.server, call.user, body.thread_id, body, ignored)
        served_as(call.server, allowed.assistant_id)
        return partial(launch, user, body.thread_id, allowed)

    async def launch(user: User, thread_id: str | None, body: models.NewRun) -> dict[str, Any]:
        launching = run_requests.launch(call.server, user, thread_id, body, ignored, call.arrived)
        return (await launching).describe()

    _spend(call, len(given))
    parts = [(f"run {n}", await _named(f"run {n}", prepare(each))) for n, each in enumerate(given)]
    response = reply(await _do_each(parts))
    response.headers.update(ignored.report(""))
    return response


@_many("/runs/cancel")
async def _cancel(call: Call) -> None:
    action = call.query(models.Cancelling).action
    body = await call.body(models.CancellingMany)
    if body.status:
        found, are_more = await _unfinished(call, body.status, action)
    else:
        found, are_more = await _named_runs(call, body, action), False
    # From the back of each queue, so that no run begins when the one before it is cancelled.
    found.sort(key=lambda each: each[1].run.position, reverse=True)

    async def cancel(its_call: Call, api_run: ApiRun) -> str:
        await cancel_leg(its_call, api_run, action)
        return api_run.id

    done = await _do_each([(f"run {each[1].id}", partial(cancel, *each)) for each in found])
    if are_more:
        limit = Refusal(
            "limit_exceeded", f"A request cancels at most {MAX_ITEMS:,}. Send it again."
        )
        raise _PartlyDone("status", limit, done)


@_many("/threads/prune")
async def _prune(call: Call) -> dict[str, int]:
    """A thread that does not exist, or that the caller cannot see, is passed over."""
    body = await call.body(models.Pruning)
    thread_ids = [*dict.fromkeys(body.thread_ids)]
    await for_many(call.server, call.user, "delete", {"thread_ids": [*thread_ids]})
    _spend(call, len(thread_ids))
    parts: list[_Part] = []
    for thread_id in thread_ids:
        name = f"thread {thread_id}"
        its_call = await _named(name, _allowed_to_prune(_about(call, thread_id)))
        if its_call:
            parts.append((name, partial(_prune_one, its_call, body)))
    return {"pruned_count": len(await _do_each(parts))}


async def _allowed_to_prune(call: Call) -> Call | None:
    call = await call.allowed_to("delete")
    try:
        permissions.removable(call.user, await call.thread(), "thread")
    except Refusal as refusal:
        if refusal.code == "not_found":
            return None
        raise
    return call


async def _prune_one(call: Call, body: models.Pruning) -> str:
    server = call.server
    if body.strategy == "delete":
        await delete_thread(server, call.user, commands.DeleteThread(thread_id=call.thread_id))
    else:
        await prune(
            server.database,
            server.persistence,
            server.catalog,
            call.thread_id,
            partial(permissions.removable, call.user, what="thread"),
            blank=(await call.head()).request,
        )
    return call.thread_id


async def _named_runs(
    call: Call, body: models.CancellingMany, action: str
) -> list[tuple[Call, ApiRun]]:
    _spend(call, len(body.run_ids))
    call = await allowed_to_cancel(_about(call, body.thread_id), body.run_ids, action)
    found = []
    for run_id in dict.fromkeys(body.run_ids):
        finding = api_runs.find(call.server, call.user, call.thread_id, run_id)
        api_run = await _named(f"run {run_id}", finding)
        permissions.removable(call.user, api_run.run, "run")
        found.append((call, api_run))
    return found


async def _unfinished(
    call: Call, status: str, action: str
) -> tuple[list[tuple[Call, ApiRun]], bool]:
    """The newest legs with that status which the caller may cancel, and whether there are more."""
    server = call.server
    value = {"thread_id": None, "action": action, "metadata": {"run_ids": None, "status": status}}
    among = permissions.removal_reach(await for_many(server, call.user, "update", value))
    run_ids = await server.database.read(partial(runs.live_ids, among=among))
    found: list[tuple[Call, ApiRun]] = []
    for run_id in reversed(run_ids):
        run = await server.database.read(partial(runs.get, run_id=run_id))
        allowed = run and await _if_cancellable(call, run, action)
        if allowed and allowed[1].status in _STATUSES[status]:
            if len(found) == MAX_ITEMS:
                return found, True
            found.append(allowed)
    return found, False


async def _if_cancellable(call: Call, run: Run, action: str) -> tuple[Call, ApiRun] | None:
    try:
        call = await allowed_to_cancel(_about(call, run.thread_id), [run.id], action)
        permissions.removable(call.user, run, "run")
        return call, await api_runs.last(call.server, run)
    except Refusal as refusal:
        if refusal.code not in ("not_found", "forbidden"):
            raise
        return None


async def _do_each(parts: Sequence[_Part]) -> list[Any]:
    done: list[Any] = []
    for name, do in parts:
        try:
            done.append(await (do() if done else _named(name, do())))
        except Exception as error:
            if not done:
                raise
            raise _PartlyDone(name, as_refusal(error), done) from None
    return done


async def _named(name: str, doing: Awaitable[_T]) -> _T:
    """Have a refusal say which part it is about. It keeps its kind, which decides its status."""
    await give_way()
    try:
        return await doing
    except Refusal as refusal:
        refusal.message = f"{name}: {refusal.message} Nothing was done."
        raise


def _about(call: Call, thread_id: str | None) -> Call:
    return replace(call, path=models.Path(thread_id=thread_id))


def _spend(call: Call, parts: int) -> None:
    for _ in range(parts - 1):
        call.server.quotas.spend(call.user, call.request.protocol)


def _in_snake_case(payload: object) -> dict[str, Any]:
    """The JavaScript client sends a batch's options as it was given them, even a `signal`."""
    if not isinstance(payload, dict) or len(payload) > MAX_ITEMS:
        raise Refusal("invalid", "each run must be a JSON object of options.")
    return {to_snake(key[:100]): value for key, value in payload.items() if key != "signal"}
