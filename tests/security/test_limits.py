"""Each limit, from both sides, on a process whose memory is capped.

In every test a bystander streams throughout, and must still be served at the end.
"""

import asyncio
import io
import json
import time
import zlib
from contextlib import suppress
from uuid import uuid4

import aiohttp
import psutil
import pytest
import websockets
from websockets.frames import Frame, Opcode

from runwire.settings import MIB, Settings
from runwire_protocol import Refusal
from tests.security.process_graphs import brief, targets
from tests.security.tokens import SECRET, mint
from tests.support.process import ServerProcess
from tests.support.sse import ACCEPT
from tests.support.waiting import PATIENCE, eventually
from tests.support.wire import SseWire

MEMORY_ALLOWANCE = 512 * MIB
# The sizes and the depth are the defaults. Counts are lowered, to keep the tests quick.
LIMITS = Settings(
    command_rate=20,
    command_burst=200,
    max_subscriptions=4,
    max_sse_subscriptions=3,
    max_connections=8,
    max_unfinished_runs=6,
    max_legs=6,
    max_legs_per_identity=3,
    max_log_bytes=48 * MIB,
    stall_timeout=3,
)

pytestmark = pytest.mark.timeout(90)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    lowered = LIMITS.model_dump(exclude_unset=True) | {"jwt_secret": SECRET}
    env = {f"RUNWIRE_{name.upper()}": str(value) for name, value in lowered.items()}
    graphs = [*targets("brief", "ticking", "waiting", "pouring"), "--default-graph", "brief"]
    server = ServerProcess(graphs, folder, folder / "server.log", env, forked=True)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            runner.run(server.start())
            if psutil.LINUX:
                process = psutil.Process(server.pid)
                cap = process.memory_info().data + MEMORY_ALLOWANCE
                process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
            yield server
        finally:
            runner.run(server.kill())


@pytest.fixture
def token():
    """An identity of this test's own, so that no test spends another's allowance."""
    return mint(uuid4().hex)


@pytest.fixture(autouse=True)
async def bystander(server, open_wire):
    logged = len(server.log)
    wire = await open_wire(server, token=mint(uuid4().hex))
    ticking = await wire.start(graph="ticking", message="Go")
    await ticking.next("progress")
    yield wire
    ticks = len(ticking.all("progress"))
    await ticking.until(lambda: len(ticking.all("progress")) > ticks, "another tick")
    assert ticking.seqs == list(range(1, len(ticking.seqs) + 1))
    admin = await open_wire(server, token=mint(uuid4().hex, "runwire:admin"))
    watch = await admin.watch()
    for run_id in sorted(watch.runs, key=lambda run_id: watch.runs[run_id]["status"]):
        await admin.ask("cancel", run_id=run_id)
        await watch.sees(run_id, "cancelled")
    faults = [json.loads(line) for line in server.log[logged:].splitlines() if "Traceback" in line]
    assert [fault for fault in faults if fault.get("code") != "too_large"] == []


async def is_served(wire):
    return (await (await wire.start(message="Hi")).completed())["answer"] == "Noted"


def ping_of(size):
    return '{"id": 1, "command": "ping"}'.ljust(size)


async def test_hello_announces_the_limits(bystander):
    limits = bystander.hello["limits"]
    assert limits == {name: getattr(LIMITS, name) for name in limits}
    assert (limits["max_command_bytes"], limits["max_command_depth"]) == (8 * MIB, 100)


async def test_a_frame_one_byte_too_large_closes_its_socket_as_it_begins(server, open_wire, token):
    wire = await open_wire(server, token=token)
    assert (await wire.send_raw(ping_of(LIMITS.max_command_bytes), 1))["event"] == "ack"
    bearer = {"Authorization": f"Bearer {token}"}
    async with websockets.connect(server.ws_url, additional_headers=bearer, proxy=None) as socket:
        await socket.recv()
        frame = Frame(Opcode.TEXT, ping_of(LIMITS.max_command_bytes + 1).encode())
        socket.transport.write(frame.serialize(mask=True)[:100])
        await socket.wait_closed()
    assert socket.close_code == 1009


@pytest.mark.parametrize("path", ["/commands", "/chat", "/resume", "/tickets"])
async def test_a_body_too_large_is_refused_without_being_read(server, open_wire, token, path):
    wire = await open_wire(server, "sse", token=token)
    largest = io.BytesIO(ping_of(LIMITS.max_command_bytes).encode())
    assert (await wire.send_raw(largest))["event"] == "ack"

    async def endless():
        while True:
            yield b" " * MIB
            await asyncio.sleep(0)

    for body in (io.BytesIO(ping_of(LIMITS.max_command_bytes + 1).encode()), endless()):
        headers = {"Content-Type": "application/json"}
        async with wire.http.post(server.url + path, data=body, headers=headers) as response:
            assert response.status == 413


async def test_a_small_body_that_inflates_past_the_limit_is_refused(server, open_wire, token):
    wire = await open_wire(server, "sse", token=token)
    packer = zlib.compressobj(1, wbits=31)
    # In a thread, or the bystander would miss its pings meanwhile.
    pieces = [await asyncio.to_thread(packer.compress, b" " * MIB) for _ in range(600)]
    packed = b"".join(pieces) + packer.flush()
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    posting = wire.http.post(f"{server.url}/commands", data=io.BytesIO(packed), headers=headers)
    async with posting as response:
        assert response.status == 413


async def test_a_message_just_below_the_limit_is_answered(server, connect, token):
    wire = await connect(server, token=token)
    said = "x" * (LIMITS.max_command_bytes - 1000)
    text = json.dumps({"id": 1, "command": "start", "data": {"message": said}})
    ack = await wire.send_raw(text if hasattr(wire, "socket") else io.BytesIO(text.encode()), 1)
    snapshot = await (await wire.subscribe(ack["data"]["run_id"], 0)).completed()
    assert [len(message["text"]) for message in snapshot["messages"]] == [len(said), len("Noted")]


async def test_large_commands_wait_their_turn_and_hold_up_nobody_else(server, connect, token):
    greedy, other = await connect(server, token=token), await connect(server, token=mint("other"))
    large = ping_of(LIMITS.max_command_bytes // 2)
    began = time.monotonic()
    for _ in range(4):
        payload = io.BytesIO(large.encode()) if isinstance(greedy, SseWire) else large
        assert (await greedy.send_raw(payload, 1))["event"] == "ack"
        assert await is_served(other)
    assert time.monotonic() - began >= 3.7  # Each puts off the next by 1.25 s.


async def test_nesting_is_allowed_to_the_limit_and_no_deeper(server, connect, token):
    wire = await connect(server, token=token)

    async def start(depth):
        """The command, its data and its metadata are three of the levels."""
        nest = "[" * (depth - 3) + "]" * (depth - 3)
        text = f'{{"command":"start","data":{{"message":"Hi","metadata":{{"a":{nest}}}}}}}'
        return (await wire.send_raw(text))["data"]

    await (await wire.subscribe((await start(100))["run_id"])).completed()
    for depth in (101, 300, 2000, 400_000):
        assert (await start(depth))["code"] == "invalid"
    await (await wire.start(message="[{" * 500)).completed()


async def test_ids_are_held_to_their_length_and_alphabet(server, connect, token):
    wire = await connect(server, token=token)
    longest = {"thread_id": uuid4().hex.ljust(200, "é"), "run_id": uuid4().hex.ljust(64, "_")}
    await (await wire.start(message="Hi", **longest)).completed()
    for field, value in longest.items():
        for bad in (value + "x", "", "a\n", "a\0", "a\x1b[2J", "x" * 500_000):
            nack = await wire.refused("start", message="Hi", **{field: bad})
            assert (nack["code"], nack["message"].startswith(field)) == ("invalid", True)


async def test_the_command_rate_is_one_allowance_for_all_of_an_identitys_connections(
    server, open_wire, token, bystander
):
    sockets = [await open_wire(server, token=token) for _ in range(2)]
    each = LIMITS.command_burst * 2
    for wire in sockets:
        for number in range(each):
            await wire.socket.send_json({"id": number, "command": "ping"})
    for wire in sockets:
        await wire.until(lambda wire=wire: sum("id" in e for e in wire.received) == each)
    replies = [envelope for wire in sockets for envelope in wire.received if "id" in envelope]
    nacks = [reply["data"] for reply in replies if reply["event"] == "nack"]
    assert LIMITS.command_burst <= len(replies) - len(nacks) < 2 * LIMITS.command_burst
    assert {(nack["code"], nack["retryable"]) for nack in nacks} == {("rate_limited", True)}
    assert await is_served(bystander)

    async def accepted():
        return (await sockets[0].send("ping"))["event"] == "ack"

    await eventually(accepted, "the allowance to come back")


async def test_every_http_route_spends_from_that_allowance(serve_with_auth, open_wire, token):
    server = await serve_with_auth({"brief": brief}, command_rate=1, command_burst=1)
    wire = await open_wire(server, "sse", token=token)
    for method, path, body in [
        ("POST", "/commands", {"command": "ping"}),
        ("POST", "/commands", "not a command"),
        ("POST", "/tickets", {}),
        ("POST", "/chat", {"message": "Hi"}),
        ("POST", "/resume", {"approval_id": "a", "resume": 1}),
        *(("GET", path, None) for path in ("/runs/r", "/runs/r/events", "/history?thread_id=t")),
        *(("GET", path, None) for path in ("/events?watch=1", "/chat?message=Hi")),
    ]:
        statuses = []
        while len(statuses) < 10 and 429 not in statuses:
            request = wire.http.request(method, server.url + path, json=body, headers=ACCEPT)
            async with request as response:
                statuses.append(response.status)
        assert 429 in statuses, path


async def test_a_socket_holds_so_many_subscriptions_and_watches(server, open_wire, token):
    starter, wire = [await open_wire(server, token=token) for _ in range(2)]
    count = LIMITS.max_subscriptions
    runs = [await starter.start(graph="waiting", message="Go") for _ in range(count)]
    assert (await starter.refused("start", message="Hi"))["code"] == "limit_exceeded"
    assert len((await starter.ask("list_runs"))["items"]) == count

    watch = await wire.watch()
    for run in runs[1:]:
        await wire.subscribe(run.id)
    assert (await wire.refused("subscribe", run_id=runs[0].id))["code"] == "limit_exceeded"
    assert (await wire.refused("watch"))["code"] == "limit_exceeded"
    await wire.subscribe(runs[1].id, 0)
    await wire.unwatch(watch)
    await wire.subscribe(runs[0].id)


async def test_an_event_stream_holds_so_many_runs(server, open_wire, token):
    wire = await open_wire(server, "sse", token=token)
    for count, status in [
        (LIMITS.max_sse_subscriptions + extra, s) for extra, s in [(0, 200), (1, 429)]
    ]:
        query = [("run", f"r{number}:0") for number in range(count)]
        async with wire.http.get(f"{server.url}/events", params=query, headers=ACCEPT) as response:
            assert response.status == status


async def test_sockets_and_streams_share_an_identitys_connections(server, open_wire, token):
    sockets = [await open_wire(server, token=token) for _ in range(LIMITS.max_connections - 1)]
    sse = await open_wire(server, "sse", token=token)
    await sse.watch()
    with pytest.raises(Refusal, match="limit_exceeded"):
        await sse.watch()
    with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
        await open_wire(server, token=token)
    assert (await (await open_wire(server)).refused("auth", token=token))[
        "code"
    ] == "limit_exceeded"
    await sockets[1].ask("auth", token=token)
    assert await is_served(await open_wire(server, token=mint(uuid4().hex)))

    await sockets[0].close()

    async def admitted():
        with suppress(Refusal):
            return await sse.watch()

    await eventually(admitted, "the closed socket's place")


async def test_a_request_that_waits_for_its_run_is_a_connection_too(server, open_wire, token):
    wire = await open_wire(server, "sse", token=token)
    start = {"graph": "waiting", "message": "Go", "run_id": uuid4().hex}

    async def chat():
        async with wire.http.post(f"{server.url}/chat", json=start) as response:
            return response.status

    requests = [asyncio.create_task(chat()) for _ in range(LIMITS.max_connections + 1)]
    await asyncio.wait(requests, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
    async with wire.http.post(f"{server.url}/chat", json={"message": "Hi"}) as response:
        assert response.status == 429
    assert len((await wire.ask("list_runs"))["items"]) == 1
    await wire.ask("cancel", run_id=start["run_id"])
    assert sorted(await asyncio.gather(*requests)) == [200] * LIMITS.max_connections + [429]


async def test_one_identity_at_its_limit_of_runs_and_legs_starves_no_other(
    server, open_wire, token, bystander
):
    wire = await open_wire(server, "sse", token=token)
    watch = await wire.watch()
    starts = [
        {"graph": "waiting", "message": "Go", "run_id": uuid4().hex}
        for _ in range(LIMITS.max_unfinished_runs + 4)
    ]
    replies = await asyncio.gather(*(wire.send("start", **start) for start in starts))
    codes = [reply["data"].get("code") for reply in replies]
    assert (codes.count(None), codes.count("limit_exceeded")) == (LIMITS.max_unfinished_runs, 4)
    await wire.ask("start", **starts[codes.index(None)])

    def running():
        return [run_id for run_id, run in watch.runs.items() if run["status"] == "running"]

    await watch.until(lambda: len(running()) == LIMITS.max_legs_per_identity)
    assert await is_served(bystander)
    assert len(running()) == LIMITS.max_legs_per_identity

    first = running()[0]
    await wire.ask("cancel", run_id=first)
    await watch.sees(first, "cancelled")
    await watch.until(lambda: len(running()) == LIMITS.max_legs_per_identity, "the next leg")
    await wire.ask("start", **starts[codes.index("limit_exceeded")])


async def test_a_full_node_queues_the_rest(server, open_wire):
    wires = [await open_wire(server, token=mint(uuid4().hex)) for _ in range(LIMITS.max_legs)]
    # The bystander has one leg.
    for wire in wires[1:]:
        held = await wire.start(graph="waiting", message="Go")
        await held.next("status", status="running")
    late = await wires[0].start(message="Hi")
    assert (await wires[0].ask("get_run", run_id=late.id))["status"] == "queued"
    await wire.ask("cancel", run_id=held.id)
    freed_at = (await held.next("status", status="cancelling"))["at"]
    await late.completed()
    assert late.all("status", status="running")[0]["at"] >= freed_at


@pytest.mark.parametrize(
    ("count", "size", "fits"),
    [
        (1, LIMITS.max_event_bytes - 200, True),
        (1, LIMITS.max_event_bytes, False),
        (LIMITS.max_log_bytes // MIB - 1, MIB, True),
        (100_000, MIB, False),
    ],
    ids=["largest event", "event too large", "largest log", "log too large"],
)
async def test_an_event_or_a_log_too_large_ends_its_run_and_frees_the_thread(
    server, open_wire, token, count, size, fits
):
    wire = await open_wire(server, token=token)
    run = await wire.start(graph="pouring", message=f"{count} x {size}")
    snapshot = await run.ended()
    assert snapshot.get("error", {}).get("code") == (None if fits else "too_large")
    assert (
        len(run.all("progress")) == count
        if fits
        else len(run.all("progress")) * size <= LIMITS.max_log_bytes
    )
    await (await wire.start(thread_id=run.thread_id, message="1 x 1")).completed()


async def metric(http, server, name):
    bearer = {"Authorization": f"Bearer {mint(uuid4().hex, 'runwire:observe')}"}
    async with http.get(f"{server.url}/metrics", headers=bearer) as response:
        lines = (await response.text()).splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


@pytest.mark.parametrize("way", ["websocket", "sse"])
async def test_a_peer_that_reads_nothing_is_cut_off(server, open_wire, token, http, stack, way):
    wire = await open_wire(server, token=token)
    run = await wire.start(graph="pouring", message=f"30 x {MIB}")
    await run.completed()
    others = await metric(http, server, "runwire_connections")
    if way == "sse":
        stalled = wire.http.get(f"{server.url}/events?run={run.id}:0&watch=1", headers=ACCEPT)
        await stack.enter_async_context(stalled)
    else:
        socket = await wire.http.ws_connect(server.ws_url, max_msg_size=0)
        stack.push_async_callback(socket.close)
        await socket.send_json({"command": "subscribe", "data": {"run_id": run.id, "after": 0}})
        await socket.receive()

    async def connections_are(count):
        return await metric(http, server, "runwire_connections") == count

    assert await connections_are(others + 1)
    await eventually(lambda: connections_are(others), "the stalled peer to be cut off")
