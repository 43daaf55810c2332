"""Crons, through the official clients."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta
from subprocess import PIPE

import pytest
from langgraph_sdk import Auth
from structlog.testing import capture_logs

from runwire import JwtAuth, Policy
from runwire.access.identity import STATE_READ, STATE_WRITE
from tests.langgraph_api.agent import say, texts
from tests.recovery.databases import rows
from tests.schedules.graphs import HOUR, YEARLY, refusal, status_of
from tests.security.handlers import by_team, signing_in
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain
from tests.support.receiver import Receiver
from tests.support.versions import since
from tests.support.waiting import eventually

LATER_OPTIONS = since("langgraph-sdk", "0.4.17", "time zones, metadata filters and clearing an end")


async def has_moved_on(sdk):
    """Wait until no cron is due."""

    async def none_is_due():
        dates = [each["next_run_date"] for each in await sdk.crons.search()]
        return all(datetime.fromisoformat(each) > datetime.now(UTC) for each in dates if each)

    await eventually(none_is_due)


async def results(sdk, thread_id):
    await has_moved_on(sdk)
    return [await sdk.runs.join(thread_id, run["run_id"]) for run in await sdk.runs.list(thread_id)]


@LATER_OPTIONS
async def test_a_cron_is_made_found_changed_and_deleted(database, sdk):
    crons = sdk.crons
    end = datetime(2200, 1, 1, tzinfo=UTC)
    made = await crons.create(
        "spy",
        schedule=YEARLY,
        timezone="Asia/Tokyo",
        input={"topic": "tea"},
        metadata={"team": "a"},
        end_time=end,
    )
    other = await crons.create_for_thread("t", "agent", schedule="@yearly", enabled=False)
    assert made["next_run_date"].endswith("-06-30T18:00:00.000Z")
    assert (made["on_run_completed"], made["payload"]["input"]) == ("delete", {"topic": "tea"})
    assert (other["thread_id"], other["next_run_date"]) == ("t", None)
    assert await crons.search() == [other, made]
    assert await crons.search(sort_by="next_run_date", limit=1) == [made]
    assert await crons.search(offset=1, select=["cron_id"]) == [{"cron_id": made["cron_id"]}]
    for wanted in ({"assistant_id": "spy"}, {"metadata": {"team": "a"}}, {"enabled": True}):
        assert await crons.search(**wanted) == [made]
    assert (await crons.count(), await crons.count(thread_id="t")) == (2, 1)

    changed = await crons.update(made["cron_id"], metadata={"by": "me"}, on_run_completed="keep")
    assert changed["metadata"] == {"team": "a", "by": "me"}
    for kept in ("end_time", "next_run_date", "timezone"):
        assert changed[kept] == made[kept]
    changed = await crons.update(made["cron_id"], timezone="UTC", end_time=None)
    assert changed["next_run_date"].endswith("-07-01T03:00:00.000Z")
    assert (changed["end_time"], changed["on_run_completed"]) == (None, "keep")
    assert (await crons.update(other["cron_id"], enabled=True))["next_run_date"]

    await crons.delete(made["cron_id"])
    assert await status_of(crons.delete(made["cron_id"])) == 404
    await sdk.threads.delete("t")
    assert await crons.count() == 0
    assert rows(database, "SELECT * FROM runwire_record_labels") == []


async def test_each_time_is_a_turn_of_its_thread(database, server, sdk, time_comes):
    await sdk.crons.create_for_thread("t", "agent", schedule=YEARLY, input=say("tick"))
    for _ in range(2):
        time_comes(server)
        newest, *_ = await results(sdk, "t")
    assert texts(newest) == ["tick", "You said: tick"] * 2


async def test_its_runs_get_its_settings_over_those_that_its_assistant_has_by_then(
    server, sdk, time_comes
):
    assistant_id = (await sdk.assistants.create("spy", context={"a": 1, "b": 1}))["assistant_id"]
    cron = await sdk.crons.create(
        assistant_id,
        schedule=YEARLY,
        context={"b": 2},
        metadata={"job": 7},
        on_run_completed="keep",
    )
    await sdk.assistants.update(assistant_id, context={"a": 3, "b": 3})
    time_comes(server)
    await has_moved_on(sdk)

    [thread] = await sdk.threads.search(metadata={"cron_id": cron["cron_id"], "job": 7})
    [result] = await results(sdk, thread["thread_id"])
    given = {"a": 3, "b": 2, "cron_id": cron["cron_id"], "assistant_id": assistant_id}
    assert result["seen"]["configurable"].items() >= given.items()
    assert result["seen"]["metadata"]["job"] == 7
    await sdk.assistants.delete(assistant_id)
    assert await sdk.crons.count() == 0


async def test_a_thread_made_for_one_run_is_deleted_and_its_webhook_still_has_the_values(
    database, start, sdk_for, time_comes
):
    async with Receiver(503) as receiver:
        server = await start(webhook_hosts=[receiver.origin])
        sdk = await sdk_for(server)
        await sdk.crons.create("agent", schedule=YEARLY, input=say("tick"), webhook=receiver.url)
        time_comes(server)
        await receiver.got(1)
        await eventually(lambda: not rows(database, "SELECT id FROM runwire_threads"))
        rows(database, "UPDATE runwire_webhooks SET due_at = 0")
        assert texts((await receiver.got(2)).body["values"]) == ["tick", "You said: tick"]
    assert rows(database, "SELECT * FROM runwire_cron_threads") == []


async def test_such_a_thread_is_deleted_even_if_it_can_no_longer_be_read(
    database, serve, sdk_for, time_comes
):
    has_run = []

    def note(state):
        has_run.append(True)

    def factory(config):
        assert not has_run, "This graph can't be built any more."
        return chain(note).compile()

    async with Receiver(503) as receiver:
        server = await serve({"once": factory}, poll_interval=0.05, webhook_hosts=[receiver.origin])
        sdk = await sdk_for(server)
        await sdk.crons.create("once", schedule=YEARLY, input=say("tick"), webhook=receiver.url)
        time_comes(server)
        await eventually(lambda: has_run)
        await eventually(lambda: not rows(database, "SELECT id FROM runwire_threads"))


async def test_such_a_thread_stays_while_its_run_waits_for_an_answer(
    server, sdk, agent, time_comes, database_url
):
    await sdk.crons.create("agent", schedule=YEARLY, input=say("email"))
    time_comes(server)
    [thread] = await eventually(lambda: sdk.threads.search(status="interrupted"))
    approve = {"resume": {"decisions": [{"type": "approve"}]}}
    await sdk.runs.create(thread["thread_id"], "agent", command=approve)
    await eventually(lambda: rows(database_url, "SELECT id FROM runwire_threads") == [("t",)])
    assert agent.sent == ["ann"]


async def test_a_time_is_skipped_while_its_thread_waits_for_an_answer(server, sdk, time_comes):
    await sdk.runs.wait("t", "agent", input=say("email"))
    await sdk.crons.create_for_thread("t", "agent", schedule=YEARLY, input=say("tick"))
    with capture_logs() as logs:
        time_comes(server)
        [skipped] = await eventually(lambda: [e for e in logs if e["event"] == "cron_skipped"])
    assert skipped["code"] == "thread_busy"
    assert (await sdk.threads.get("t"))["status"] == "interrupted"
    assert len(await results(sdk, "t")) == 1


async def test_missed_times_are_made_up_for_once_unless_it_has_ended(
    server, sdk, time_comes, database_url
):
    await sdk.threads.create(thread_id="ended")
    for thread_id in ("t", "ended"):
        await sdk.crons.create_for_thread(thread_id, "agent", schedule=YEARLY, input=say("tick"))
    await server.stop()
    an_hour_ago = time.time() - HOUR
    rows(database_url, f"UPDATE runwire_crons SET end_time = {an_hour_ago} WHERE thread_id != 't'")
    time_comes(ago=3 * 366 * 24 * HOUR)
    await server.start()

    assert [len(await results(sdk, each)) for each in ("t", "ended")] == [1, 0]
    assert (await sdk.crons.search(thread_id="ended"))[0]["next_run_date"] is None


async def test_it_has_no_time_past_its_end(sdk):
    soon = datetime.now(UTC) + timedelta(seconds=1)
    cron = await sdk.crons.create("spy", schedule="0 0 29 2 *", end_time=soon)
    assert cron["next_run_date"] is None


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"schedule": "every day"}, 422, "schedule"),
        ({"timezone": "Paris"}, 422, "timezone"),
        ({"end_time": "soon"}, 422, "end_time"),
        ({"command": {"resume": 1}}, 422, "command"),
        ({"input": {"messages": [5]}}, 422, "input.messages"),
        ({"input": say("x" * 2**20)}, 422, "1,048,576 bytes"),
        ({"interrupt_before": ["nowhere"]}, 422, "nowhere"),
        ({"webhook": "http://127.0.0.1/unlisted"}, 403, "webhook"),
    ],
)
async def test_what_could_never_run_is_refused_at_once(sdk, fields, status, cause):
    good = {"assistant_id": "agent", "schedule": YEARLY, "input": say("tick")}
    cron = await sdk.http.post("/runs/crons", json=good)
    for request in (
        sdk.http.post("/runs/crons", json=good | fields),
        sdk.http.patch(f"/runs/crons/{cron['cron_id']}", json=fields),
    ):
        code, message = await refusal(request)
        assert (code, cause in message) == (status, True), message
    assert await sdk.crons.search() == [cron]


async def test_a_user_has_only_so_many(database, start, sdk_for):
    sdk = await sdk_for(await start(JwtAuth(SECRET), max_crons=2), mint("al", STATE_READ))
    creating = (sdk.crons.create("spy", schedule=YEARLY) for _ in range(5))
    outcomes = await asyncio.gather(*creating, return_exceptions=True)
    assert sum("2 crons, which is the most" in str(each) for each in outcomes) == 3


async def test_it_runs_as_its_creator_under_the_policy_of_the_day(start, sdk_for, time_comes):
    server = await start(JwtAuth(SECRET), policy={"spy": Policy(input_keys={"topic"})})
    sdk = await sdk_for(server, mint("al", STATE_READ))
    await sdk.threads.create(thread_id="t")
    assert await status_of(sdk.crons.create("spy", schedule=YEARLY, input={"seen": {}})) == 403
    cron = await sdk.crons.create_for_thread("t", "spy", schedule=YEARLY, input={"topic": "tea"})
    time_comes(server)
    [result] = await results(sdk, "t")
    assert result["seen"]["configurable"]["langgraph_auth_user_id"] == "al"

    await server.restart(policy={})
    time_comes(server)

    assert len(await results(sdk, "t")) == 1
    assert not (await sdk.crons.update(cron["cron_id"], enabled=False))["enabled"]


async def test_handlers_share_one_and_whoever_rewrites_it_becomes_its_user(
    database, start, sdk_for, notebook, time_comes
):
    server = await start(by_team())
    ann, bob, eve = [
        await sdk_for(server, mint(name, team=team))
        for name, team in (("ann", "blue"), ("bob", "blue"), ("eve", "red"))
    ]
    cron = await ann.crons.create("notes", schedule=YEARLY, input={"a": 1}, on_run_completed="keep")
    assert (await bob.crons.search(), await eve.crons.search()) == ([cron], [])
    assert await status_of(eve.crons.update(cron["cron_id"], enabled=False)) == 404

    for count, change in enumerate([{"schedule": "@yearly"}, {"input": {"a": 2}}], start=1):
        await bob.crons.update(cron["cron_id"], **change)
        time_comes(server)
        await eventually(lambda count=count: len(notebook.users) == count)

    assert notebook.users == ["ann", "bob"]
    assert (await ann.crons.search())[0]["user_id"] == "bob"
    assert (await ann.threads.count(), await eve.threads.count()) == (2, 0)


@pytest.mark.parametrize("status", [403, 503])
async def test_the_run_handler_is_asked_at_each_time(start, sdk_for, time_comes, status):
    auth = signing_in()
    banned = set()

    @auth.on.threads.create_run
    async def allow(ctx, value):
        if ctx.user.identity in banned:
            raise Auth.exceptions.HTTPException(status, "Not you.")

    server = await start(auth)
    sdk = await sdk_for(server, mint("al", STATE_WRITE))
    await sdk.crons.create("spy", schedule=YEARLY, on_run_completed="keep")
    banned.add("al")
    time_comes(server)
    await has_moved_on(sdk)
    assert await sdk.threads.count() == 0
    assert await status_of(sdk.crons.create("spy", schedule=YEARLY)) == status


async def test_a_handler_may_narrow_a_search_in_place_of_giving_a_filter(start, sdk_for):
    auth = signing_in()

    @auth.on
    async def stamp(ctx, value):
        value.setdefault("metadata", {})["owner"] = ctx.user.identity

    server = await start(auth)
    ann, bob = [await sdk_for(server, mint(name)) for name in ("ann", "bob")]
    await ann.crons.create("spy", schedule=YEARLY)
    await ann.assistants.create("spy", name="Mine")
    assert [await each.crons.count() for each in (ann, bob)] == [1, 0]
    assert [await each.assistants.count(name="Mine") for each in (ann, bob)] == [1, 0]


async def test_the_javascript_client_has_every_method(packages, server, sdk):
    node = await asyncio.create_subprocess_exec(
        "node", "schedules.mjs", f"{server.url}/langgraph", cwd=packages, stdout=PIPE
    )
    assert json.loads((await node.communicate())[0]) == {
        "versions": [2, 1],
        "context": {"tone": "dry"},
        "subgraphs": {},
        "found": ["Dry"],
        "crons": [["0 9 * * *", False, None], ["0 3 1 7 *", True, "Asia/Tokyo"]],
        "delayed": ["pending", "interrupted"],
        "counts": [[4, 2], [3, 0]],
    }
