"""Retries, bounds, and receivers that misbehave."""

import asyncio
from itertools import pairwise

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from benchmarks.ports import free_port
from runwire.webhooks.sender import retry_seconds
from tests.langgraph_api.agent import say
from tests.recovery.databases import rows
from tests.support.receiver import SECRET
from tests.support.waiting import Gate, eventually
from tests.webhooks.graphs import graph


@pytest.fixture
def start_server(serve):
    def start_server(receiver, **settings):
        settings = receiver.settings | {"webhook_wait": 0, "poll_interval": 600} | settings
        return serve({"chat": graph}, **settings)

    return start_server


@pytest.fixture
def finish_runs(open_wire):
    async def finish_runs(server, count=1):
        wire = await open_wire(server)
        runs = [await wire.start(message="hello") for _ in range(count)]
        for run in runs:
            await run.completed()
        return [run.id for run in runs]

    return finish_runs


def logged(logs, event):
    return [each for each in logs if each["event"] == event]


def test_the_backoff_starts_at_seconds_and_grows_to_an_hour():
    delays = [retry_seconds(attempts, 0) for attempts in range(1, 12)]

    assert 2 <= delays[0] <= 2.5
    assert all(later > earlier for earlier, later in pairwise(delays))
    assert 3600 <= retry_seconds(10_000, 0) <= 4500
    assert 3600 <= retry_seconds(1, float("inf")) <= 4500


async def test_a_webhook_is_retried_under_one_id_until_it_is_accepted(
    listen, start_server, finish_runs, quick_retries, counted, database
):
    receiver = await listen(500, 404, 429)
    server = await start_server(receiver)
    await finish_runs(server)

    await receiver.got(4)

    await eventually(lambda: not rows(database, "SELECT id FROM runwire_webhooks"))
    assert len({each.id for each in receiver.deliveries}) == 1
    assert [each.verified["type"] for each in receiver.deliveries] == ["run.completed"] * 4
    assert (await counted(server)).items() >= {"failed": 3, "delivered": 1}.items()


async def test_retry_after_is_obeyed(listen, start_server, finish_runs, sqlite_url):
    receiver = await listen(web.Response(status=503, headers={"Retry-After": "900"}))
    await finish_runs(await start_server(receiver))

    query = "SELECT id FROM runwire_webhooks WHERE due_at - queued_at BETWEEN 900 AND 1200"
    await eventually(lambda: rows(sqlite_url, query))


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_redirect_is_a_failure_and_is_not_followed(
    listen, start_server, finish_runs, quick_retries, status
):
    elsewhere = await listen()
    receiver = await listen(web.Response(status=status, headers={"Location": elsewhere.url}))
    await finish_runs(await start_server(receiver))

    await receiver.got(2)

    assert not elsewhere.deliveries


async def test_an_attempt_that_gets_no_answer_is_cut_off_and_made_again(
    listen, start_server, finish_runs, quick_retries
):
    gate = Gate()
    receiver = await listen(gate)
    await finish_runs(await start_server(receiver, webhook_timeout=0.5))

    await gate.abandoned()

    assert (await receiver.got(2)).id == receiver.deliveries[0].id


async def test_an_endless_reply_is_not_read(listen, start_server, finish_runs, counted):
    hung_up = asyncio.Event()

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            while True:
                await response.write(bytes(1 << 16))
                await asyncio.sleep(0)
        finally:
            hung_up.set()

    server = await start_server(await listen(endless), webhook_timeout=600)
    await finish_runs(server)

    await hung_up.wait()

    assert (await counted(server))["delivered"] == 1


async def test_a_receiver_that_hangs_delays_no_run_and_no_other_receiver(
    listen, start_server, finish_runs, sdk_for
):
    gate = Gate()
    back_end, slow, well = [await listen(otherwise=each) for each in (gate, gate, 204)]
    hosts = [slow.origin, well.origin]
    server = await start_server(back_end, webhook_hosts=hosts, webhook_timeout=600)
    sdk = await sdk_for(server)
    await finish_runs(server, 70)
    for _ in range(10):
        await sdk.runs.wait(None, "chat", input=say("hello"), webhook=slow.url)
    await gate.reached(64 + 8)

    await sdk.runs.wait(None, "chat", input=say("hello"), webhook=well.url)

    await well.got(1)
    assert (len(back_end.deliveries), len(slow.deliveries)) == (64, 8)
    gate.open()
    await back_end.got(81)
    await slow.got(10)


async def test_an_old_webhook_is_given_up_and_no_log_has_the_credentials(
    serve, finish_runs, quick_retries, counted, database, caplog
):
    url = f"http://its-user:its-password@127.0.0.1:{free_port()}/its-path?key=its-key"
    settings = {"webhook_wait": 0, "webhook_retention": 1, "poll_interval": 0.02}
    with capture_logs() as logs:
        server = await serve({"chat": graph}, webhook_url=url, webhook_secret=SECRET, **settings)
        [run_id] = await finish_runs(server)
        [line] = await eventually(lambda: logged(logs, "webhook_given_up"))

    assert (line["run_id"], line["cause"]) == (run_id, "webhook_retention")
    assert logged(logs, "webhook_failed")[0]["cause"] == "ClientConnectorError"
    assert (await counted(server))["given_up"] == 1
    assert not rows(database, "SELECT id FROM runwire_webhooks")
    assert "its-" not in f"{logs} {caplog.text}"
    assert SECRET not in f"{logs} {caplog.text}"


async def test_a_user_in_the_url_is_sent_as_basic_auth(receiver, start_server, finish_runs):
    url = receiver.url.replace("//", "//me:p%40ss@") + "?key=a%2Bb"
    await finish_runs(await start_server(receiver, webhook_url=url))

    delivery = await receiver.got(1)

    assert delivery.headers["authorization"] == "Basic bWU6cEBzcw=="
    assert delivery.path == "/hook?key=a%2Bb"


async def test_gone_gives_a_webhook_up_at_once(listen, start_server, finish_runs, sqlite_url):
    with capture_logs() as logs:
        await finish_runs(await start_server(await listen(410)))
        [line] = await eventually(lambda: logged(logs, "webhook_given_up"))

    assert line["cause"] == "status 410"
    await eventually(lambda: not rows(sqlite_url, "SELECT id FROM runwire_webhooks"))


async def test_a_full_queue_gives_up_its_oldest(listen, start_server, finish_runs, database):
    receiver = await listen(otherwise=500)
    with capture_logs() as logs:
        server = await start_server(receiver, max_queued_webhooks=2, poll_interval=0.02)
        ids = [(await finish_runs(server))[0] for _ in range(5)]
        await eventually(lambda: len(logged(logs, "webhook_given_up")) == 3)

    left = rows(database, "SELECT run_id FROM runwire_webhooks")
    assert {run_id for (run_id,) in left} == set(ids[3:])


async def test_a_server_that_stops_leaves_its_attempt_due_at_once(
    listen, start_server, finish_runs, database
):
    receiver = await listen(Gate())
    server = await start_server(receiver, webhook_timeout=600)
    await finish_runs(server)
    first = await receiver.got(1)

    await server.restart()

    assert (await receiver.got(2)).id == first.id


@pytest.mark.slow
async def test_servers_that_share_a_queue_send_each_webhook_once(
    receiver, start_server, finish_runs, migrated_postgres_url
):
    settings = {"database": migrated_postgres_url, "poll_interval": 0.02, "webhook_wait": 0.1}
    servers = [await start_server(receiver, **settings) for _ in range(3)]

    started = await asyncio.gather(*(finish_runs(server, 20) for server in servers))

    await eventually(lambda: not rows(migrated_postgres_url, "SELECT id FROM runwire_webhooks"))
    told = [each.verified["data"]["run_id"] for each in receiver.deliveries]
    assert sorted(told) == sorted(run_id for ids in started for run_id in ids)


@pytest.mark.slow
async def test_a_webhook_outlives_a_kill_in_the_middle_of_its_attempt(
    listen, spawn, open_wire, database
):
    receiver = await listen(Gate())
    settings = receiver.settings | {"webhook_timeout": 3, "lease": 2}
    env = {f"RUNWIRE_{name.upper()}": str(value) for name, value in settings.items()}
    server = await spawn("tests.webhooks.graphs:graph", env=env, forked=True)
    await (await open_wire(server)).start(message="ask")
    first = await receiver.got(1)

    await server.kill()
    assert len(receiver.deliveries) == 1
    await server.start()

    again = await receiver.got(2)
    assert (again.id, again.verified) == (first.id, first.verified)
