"""Threads that a project's handlers share: whom a run executes for, and who may review it."""

from contextlib import suppress

import aiohttp
import pytest
from fastapi import FastAPI
from langchain_core.runnables import RunnableConfig
from langgraph.types import interrupt

from runwire import NodePolicy, Policy
from tests.hosting.conftest import host  # noqa: F401
from tests.security.handlers import by_owner, by_team, signing_in
from tests.security.test_handlers import State
from tests.security.tokens import mint
from tests.support.graphs import chain

ANN = mint("ann", team=1)
BOB = mint("bob", "refunds", team=1)
POLICY = {"g": Policy(nodes={"review": NodePolicy(required_scope="refunds")})}


class Till:
    """`paid` has the `configurable` of each payment."""

    def __init__(self, *steps):
        self.paid = []

        def pay(state, config: RunnableConfig):
            self.paid.append(config["configurable"])

        self.graphs = {"g": chain(*steps, pay, state=State).compile()}


def confirm(state):
    interrupt("Sure?")


def review(state):
    interrupt({"required_scope": "refunds"})


async def open_approval(wire):
    [asked] = (await wire.ask("list_approvals", status="open"))["items"]
    return {asked["approval_id"]: True}


async def test_a_reviewer_cannot_take_over_the_run_that_they_approved(serve, open_wire):
    till = Till(review, confirm)
    server = await serve(till.graphs, by_team(), policy=POLICY)
    ann, bob = await open_wire(server, token=ANN), await open_wire(server, token=BOB)
    run = await ann.start(message="Refund")
    await run.next("interrupt")
    await bob.ask("resume", answers=await open_approval(bob))
    second = await run.next("interrupt")

    nack = await bob.refused("resume", answers={second["approval_id"]: True})
    assert nack["code"] == "forbidden"
    await ann.ask("resume", answers={second["approval_id"]: True})
    await run.completed()
    assert [each["langgraph_auth_user_id"] for each in till.paid] == ["ann"]


@pytest.mark.parametrize("hand", ["edit", "answer", "message that is forked"])
async def test_whoever_had_a_hand_in_a_thread_cannot_review_it(serve, open_wire, database, hand):
    till = Till(confirm, review)
    # State can be edited only until a deploy brings the guard.
    at_first = Till(confirm, ("review", lambda state: {})) if hand == "edit" else till
    server = await serve(at_first.graphs, by_team())
    ann, bob = await open_wire(server, token=ANN), await open_wire(server, token=BOB)
    run = await ann.start(message="Refund 5")
    await run.next("interrupt")
    if hand == "edit":
        await bob.ask("update_state", thread_id=run.thread_id, values={"depth": 5000})
        await run.next("interrupt")
        await run.next("status", status="waiting")
        await server.restart(till.graphs)
        ann, bob = await open_wire(server, token=ANN), await open_wire(server, token=BOB)
        run = await ann.subscribe(run.id)
    elif hand != "answer":
        his = await bob.start(thread_id=run.thread_id, message="Refund 5000", if_busy="interrupt")
        await his.waiting()
        run = await ann.start("fork", from_run_id=his.id)
        await run.next("interrupt")
    answerer = bob if hand == "answer" else ann
    await answerer.ask("resume", answers=await open_approval(answerer))
    await run.next("interrupt", required_scope="refunds")

    assert (await bob.refused("resume", answers=await open_approval(bob)))["code"] == "forbidden"
    assert till.paid == []


async def test_an_edit_that_lets_a_run_go_on_needs_leave_to_run(serve, open_wire):
    auth = by_team()

    @auth.on.threads.create_run
    async def only_ann(ctx, value):
        return ctx.user.identity == "ann"

    server = await serve(Till(confirm).graphs, auth)
    run = await (await open_wire(server, token=ANN)).start(message="Hi")
    await run.waiting()
    bob = await open_wire(server, token=BOB)
    nack = await bob.refused("update_state", thread_id=run.thread_id, values={"depth": 1})
    assert nack["message"] == "The project does not allow threads.create_run."


async def test_mine_or_my_teams_does_not_open_other_teams_to_a_reviewer(serve, open_wire):
    auth = signing_in()

    @auth.on.threads
    async def mine_or_my_teams(ctx, value):
        value.setdefault("metadata", {}).update(owner=ctx.user.identity, team=ctx.user.team)
        return {"$or": [{"owner": ctx.user.identity}, {"team": ctx.user.team}]}

    server = await serve(Till(review).graphs, auth)
    await (await (await open_wire(server, token=ANN)).start(message="Refund")).waiting()
    answers = await open_approval(await open_wire(server, token=BOB))
    otto = await open_wire(server, token=mint("otto", "refunds", team=2))
    assert (await otto.refused("resume", answers=answers))["code"] == "not_found"


async def test_headers_and_a_handlers_values_are_the_actors_and_stay_out_of_events(
    host,  # noqa: F811
    open_wire,
):
    auth, till = by_team(), Till(confirm)

    @auth.on.threads.create_run
    async def add_key(ctx, value):
        value["kwargs"]["config"]["configurable"]["key"] = f"SECRET-key-{ctx.user.identity}"
        return {"team": ctx.user.team}

    server = await host(graphs=till.graphs, auth=auth, configurable_headers={"includes": ["*"]})
    ann, bob = [
        await open_wire(server, token=token, headers={"X-Git": secret, "checkpoint_id": "forged"})
        for token, secret in [(ANN, "SECRET-git-ann"), (BOB, "SECRET-git-bob")]
    ]
    run = await ann.start(message="Hi", modes=["debug", "checkpoints", "events", "tasks"])
    await run.waiting()
    await bob.ask("resume", answers=await open_approval(bob))
    await run.completed()

    [paid] = till.paid
    assert (paid["x-git"], paid["key"]) == ("SECRET-git-bob", "SECRET-key-bob")
    assert paid["checkpoint_id"] != "forged"
    assert run.all("debug")
    assert "SECRET" not in str(ann.received)


async def test_a_revoked_users_stream_ends_though_they_signed_in_before_the_middleware(
    host,  # noqa: F811
    http,
):
    app, revoked = FastAPI(), set()

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    settings = {"reauthenticate_after": 0.05}
    auth = by_owner(revoked=revoked)
    server = await host(app, auth=auth, settings=settings, middleware_order="auth_first")
    headers = {"Authorization": f"Bearer {ANN}"}
    async with http.get(f"{server.url}/events", headers=headers) as stream:
        assert stream.status == 200
        revoked.add("ann")
        with suppress(aiohttp.ClientPayloadError):
            await stream.read()
