"""A run's own `webhook`, in the LangGraph API."""

import httpx
import pytest
from aiohttp import web
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from runwire.webhooks import queue
from tests.langgraph_api.agent import Agent, drained, say, texts
from tests.loading.projects import write
from tests.recovery.databases import rows
from tests.support.graphs import chain
from tests.support.waiting import eventually
from tests.webhooks.graphs import PRIVATE, act, graph

QUEUED = "SELECT * FROM runwire_webhooks"


@pytest.fixture
def client_of(serve, sdk_for):
    """`await client_of(receiver)` gives a client of a server that lists it, with a thread `t`."""

    async def client_of(receiver, served=graph, **settings):
        settings = {"webhook_hosts": [receiver.origin], "poll_interval": 600} | settings
        sdk = await sdk_for(await serve({"chat": served}, **settings))
        await sdk.threads.create(thread_id="t")
        return sdk

    return client_of


async def refusal_of(sdk, webhook):
    with pytest.raises(httpx.HTTPStatusError) as refused:
        await sdk.runs.create("t", "chat", input=say("hello"), webhook=webhook)
    return refused.value.response.status_code, refused.value.response.json()["detail"]


async def test_the_receiver_gets_the_run_with_its_values(client_of, receiver, database):
    sdk = await client_of(receiver)
    options = {"metadata": {"job": 7}, "config": {"configurable": {"tone": "dry"}}}

    run = await sdk.runs.create(
        "t", "chat", input=say("hello"), webhook=f"{receiver.url}?token=abc", **options
    )

    delivery = await receiver.got(1)
    body = delivery.body
    assert delivery.path == "/hook?token=abc"
    assert body.items() >= (await sdk.runs.get("t", run["run_id"])).items()
    assert (body["status"], body["metadata"]) == ("success", {"job": 7})
    assert body["values"] == (await sdk.threads.get_state("t"))["values"]
    assert body["kwargs"]["config"] == options["config"]
    assert body["run_started_at"] <= body["run_ended_at"] <= body["webhook_sent_at"]
    assert "webhook-signature" not in delivery.headers


async def test_each_leg_calls_only_the_webhook_that_came_with_it(client_of, receiver, database):
    sdk = await client_of(receiver)
    first = await sdk.runs.create("t", "chat", input=say("ask"), webhook=f"{receiver.url}/first")
    paused = await receiver.got(1)
    [question] = (await sdk.threads.get_state("t"))["interrupts"]

    answer = {"resume": {question["id"]: "yes"}}
    second = await sdk.runs.create("t", "chat", command=answer, webhook=f"{receiver.url}/second")
    ended = await receiver.got(2)
    await sdk.runs.wait("t", "chat", input=say("hello"))

    assert (paused.body["run_id"], texts(paused.body["values"])) == (first["run_id"], ["ask"])
    assert PRIVATE not in repr(paused)
    assert (ended.body["run_id"], ended.body["status"]) == (second["run_id"], "success")
    assert texts(ended.body["values"]) == ["ask", "Done: yes"]
    await eventually(lambda: not rows(database, QUEUED))
    assert [each.path for each in receiver.deliveries] == ["/hook/first", "/hook/second"]


@pytest.mark.parametrize(
    ("before", "going_on"),
    [
        ({"input": say("ask")}, {"command": {"resume": "yes"}}),
        ({"input": say("ask")}, {"command": {"update": say("hello")}}),
        ({"input": say("hello"), "interrupt_before": ["act"]}, {}),
        ({"input": say("fail")}, {}),
    ],
    ids=["an answer", "an edit", "a breakpoint", "a retry"],
)
async def test_a_run_goes_on_together_with_its_webhook_or_not_at_all(
    client_of, receiver, database, monkeypatch, before, going_on
):
    sdk = await client_of(receiver)
    await drained(sdk.runs.stream("t", "chat", **before))
    stopped = await sdk.runs.list("t")

    with monkeypatch.context() as patched:
        patched.setattr(queue, "_MAX_CALLBACKS", 0)
        with pytest.raises(httpx.HTTPStatusError, match="undelivered"):
            await sdk.runs.create("t", "chat", webhook=receiver.url, **going_on)
    assert await sdk.runs.list("t") == stopped

    run = await sdk.runs.create("t", "chat", webhook=receiver.url, **going_on)
    assert (await receiver.got(1)).body["run_id"] == run["run_id"] != stopped[0]["run_id"]


async def test_a_request_that_leaves_a_run_waiting_is_called_back_at_once(client_of, receiver):
    sdk = await client_of(receiver)
    await sdk.runs.wait("t", "chat", input=say("ask"))

    run = await sdk.runs.create("t", "chat", webhook=receiver.url)

    assert (await receiver.got(1)).body["run_id"] == run["run_id"]


async def test_a_failure_is_told_without_its_cause_and_a_retry_inherits_no_webhook(
    client_of, receiver, sqlite_url
):
    sdk = await client_of(receiver)
    await sdk.runs.create("t", "chat", input=say("fail"), webhook=receiver.url)
    failed = await receiver.got(1)

    await drained(sdk.runs.stream("t", "chat"))

    assert (failed.body["status"], set(failed.body["error"])) == (
        "error",
        {"error", "message", "trace_id"},
    )
    assert PRIVATE not in repr(failed)
    await eventually(lambda: not rows(sqlite_url, QUEUED))
    assert len(receiver.deliveries) == 1


async def test_runs_that_are_cancelled_call_back_whether_or_not_they_began(client_of, receiver):
    agent = Agent()
    sdk = await client_of(receiver, agent.graph)
    runs = [
        await sdk.runs.create("t", "chat", input=say("story"), webhook=receiver.url)
        for _ in range(2)
    ]
    await agent.gate.reached()

    for count, run in enumerate(reversed(runs), 1):
        await sdk.runs.cancel("t", run["run_id"])
        body = (await receiver.got(count)).body
        assert (body["run_id"], body["status"]) == (run["run_id"], "interrupted")


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_late_attempt_has_the_values_of_its_own_run(
    client_of, listen, quick_retries, pruned
):
    receiver = await listen(otherwise=500)
    sdk = await client_of(receiver)
    await sdk.runs.wait("t", "chat", input=say("one"), webhook=receiver.url)

    await sdk.runs.wait("t", "chat", input=say("two"))
    if pruned:
        await sdk.threads.prune(["t"], strategy="keep_latest")

    late = await receiver.got(len(receiver.deliveries) + 2)
    assert texts(late.body["values"]) == ["one", f"Done: {PRIVATE}"]


async def test_a_run_with_no_thread_still_has_its_values_once_that_is_deleted(
    client_of, listen, quick_retries, database
):
    receiver = await listen(otherwise=500)
    cipher = EncryptedSerializer.from_pycryptodome_aes(key=b"1" * 32)
    sdk = await client_of(receiver, chain(act).compile(InMemorySaver(serde=cipher)))

    await sdk.runs.wait(None, "chat", input=say("hello"), webhook=f"{receiver.url}/{PRIVATE}")

    await eventually(lambda: len(rows(database, "SELECT id FROM runwire_threads")) == 1)
    [stored] = rows(database, QUEUED)
    assert PRIVATE not in repr(stored)
    late = await receiver.got(len(receiver.deliveries) + 2)
    assert texts(late.body["values"]) == ["hello", f"Done: {PRIVATE}"]


async def test_a_delayed_run_calls_back(client_of, receiver):
    sdk = await client_of(receiver)

    await sdk.runs.create("t", "chat", input=say("hello"), webhook=receiver.url, after_seconds=1)

    assert texts((await receiver.got(1)).body["values"]) == ["hello", f"Done: {PRIVATE}"]


async def test_a_crons_webhook_outlives_the_thread_of_its_run(
    client_of, listen, quick_retries, sqlite_url
):
    receiver = await listen(otherwise=500)
    sdk = await client_of(receiver, poll_interval=0.05, lease=1)
    await sdk.crons.create("chat", schedule="0 0 1 6 *", input=say("hi"), webhook=receiver.url)

    rows(sqlite_url, "UPDATE runwire_crons SET due_at = 1")

    await receiver.got(1)
    await eventually(lambda: len(rows(sqlite_url, "SELECT id FROM runwire_threads")) == 1)
    late = await receiver.got(len(receiver.deliveries) + 2)
    assert texts(late.body["values"]) == ["hi", f"Done: {PRIVATE}"]


async def test_deleting_a_thread_erases_its_webhooks(client_of, listen, database):
    receiver = await listen(otherwise=500)
    sdk = await client_of(receiver)
    await sdk.runs.wait("t", "chat", input=say("hello"), webhook=receiver.url)
    assert rows(database, QUEUED)

    await sdk.threads.delete("t")

    assert not rows(database, QUEUED)


async def test_with_no_hosts_listed_it_is_refused(client_of, receiver):
    sdk = await client_of(receiver, webhook_hosts=[], **receiver.settings)

    status, detail = await refusal_of(sdk, receiver.url)

    assert (status, "RUNWIRE_WEBHOOK_HOSTS" in detail) == (403, True)
    assert await sdk.runs.list("t") == []


async def test_no_url_gets_past_the_list(client_of, listen):
    listed, other = await listen(), await listen()
    sdk = await client_of(listed)
    here, there = f"127.0.0.1:{listed.port}", f"127.0.0.1:{other.port}"
    tricks = {
        other.url: 403,
        f"http://{here}@{there}/": 403,
        f"http://{there}#@{here}/": 403,
        f"http://{there}?@{here}/": 403,
        f"http://{there}/{listed.url}": 403,
        f"http://localhost:{listed.port}/": 403,
        f"https://{here}/": 403,
        f"http://{there}\\@{here}/": 422,
        f"http://{here}:{other.port}/": 422,
        f"http://{here}/\r\nHost: {there}": 422,
        f" {listed.url}": 422,
        f"//{here}/": 422,
        f"ws://{here}/": 422,
        "/langgraph/threads": 422,
        "http:///hook": 422,
        "http://[]@": 422,
        f"{listed.url}/{'x' * 2048}": 422,
    }

    assert {url: (await refusal_of(sdk, url))[0] for url in tricks} == tricks
    assert await sdk.runs.list("t") == []


async def test_a_listed_host_cannot_redirect_it_or_set_cookies(client_of, listen, quick_retries):
    other = await listen()
    headers = {"Location": other.url, "Set-Cookie": "session=1"}
    listed = await listen(web.Response(status=307, headers=headers))
    sdk = await client_of(listed)

    await sdk.runs.create("t", "chat", input=say("hello"), webhook=listed.url)

    assert "cookie" not in (await listed.got(2)).headers
    assert not other.deliveries


@pytest.mark.slow
async def test_the_webhooks_key_of_a_manifest_lists_hosts_and_adds_headers(
    spawn, sdk_for, receiver, tmp_path
):
    urls = {"allowed_domains": ["127.0.0.1"], "allowed_ports": [receiver.port]}
    webhooks = {
        "url": urls | {"require_https": False},
        "headers": {"Authorization": "Bearer ${{ env.LG_WEBHOOK_TOKEN }}"},
    }
    manifest = {"graphs": {"chat": "tests.webhooks.graphs:graph"}, "webhooks": webhooks}
    write(tmp_path, {"langgraph.json": manifest, ".env": "LG_WEBHOOK_TOKEN=open-sesame"})
    server = await spawn(forked=True)

    await (await sdk_for(server)).runs.create(None, "chat", input=say("hi"), webhook=receiver.url)

    assert (await receiver.got(1)).headers["authorization"] == "Bearer open-sesame"
    assert "manifest_has_no_effect" not in server.log
