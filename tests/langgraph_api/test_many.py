"""Batches of runs, and cancelling many."""

from importlib import import_module

import pytest
from langgraph_sdk import Auth
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError, RateLimitError

from runwire import JwtAuth
from runwire.access.identity import STATE_READ
from tests.langgraph_api.agent import say, texts
from tests.security.handlers import signing_in
from tests.security.tokens import SECRET, mint
from tests.support.waiting import eventually


def run(text, **more):
    return {"assistant_id": "agent", "input": say(text), **more}


async def statuses(sdk, thread_id):
    return [each["status"] for each in reversed(await sdk.runs.list(thread_id))]


async def test_a_batch_starts_each_run_in_a_new_thread_or_the_one_named(sdk, thread):
    as_javascript_sends = run(
        "c", assistantId="agent", multitaskStrategy="reject", streamMode=[], signal={}
    )
    made = await sdk.runs.create_batch([run("a"), run("b", thread_id=thread), as_javascript_sends])
    assert made[1]["thread_id"] == thread
    results = [await sdk.runs.join(each["thread_id"], each["run_id"]) for each in made]
    assert [texts(each) for each in results] == [[word, f"You said: {word}"] for word in "abc"]


@pytest.mark.parametrize("wrong", [{"assistant_id": "none"}, {"thread_id": "none"}])
async def test_a_batch_that_names_what_does_not_exist_starts_nothing(sdk, wrong):
    with pytest.raises(NotFoundError, match=r"run 1: .*Nothing was done"):
        await sdk.runs.create_batch([run("a"), run("b", **wrong)])
    assert await sdk.threads.count() == 0


async def test_a_batch_that_is_refused_halfway_lists_the_runs_that_it_started(
    serve, sdk_for, agent
):
    server = await serve({"agent": agent.graph}, JwtAuth(SECRET), max_unfinished_runs=2)
    sdk = await sdk_for(server, mint("al", STATE_READ))
    with pytest.raises(ConflictError, match="run 2: You have 2 unfinished runs") as raised:
        await sdk.runs.create_batch([run("story")] * 4)
    body = raised.value.response.json()
    assert body["cause"] == "limit_exceeded"
    assert {each["thread_id"] for each in body["done"]} == {
        each["thread_id"] for each in await sdk.threads.search()
    }


async def test_each_run_of_a_batch_counts_against_the_callers_rate(serve, sdk_for, agent):
    sdk = await sdk_for(await serve({"agent": agent.graph}, command_rate=1, command_burst=5))
    with pytest.raises(RateLimitError):
        await sdk.runs.create_batch([run("a")] * 20)
    assert agent.model.histories == []


async def test_the_runs_named_are_cancelled_all_or_none(sdk, thread, agent):
    ids = [(await sdk.runs.create(thread, **run("story")))["run_id"] for _ in range(3)]
    await agent.gate.reached()
    with pytest.raises(NotFoundError, match="run none"):
        await sdk.runs.cancel_many(thread_id=thread, run_ids=[ids[0], "none"])
    assert await statuses(sdk, thread) == ["running", "pending", "pending"]

    await sdk.runs.cancel_many(thread_id=thread, run_ids=ids, action="rollback")
    assert texts(await sdk.runs.wait(thread, **run("hi"))) == ["hi", "You said: hi"]
    assert await statuses(sdk, thread) == [*["interrupted"] * 3, "success"]
    assert agent.gate.arrivals == 1


async def test_a_status_cancels_only_the_callers_runs_that_have_it(serve, database, sdk_for, agent):
    server = await serve({"agent": agent.graph}, JwtAuth(SECRET))
    al, bo = [await sdk_for(server, mint(name, STATE_READ)) for name in ("al", "bo")]
    for sdk, thread_id in ((al, "al"), (bo, "bo")):
        for _ in range(2):
            await sdk.runs.create(thread_id, **run("story"), if_not_exists="create")
    await al.runs.wait("asks", **run("email"), if_not_exists="create")
    await al.runs.create("later", **run("hi"), if_not_exists="create", after_seconds=600)
    await agent.gate.reached(2)

    await al.runs.cancel_many(status="pending")
    assert await statuses(al, "al") == ["running", "interrupted"]
    assert await statuses(al, "later") == ["interrupted"]
    await al.runs.cancel_many(status="all")

    async def has_stopped():
        return await statuses(al, "al") == ["interrupted"] * 2

    await eventually(has_stopped)
    assert await statuses(bo, "bo") == ["running", "pending"]
    assert (await al.threads.get("asks"))["status"] == "interrupted"


async def test_a_status_with_more_runs_than_the_limit_says_which_were_cancelled(
    sdk, thread, monkeypatch
):
    monkeypatch.setattr(import_module("runwire.langgraph_api.routes.many"), "MAX_ITEMS", 2)
    ids = [(await sdk.runs.create(thread, **run("story")))["run_id"] for _ in range(3)]
    with pytest.raises(ConflictError, match="Send it again") as raised:
        await sdk.runs.cancel_many(status="all")
    assert raised.value.response.json()["done"] == ids[:0:-1]


async def test_a_projects_handlers_are_asked_about_each_part_and_can_refuse(serve, sdk_for, agent):
    auth = signing_in()
    asked = []
    refused = set()

    @auth.on.threads
    async def record(ctx, value):
        if ctx.action != "read":
            asked.append((ctx.action, sorted(value)))
        if ctx.action in refused:
            raise Auth.exceptions.HTTPException(403, "No.")

    sdk = await sdk_for(await serve({"agent": agent.graph}, auth), mint("al"))
    [made] = await sdk.runs.create_batch([run("hi")])
    thread_id, run_id = made["thread_id"], made["run_id"]
    await sdk.runs.join(thread_id, run_id)
    pruning = {"thread_ids": [thread_id], "strategy": "keep_latest"}
    for call, expected in [
        (lambda: sdk.threads.copy(thread_id), [("create", ["if_exists", "metadata", "thread_id"])]),
        (
            lambda: sdk.threads.create(ttl=5),
            [("create", ["if_exists", "metadata", "thread_id", "ttl"])],
        ),
        (
            lambda: sdk.threads.update(thread_id, metadata={}, ttl=5),
            [("delete", ["thread_id"]), ("update", ["metadata", "thread_id"])],
        ),
        (
            lambda: sdk.runs.cancel_many(status="all"),
            [("update", ["action", "metadata", "thread_id"])],
        ),
        (
            lambda: sdk.http.post("/threads/prune", json=pruning),
            [("delete", ["thread_ids"]), ("delete", ["thread_id"])],
        ),
        (lambda: sdk.runs.delete(thread_id, run_id), [("delete", ["run_id", "thread_id"])]),
    ]:
        refused.add(expected[0][0])
        with pytest.raises(PermissionDeniedError):
            await call()
        refused.clear()
        asked.clear()
        await call()
        assert asked == expected
