"""What servers tell each other, on both buses. Unless a test says so, the poll never comes."""

import asyncio
import re
import sys
from contextlib import AsyncExitStack

import psycopg
import pytest
from sqlalchemy import event
from structlog.testing import capture_logs

from benchmarks.ports import free_port
from runwire import User
from runwire.delivery import topics
from runwire.errors import StartupError
from runwire.store.notifications import channel_of
from runwire.transports.requests import SERVER
from tests.recovery.databases import rows
from tests.steering.graphs import asks, steps
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel
from tests.support.proxy import Proxy
from tests.support.services import pgbouncer, redis
from tests.support.turns import settled
from tests.support.waiting import Gate, eventually

pytestmark = pytest.mark.slow

ODD_NAME = "ada\"; UNLISTEN *; --'é" + "a" * 100
SCOPES = {"observer": {"runwire:observe"}, "reviewer": {"refunds"}}
CHAT = {"chat": chat_graph(ScriptedModel("Hello there."))}


async def _as_named(token):
    return User(ODD_NAME if token == "odd" else token, scopes=SCOPES.get(token, set()))


def _held(gate):
    return {"chat": chat_graph(ScriptedModel(["Once ", gate, "upon."]))}


class Work:
    """What a server has heard from others, and asked about runs, since this was made."""

    def __init__(self, server):
        self.heard = []
        self.channels = []
        self.statements = []
        self.hub = server.app[SERVER].source.hub
        database = server.app[SERVER].database
        self._carrier = database.carrier
        self._bus, database.carrier.receiver = database.carrier.receiver, self
        event.listen(database._engine.sync_engine, "before_cursor_execute", self._note)

    def listening(self, channel):
        self.channels.append(channel)
        self._bus.listening(channel)

    def receive(self, channel, payload):
        self.heard.append(payload)
        self._bus.receive(channel, payload)

    async def settle(self):
        """Return once all that was sent earlier has come, and has been read."""
        self.channels.clear()
        self._carrier.listen("settling")
        await eventually(lambda: "settling" in self.channels)
        self._carrier.unlisten("settling")
        self.channels.remove("settling")
        await self._bus.catch_up(self.hub.listeners)
        await eventually(lambda: self._bus._database._engine.pool.checkedout() == 0)

    def clear(self):
        self.heard.clear()
        self.statements.clear()

    def _note(self, _sql, _cursor, statement, *_):
        is_indexing = re.search(
            "runwire_(unindexed|terms)|THEN runwire_run_bodies.request", statement
        )
        if re.search("runwire_(runs|chunks|legs)", statement) and not is_indexing:
            self.statements.append(statement)


@pytest.fixture(params=["postgres", "redis"])
async def bus(request, stack):
    return await stack.enter_async_context(redis()) if request.param == "redis" else None


@pytest.fixture
def launch(serve, postgres_url):
    async def launch(graphs, bus, **settings):
        settings = {"database": postgres_url, "poll_interval": 600} | settings
        return await serve(graphs, _as_named, bus=bus, **settings)

    return launch


async def test_a_server_hears_and_asks_nothing_of_runs_that_it_has_no_part_in(
    launch, bus, open_wire
):
    busy, idle = await launch(CHAT, bus), await launch(CHAT, bus)
    watch = await (await open_wire(idle, token="bob")).watch()
    await watch.next("runs")
    work = Work(idle)
    await work.settle()
    work.clear()

    wire = await open_wire(busy, token="ada")
    for _ in range(3):
        await (await wire.start(thread_id="hers", message="Hi")).completed()
    await work.settle()
    assert (work.heard, work.statements) == ([], [])

    run = await (await open_wire(busy, token="bob")).start(message="Hi")
    await watch.sees(run.id, "completed")
    assert work.heard
    assert work.statements


async def test_a_leg_is_offered_to_other_servers_only_if_its_own_has_no_room(
    launch, bus, open_wire
):
    gate = Gate()
    graphs = {"ask": steps(asks("ask")), **_held(gate)}
    wire = await open_wire(await launch(graphs, bus, max_legs=1), token="ada")
    work = Work(await launch(graphs, bus))
    run = await wire.start(graph="ask", message="Hi")
    [asked] = await run.waiting()
    await work.settle()
    work.clear()
    await wire.ask("resume", answers={asked["approval_id"]: True})
    await run.completed()
    await (await wire.start(graph="chat", message="Hi")).shows("Once ")
    await work.settle()
    assert (work.heard, work.statements) == ([], [])

    second = await wire.start(graph="chat", message="Hi")
    await second.shows("Once ")
    assert [*work.hub.executing] == [second.id]
    gate.open()


async def test_a_run_that_stays_on_one_server_is_not_listened_for_or_read_back(
    launch, bus, open_wire
):
    server = await launch(CHAT, bus)
    wire = await open_wire(server, token="ada")
    work = Work(server)
    await work.settle()
    work.clear()
    await (await wire.start(message="Hi")).completed()
    await eventually(lambda: not work.hub.executing)
    assert (work.channels, work.heard) == ([], [])
    assert [each for each in work.statements if not each.strip().startswith("WITH")] == []


async def test_the_new_events_of_all_followed_runs_are_read_in_one_statement(
    launch, bus, open_wire
):
    gate = Gate()
    worker, web = await launch(_held(gate), bus), await launch(_held(gate), bus, role="web")
    starter, wire = await open_wire(worker, token="ada"), await open_wire(web, token="ada")
    started = [await starter.start(message="Hi") for _ in range(5)]
    followed = [await wire.subscribe(run.id, after=0) for run in started]
    for run in followed:
        await run.shows("Once ")
    work = Work(web)
    await work.settle()
    work.clear()
    gate.open()
    for run, same in zip(started, followed, strict=True):
        await run.completed()
        await same.completed()
        assert same.events == run.events
    assert all("unnest" in each for each in work.statements)
    assert len(work.statements) <= len(work.heard)
    assert work._carrier._channels == {channel_of(topics.of_server(work.hub.server_id))}


async def test_an_owner_an_observer_and_a_reviewer_each_hear_from_another_server(
    launch, bus, open_wire
):
    """Each has a server of their own, which would otherwise hear on another's behalf."""
    graphs = {"ask": steps(asks("ask", {"required_scope": "refunds"}))}
    worker = await launch(graphs, bus)
    wires = [
        await open_wire(await launch(graphs, bus, role="web"), token=name)
        for name in ("odd", "observer", "reviewer")
    ]
    watches = [await wire.watch() for wire in wires]
    for watch in watches:
        await watch.next("runs")
    run = await (await open_wire(worker, token="odd")).start(message="Hi")
    [asked] = await run.waiting()
    for watch in watches:
        [card] = (await watch.sees(run.id, "waiting"))["approvals"]
        assert card["approval_id"] == asked["approval_id"]

    await wires[2].ask("resume", answers={asked["approval_id"]: True})
    await run.completed()
    for watch in watches[:2]:
        await watch.sees(run.id, "completed")
    await watches[2].until(lambda: watches[2].all("run", approvals=[]))


async def test_a_new_watch_is_not_told_of_runs_that_ended_just_before_it(launch, bus, open_wire):
    wire = await open_wire(await launch(CHAT, bus), token="ada")
    other = await open_wire(await launch(CHAT, bus, role="web"), token="ada")
    await (await wire.start(message="Hi")).completed()
    watch = await other.watch()
    await watch.next("runs")
    run = await wire.start(message="Hi")
    await watch.sees(run.id, "completed")
    assert {each["run_id"] for each in watch.all("run")} == {run.id}


async def test_a_cancel_reaches_the_server_that_executes_and_no_other(launch, bus, open_wire):
    gate = Gate()
    worker, idle = await launch(_held(gate), bus), await launch(_held(gate), bus)
    other = await open_wire(await launch(_held(gate), bus, role="web"), token="ada")
    run = await (await open_wire(worker, token="ada")).start(message="Hi")
    await run.shows("Once ")
    work = Work(idle)
    await other.ask("cancel", run_id=run.id)
    assert (await run.ended())["status"] == "cancelled"
    await work.settle()
    assert (work.heard, work.statements) == ([], [])


async def test_a_deletion_on_one_server_reaches_a_watch_on_another(launch, bus, open_wire):
    gate = Gate()
    worker = await open_wire(await launch(_held(gate), bus), token="ada")
    deleter, watcher = [
        await open_wire(await launch(_held(gate), bus, role="web"), token="ada") for _ in range(2)
    ]
    run = await worker.start(thread_id="doomed", message="Hi")
    await run.shows("Once ")
    watch = await watcher.watch()
    await watch.sees(run.id, "running")
    await deleter.ask("delete_thread", thread_id="doomed")
    await watch.until(lambda: watch.all("run", deleted=True))


async def test_a_server_that_drains_hands_its_leg_to_another(launch, bus, open_wire):
    gate = Gate()
    first = chat_node(ScriptedModel(["Once ", gate, "upon."]))
    graphs = {"chat": chain(first, _second).compile()}
    leaving = await launch(graphs, bus, drain_timeout=30)
    staying = await launch(graphs, bus)
    started = await (await open_wire(leaving, token="ada")).start(message="Hi")
    wire = await open_wire(staying, token="ada")
    run = await wire.subscribe(started.id, after=0)
    await run.shows("Once ")
    stopping = asyncio.create_task(leaving.stop())
    await eventually(lambda: leaving.app[SERVER].draining)
    gate.open()
    await stopping
    await settled(wire, run)
    assert [each["status"] for each in run.all("status")] == ["running", "queued", "running"]


def _second(state):
    return {"messages": [("ai", "The end.")]}


async def test_servers_with_different_buses_work_together_through_the_poll(
    launch, stack, open_wire
):
    gate = Gate()
    await launch(_held(gate), await stack.enter_async_context(redis()), poll_interval=0.2)
    web = await launch(_held(gate), None, role="web", poll_interval=0.2)
    wire = await open_wire(web, token="ada")
    watch = await wire.watch()
    run = await wire.start(message="Hi")
    await run.shows("Once ")
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")
    await watch.sees(run.id, "cancelled")


async def test_the_poll_of_a_server_that_follows_nothing_reads_nothing(launch):
    work = Work(await launch(CHAT, None, role="web", poll_interval=0.02))
    first = work._bus._polled_at
    await eventually(lambda: work._bus._polled_at > first)
    assert [each for each in work.statements if "updated_at >=" in each or "unnest" in each] == []


async def test_with_redis_postgres_notifies_nobody(launch, stack, postgres_url, open_wire):
    server = await launch(CHAT, await stack.enter_async_context(redis()))
    connecting = psycopg.AsyncConnection.connect(postgres_url, autocommit=True)
    listener = await stack.enter_async_context(await connecting)
    channel = channel_of(topics.EVERY_RUN)
    await listener.execute(f"LISTEN {channel}")
    await (await (await open_wire(server, token="ada")).start(message="Hi")).completed()
    rows(postgres_url, f"NOTIFY {channel}, 'the first'")
    assert [each.payload async for each in listener.notifies(stop_after=1)] == ["the first"]


async def test_what_happens_while_redis_is_away_is_heard_when_it_is_back(launch, open_wire):
    """The worker starts while it is away, too."""
    gate, port = Gate(), free_port()
    with capture_logs() as logs:

        def count(name):
            return sum(each["event"] == name for each in logs)

        async with redis(port=port) as url:
            wire = await open_wire(await launch(_held(gate), url, role="web"), token="ada")
            watch = await wire.watch()
            await watch.next("runs")
        run = await wire.start(message="Hi")
        await launch(_held(gate), url)
        await gate.reached()
        await eventually(lambda: count("bus_lost") == 2)
        async with redis(port=port):
            await run.shows("Once ")
            await watch.sees(run.id, "running")
            gate.open()
            await settled(wire, run)
            await eventually(lambda: count("bus_back") == 2)
            assert count("bus_lost") == 2


async def test_a_redis_that_falls_silent_is_connected_to_again(
    launch, stack, open_wire, monkeypatch
):
    monkeypatch.setattr("runwire.store.redis._PING_SECONDS", 0.2)
    monkeypatch.setattr("runwire.store.redis._SILENT_SECONDS", 1)
    port = free_port()
    await stack.enter_async_context(redis(port=port))
    proxy = await stack.enter_async_context(Proxy(port))
    url = f"valkey://127.0.0.1:{proxy.port}"
    await launch(CHAT, url)
    wire = await open_wire(await launch(CHAT, url, role="web"), token="ada")
    await settled(wire, await wire.start(message="Hi"))
    proxy.black_hole()
    await settled(wire, await wire.start(message="Hi"))


async def test_a_lost_listening_connection_listens_again_to_all_that_it_did(
    launch, postgres_url, open_wire
):
    gate = Gate()
    await launch(_held(gate), None)
    wire = await open_wire(await launch(_held(gate), None, role="web"), token="ada")
    run = await wire.start(message="Hi")
    await run.shows("Once ")
    here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    holders = f"pg_locks WHERE locktype = 'advisory' AND {here}"
    assert (
        len(rows(postgres_url, f"SELECT pg_terminate_backend(pid) FROM {holders} GROUP BY pid"))
        == 2
    )
    gate.open()
    await settled(wire, run)


async def test_redis_is_reached_over_tls_with_a_password(launch, stack, open_wire, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    making = await asyncio.create_subprocess_exec(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=redis"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    await making.wait()
    options = ["--tls-port", str(port), "--tls-key-file", key, "--tls-cert-file", certificate]
    await stack.enter_async_context(
        redis(*options, "--tls-auth-clients", "no", "--requirepass", "sesame")
    )
    url = f"rediss://:sesame@127.0.0.1:{port}/2?ssl_ca_certs={certificate}"
    await launch(CHAT, url)
    wire = await open_wire(await launch(CHAT, url, role="web"), token="ada")
    await settled(wire, await wire.start(message="Hi"))

    with pytest.raises(StartupError, match=f"rediss://127.0.0.1:{port}/2 cannot be opened"):
        await launch(CHAT, url.replace("sesame", "barley"))


async def test_redis_beside_a_pooler_needs_the_direct_address_too(launch, postgres, postgres_url):
    async with AsyncExitStack() as stack:
        pooled = await stack.enter_async_context(pgbouncer(postgres, postgres_url))
        url = await stack.enter_async_context(redis())
        with pytest.raises(StartupError, match="direct address as a second --bus"):
            await launch(CHAT, url, database=pooled)
        assert rows(postgres_url, "SELECT FROM pg_locks WHERE locktype = 'advisory'") == []


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ("redis://127.0.0.1:port", "bus's URL cannot be read"),
        ("redis://127.0.0.1:{port}?no_such_option=1", "bus's URL cannot be read"),
        ("redis://127.0.0.1:{port} redis://127.0.0.1:{port}", "one of each"),
        ("amqp://127.0.0.1:{port}", "or a redis://"),
    ],
)
async def test_a_bus_that_cannot_work_is_refused(launch, urls, cause):
    with pytest.raises(StartupError, match=cause):
        await launch(CHAT, urls.format(port=free_port()))


async def test_redis_without_its_extra_gives_the_install_command(launch, monkeypatch):
    monkeypatch.delitem(sys.modules, "runwire.store.redis", raising=False)
    monkeypatch.setitem(sys.modules, "redis.asyncio", None)
    with pytest.raises(StartupError, match=r"pip install '\.\[redis\]'"):
        await launch(CHAT, f"redis://127.0.0.1:{free_port()}")
