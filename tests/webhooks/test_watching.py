"""Whether a webhook says that the owner is watching.

Where they are, `webhook_wait` is longer than a test's patience, so it was not waited out.
"""

import asyncio
import socket
import sys

import pytest
from langgraph.types import interrupt

from runwire import JwtAuth
from runwire.access.identity import OBSERVE, STATE_READ
from tests.langgraph_api.agent import APPROVE, Agent, drained, say
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain
from tests.support.sse import ACCEPT
from tests.support.waiting import Gate
from tests.webhooks.graphs import graph

ANN = mint("ann", STATE_READ)
AS_ANN = {"Authorization": f"Bearer {ANN}"}
OVER = {"websocket": "websocket", "sse": "http"}


@pytest.fixture
def agent():
    return Agent()


@pytest.fixture
def start_server(serve, receiver, agent):
    def start_server(wait=60, served=agent.graph, **settings):
        settings |= receiver.settings | {"webhook_wait": wait}
        return serve({"chat": served}, JwtAuth(SECRET), **settings)

    return start_server


async def watching(receiver, kind):
    told = await receiver.told(kind)
    assert told["owner_watching"] is (told["watching_over"] is not None)
    return told["watching_over"]


async def test_an_owner_who_follows_the_run_is_watching_to_its_last_event(
    start_server, receiver, connect, transport, database
):
    wire = await connect(await start_server(), token=ANN)
    await wire.start(message="email")
    approval_id = (await receiver.told("approval.requested"))["approval_id"]

    await wire.ask("resume", answers={approval_id: APPROVE})

    for kind in ("approval.requested", "approval.decided", "run.completed"):
        assert await watching(receiver, kind) == OVER[transport]


@pytest.mark.parametrize(("said", "kind"), [("hi", "run.completed"), ("fail", "run.failed")])
async def test_the_owner_of_a_run_that_ends_at_once_is_watching(
    start_server, receiver, connect, transport, said, kind
):
    await (await connect(await start_server(), token=ANN)).start(message=said)

    assert await watching(receiver, kind) == OVER[transport]


async def test_an_owner_who_is_sent_a_snapshot_in_time_is_watching(
    start_server, receiver, open_wire
):
    server = await start_server()
    posting = await open_wire(server, "sse", token=ANN)
    wire = await open_wire(server, token=ANN)
    run_id = (await posting.ask("start", message="email"))["run_id"]
    await (await wire.watch()).sees(run_id, "waiting")

    await wire.subscribe(run_id)

    assert await watching(receiver, "approval.requested") == "websocket"


@pytest.mark.slow
async def test_an_owner_on_another_server_is_watching(
    start_server, receiver, connect, transport, migrated_postgres_url
):
    await start_server(database=migrated_postgres_url, role="worker")
    web = await start_server(database=migrated_postgres_url, role="web")
    wire = await connect(web, token=ANN)
    await wire.start(message="email")
    approval_id = (await receiver.told("approval.requested"))["approval_id"]

    await wire.ask("resume", answers={approval_id: APPROVE})

    for kind in ("approval.requested", "approval.decided", "run.completed"):
        assert await watching(receiver, kind) == OVER[transport]


@pytest.mark.parametrize("headers", [ACCEPT, {}], ids=["stream", "json"])
async def test_an_owner_who_waits_for_a_chat_reply_is_watching(
    start_server, receiver, http, headers
):
    server = await start_server()
    headers = AS_ANN | headers | {"Connection": "close"}

    async with http.post(f"{server.url}/chat", json={"message": "hi"}, headers=headers) as reply:
        assert "You said: hi" in await reply.text()

    assert await watching(receiver, "run.completed") == "http"


@pytest.mark.parametrize("way", ["stream", "wait"])
async def test_an_owner_on_the_langgraph_api_is_watching(start_server, receiver, sdk_for, way):
    sdk = await sdk_for(await start_server(), ANN)
    await sdk.threads.create(thread_id="t")

    for asked in ({"input": say("email")}, {"command": {"resume": APPROVE}}):
        if way == "wait":
            assert (await sdk.runs.wait("t", "chat", **asked))["messages"]
        else:
            parts = await drained(sdk.runs.stream("t", "chat", **asked))
            assert {part.event for part in parts} == {"metadata", "values"}

    for kind in ("approval.requested", "approval.decided", "run.completed"):
        assert await watching(receiver, kind) == "http"


async def test_an_owner_on_the_langgraph_socket_is_watching(start_server, receiver, http):
    url = f"{(await start_server()).url}/langgraph/threads/t/stream/events"
    async with http.ws_connect(url, headers=AS_ANN) as ws:
        start = {"assistant_id": "chat", "input": say("email")}
        await ws.send_json({"id": 1, "method": "run.start", "params": start})
        wanted = {"channels": ["values", "lifecycle"]}
        await ws.send_json({"id": 2, "method": "subscription.subscribe", "params": wanted})
        reading = asyncio.create_task(drained(ws))

        assert await watching(receiver, "approval.requested") == "websocket"

    assert {each.json()["type"] for each in await reading} == {"success", "event"}


async def test_neither_an_observer_nor_the_owners_list_of_runs_counts(
    start_server, receiver, connect, open_wire, agent, database
):
    server = await start_server(wait=0.5)
    owner = await open_wire(server, "sse", token=ANN)
    await owner.watch()
    run_id = (await owner.ask("start", message="story"))["run_id"]
    observed = await (await connect(server, token=mint("olga", OBSERVE))).subscribe(run_id)

    agent.gate.open()

    await observed.completed()
    assert await watching(receiver, "run.completed") is None


async def test_an_owner_who_has_just_left_is_not_watching(start_server, receiver, connect, agent):
    wire = await connect(await start_server(wait=0.5), token=ANN)
    run = await wire.start(message="story")
    await run.shows("Once upon")

    await wire.close()
    agent.gate.open()

    assert await watching(receiver, "run.completed") is None


async def test_an_owner_whose_link_died_silently_is_not_watching(
    start_server, receiver, open_wire, proxy, agent
):
    link = await proxy(await start_server(wait=0.5))
    run = await (await open_wire(link, token=ANN)).start(message="story")
    await run.shows("Once upon")

    link.black_hole()
    agent.gate.open()

    assert await watching(receiver, "run.completed") is None
    link.cut()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what TCP has acknowledged")
async def test_a_stream_whose_bytes_are_not_acknowledged_is_not_watching(
    start_server, receiver, open_wire
):
    """On loopback only a full window keeps TCP silent, as a dead link would be."""
    gate = Gate()

    async def ask(state):
        await gate.wait()
        interrupt("x" * 10_000)

    server = await start_server(wait=0.5, served=chain(ask).compile())
    run_id = (await (await open_wire(server, "sse", token=ANN)).ask("start", message="hi"))[
        "run_id"
    ]
    loop = asyncio.get_running_loop()
    with socket.socket() as phone:
        phone.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        phone.setblocking(False)
        await loop.sock_connect(phone, ("127.0.0.1", server.port))
        request = f"GET /runs/{run_id}/events HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        await loop.sock_sendall(phone, f"{request}Authorization: Bearer {ANN}\r\n\r\n".encode())
        assert await loop.sock_recv(phone, 12) == b"HTTP/1.1 200"

        gate.open()

        assert await watching(receiver, "approval.requested") is None


@pytest.mark.slow
async def test_an_owner_whose_server_was_killed_is_not_watching(
    start_server, receiver, spawn, open_wire, migrated_postgres_url
):
    survivor = await start_server(wait=0.5, served=graph, database=migrated_postgres_url)
    settings = receiver.settings | {"jwt_secret": SECRET, "role": "web"}
    env = {f"RUNWIRE_{name.upper()}": value for name, value in settings.items()}
    target = "chat=tests.webhooks.graphs:graph"
    doomed = await spawn(target, env=env, database=migrated_postgres_url, forked=True)
    await (await open_wire(doomed, token=ANN)).start(message="ask")
    approval_id = (await receiver.told("approval.requested"))["approval_id"]

    await doomed.kill()
    posting = await open_wire(survivor, "sse", token=ANN)
    await posting.ask("resume", answers={approval_id: "yes"})

    assert await watching(receiver, "run.completed") is None
