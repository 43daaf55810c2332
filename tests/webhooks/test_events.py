"""Which webhooks a back end gets, and what they hold."""

from datetime import datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from runwire import JwtAuth, NodePolicy, Policy
from runwire.runs.journal import Journal
from runwire.store import webhooks
from tests.recovery.databases import rows
from tests.security.tokens import SECRET, mint
from tests.support.waiting import eventually
from tests.webhooks.graphs import PRIVATE, graph


@pytest.fixture
def start_server(serve, receiver):
    """With no poll to speak of, so only a commit can have prompted a webhook."""

    def start_server(auth=None, **settings):
        settings = receiver.settings | {"webhook_wait": 0, "poll_interval": 600} | settings
        return serve({"chat": graph}, auth, **settings)

    return start_server


async def test_an_approval_its_decision_and_the_ending_are_told_with_nothing_private(
    start_server, receiver, open_wire, database
):
    policy = Policy(nodes={"act": NodePolicy(required_scope="refunds", action=PRIVATE)})
    server = await start_server(JwtAuth(SECRET), policy={"chat": policy})
    ann = await open_wire(server, "sse", token=mint("ann"))
    ids = await ann.ask("start", message=f"ask {PRIVATE}", metadata={PRIVATE: PRIVATE})
    asked = await receiver.told("approval.requested")
    approval_id = asked["approval_id"]

    bob = await open_wire(server, "sse", token=mint("bob", "refunds"))
    await bob.ask("resume", answers={approval_id: PRIVATE})
    decided = await receiver.told("approval.decided")
    ended = await receiver.told("run.completed")

    run = await ann.subscribe(ids["run_id"], after=0)
    seqs = {each["event"]: each["seq"] for each in run.events}
    common = {
        **ids,
        "owner": "ann",
        "graph": "chat",
        "owner_watching": False,
        "watching_over": None,
    }
    approval = {**common, "approval_id": approval_id, "required_scope": "refunds"}
    assert asked == approval | {
        "status": "waiting",
        "seq": seqs["interrupt"],
        "kind": run.all("interrupt")[0]["kind"],
        "expires_at": None,
    }
    assert decided == approval | {
        "status": "queued",
        "seq": seqs["decision"],
        "outcome": "answered",
        "by": "bob",
    }
    assert ended == common | {"status": "completed", "seq": seqs["done"]}
    assert len({each.id for each in receiver.deliveries}) == len(receiver.deliveries) == 3
    for each in receiver.deliveries:
        assert PRIVATE not in repr(each)
        assert each.headers["content-type"] == "application/json"
        assert datetime.fromisoformat(each.body["timestamp"]).tzinfo


async def test_a_plain_run_tells_of_its_ending_from_its_group(
    start_server, receiver, open_wire, database, monkeypatch
):
    wire = await open_wire(await start_server())
    monkeypatch.delattr(Journal, "change")
    run = await wire.start(message="hello")

    told = await receiver.told("run.completed", run_id=run.id)

    await run.completed()
    assert told["seq"] == run.seqs[-1]
    assert receiver.deliveries[0].body["timestamp"] == run.all("done")[0]["at"]
    await eventually(lambda: not rows(database, "SELECT id FROM runwire_webhooks"))


async def test_an_ending_that_its_group_refuses_is_told_once(
    start_server, receiver, open_wire, database
):
    wire = await open_wire(await start_server())
    first = await wire.start(message="ask")
    await first.waiting()
    queued = [
        await wire.start(message="hello", thread_id=first.thread_id, if_busy="enqueue")
        for _ in range(2)
    ]
    await wire.ask("cancel", run_id=first.id)

    for run in queued:
        await receiver.told("run.completed", run_id=run.id)
    await eventually(lambda: not rows(database, "SELECT id FROM runwire_webhooks"))
    assert [each.body["type"] for each in receiver.deliveries].count("run.completed") == 2


async def test_a_failure_has_its_code_and_not_its_cause(start_server, receiver, open_wire):
    run = await (await open_wire(await start_server())).start(message="fail")

    told = await receiver.told("run.failed", run_id=run.id, status="failed")

    await run.ended()
    assert told["code"] == run.all("error")[0]["code"]
    assert PRIVATE not in repr(receiver.deliveries)


async def test_a_cancel_withdraws_the_approval_and_ends_the_run(start_server, receiver, open_wire):
    wire = await open_wire(await start_server())
    run = await wire.start(message="ask")
    await run.waiting()

    await wire.ask("cancel", run_id=run.id)

    await receiver.told("approval.decided", outcome="withdrawn")
    await run.ended()
    reason = run.all("cancelled")[0]["reason"]
    await receiver.told("run.cancelled", status="cancelled", reason=reason)


async def test_an_approval_that_expires_is_told(start_server, receiver, open_wire, database):
    policy = Policy(nodes={"act": NodePolicy(expires_in=0.1)})
    server = await start_server(policy={"chat": policy}, poll_interval=0.05)
    await (await open_wire(server)).start(message="ask")

    assert (await receiver.told("approval.requested"))["expires_at"]
    await receiver.told("approval.decided", outcome="expired", by=None)
    await receiver.told("run.cancelled", reason="approval_expired")


async def test_a_run_that_the_next_start_fails_is_told(start_server, receiver, open_wire):
    server = await start_server(checkpointer="memory://")
    run = await (await open_wire(server)).start(message="ask")
    await run.waiting()

    await server.restart()

    await receiver.told("run.failed", run_id=run.id, code="worker_lost")


async def test_an_edit_of_the_past_is_no_run_to_tell_of(
    start_server, receiver, open_wire, sdk_for, sqlite_url
):
    server = await start_server()
    wire = await open_wire(server)
    run = await wire.start(message="hello")
    await run.completed()
    sdk = await sdk_for(server)
    earlier = (await sdk.threads.get_history(run.thread_id))[1]["checkpoint"]

    await sdk.threads.update_state(run.thread_id, {"messages": ["other"]}, checkpoint=earlier)

    assert len((await wire.ask("list_runs"))["items"]) == 2
    await eventually(lambda: not rows(sqlite_url, "SELECT id FROM runwire_webhooks"))
    assert [each.body["data"]["run_id"] for each in receiver.deliveries] == [run.id]


async def test_copying_a_thread_tells_of_nothing(
    start_server, receiver, open_wire, sdk_for, sqlite_url
):
    server = await start_server()
    run = await (await open_wire(server)).start(message="hello")
    await run.completed()

    await (await sdk_for(server)).threads.copy(run.thread_id)

    await eventually(lambda: not rows(sqlite_url, "SELECT id FROM runwire_webhooks"))
    assert [each.body["data"]["run_id"] for each in receiver.deliveries] == [run.id]


async def test_a_decision_is_not_stored_without_its_webhook(
    start_server, receiver, open_wire, monkeypatch
):
    wire = await open_wire(await start_server())
    run = await wire.start(message="ask")
    approval_id = (await receiver.told("approval.requested"))["approval_id"]

    with monkeypatch.context() as patched:
        patched.setattr(webhooks, "ADD", None)
        await wire.refused("resume", answers={approval_id: "yes"})

    assert (await wire.ask("get_run", run_id=run.id))["status"] == "waiting"


async def test_another_secret_does_not_verify_it(start_server, receiver, open_wire):
    await (await open_wire(await start_server())).start(message="hello")
    delivery = await receiver.got(1)

    with pytest.raises(WebhookVerificationError):
        Webhook("whsec_" + "A" * 32).verify(delivery.raw, delivery.headers)


async def test_a_server_with_no_receiver_queues_nothing(serve, open_wire, sqlite_url):
    run = await (await open_wire(await serve({"chat": graph}))).start(message="ask")
    await run.waiting()

    assert not rows(sqlite_url, "SELECT id FROM runwire_webhooks")
