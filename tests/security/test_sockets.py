"""How a connection proves who it speaks for, and what happens as that proof runs out."""

import asyncio
import json
import socket
import time

import aiohttp
import pytest

from runwire import JwtAuth, User
from runwire.access.identity import OBSERVE, STATE_READ
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.sse import ACCEPT, sse_messages
from tests.support.waiting import Gate

SOON = 3
"""Seconds for which a short-lived token lasts: enough to connect on a busy machine."""


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def graphs(gate):
    return {"chat": chat_graph(ScriptedModel(["Before ", gate, "after"]))}


@pytest.fixture
async def server(serve_with_auth, graphs):
    return await serve_with_auth(graphs)


async def test_a_socket_authenticates_by_header(server, open_wire):
    wire = await open_wire(server, token=mint("alice", OBSERVE))
    hello = wire.hello
    assert (hello["authenticated"], hello["identity"], hello["scopes"]) == (
        True,
        "alice",
        [OBSERVE],
    )


async def test_commands_sent_right_behind_auth_wait_for_it(serve, graphs, open_wire):
    checking = Gate()

    async def auth(token):
        await checking.wait()
        return User(token)

    wire = await open_wire(await serve(graphs, auth))
    assert wire.hello["authenticated"] is False
    await wire.socket.send_json({"id": 1, "command": "auth", "data": {"token": "alice"}})
    await wire.socket.send_json({"id": 2, "command": "list_threads", "data": {}})
    await checking.reached()
    checking.open()
    assert (await wire.expect("ack", "nack", id=2))["event"] == "ack"
    assert (await wire.expect("ack", id=1))["data"]["identity"] == "alice"


@pytest.mark.parametrize(
    "token",
    [mint(exp=1), mint(key=None, algorithm="none"), mint(algorithm="HS512"), mint(aud="other")],
    ids=["expired", "unsigned", "wrong algorithm", "wrong audience"],
)
async def test_a_bad_token_opens_nothing_by_any_way_in(serve, graphs, open_wire, http, token):
    server = await serve(graphs, JwtAuth(SECRET, audience="runwire"))
    bearer = {"Authorization": f"Bearer {token}"}
    async with http.get(f"{server.url}/events?watch=1", headers=bearer | ACCEPT) as response:
        assert response.status == 401
    posting = await open_wire(server, "sse", token=token)
    assert (await posting.refused("list_threads"))["code"] == "unauthenticated"
    wire = await open_wire(server)
    assert (await wire.refused("auth", token=token))["code"] == "unauthenticated"
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await open_wire(server, token=token)


async def test_a_large_command_is_not_even_parsed_before_auth(server, open_wire):
    wire = await open_wire(server)
    large = '{"id": 1, "command": "ping"}'.ljust(100_000)
    assert (await wire.send_raw(large, 1))["data"]["code"] == "unauthenticated"
    await wire.socket.send_json({"command": "auth", "data": {"token": mint(pad="x" * 20_000)}})
    assert (await wire.send_raw(large, 1))["event"] == "ack"


async def test_a_socket_that_never_authenticates_is_closed_however_much_it_talks(
    serve_with_auth, graphs, open_wire
):
    server = await serve_with_auth(graphs, auth_timeout=0.5)
    talker, late = await open_wire(server, token=mint()), await open_wire(server)
    await late.socket.send_json({"id": 1, "command": "ping"})
    assert await late.closed() == 4401
    await talker.ask("ping")


async def test_a_socket_is_warned_then_closed_at_expiry_and_its_run_goes_on(
    server, open_wire, gate
):
    expiry = time.time() + SOON
    wire = await open_wire(server, token=mint(exp=expiry))
    run = await wire.start(message="Hi")
    await wire.expect("reauth")
    assert await wire.closed() == 4401
    assert time.time() >= expiry - 0.1
    gate.open()
    again = await (await open_wire(server, token=mint())).subscribe(run.id, 0)
    assert (await again.completed())["answer"] == "Before after"


async def test_a_refresh_keeps_subscriptions_and_watches_past_the_old_expiry(
    server, open_wire, gate
):
    token = mint(exp=time.time() + SOON)
    wire, unrefreshed = [await open_wire(server, token=token) for _ in range(2)]
    watch, run = await wire.watch(), await wire.start(message="Hi")
    await run.shows("Before")
    await wire.expect("reauth")
    await wire.ask("auth", token=mint())
    assert await unrefreshed.closed() == 4401
    await wire.ask("ping")
    gate.open()
    await run.completed()
    await watch.sees(run.id, "completed")
    assert run.text == "Before after"
    assert run.seqs == list(range(1, len(run.seqs) + 1))


async def test_a_refresh_cannot_change_the_identity(server, open_wire):
    wire = await open_wire(server, token=mint("alice"))
    assert (await wire.refused("auth", token=mint("bob")))["code"] == "forbidden"
    run = await wire.start(message="Hi")
    [summary] = (await wire.ask("list_runs"))["items"]
    assert (summary["run_id"], summary["owner"]) == (run.id, "alice")


async def test_a_refresh_with_fewer_scopes_takes_away_what_they_opened(server, open_wire, gate):
    alice = await open_wire(server, token=mint("alice", STATE_READ))
    olga = await open_wire(server, token=mint("olga", OBSERVE))
    run = await alice.start(message="Hi", modes=["values"])
    await run.shows("Before")
    await olga.subscribe(run.id, 0)
    watch = await olga.watch()
    assert run.id in watch.runs

    await alice.ask("auth", token=mint("alice"))
    await olga.ask("auth", token=mint("olga"))
    raw_events, heard = len(run.all("values")), len(olga.received)
    gate.open()
    await run.completed()
    await olga.ask("ping")
    assert len(run.all("values")) == raw_events == 1
    assert {e["event"] for e in olga.received[heard:]} <= {"ack", "nack", "runs"}
    assert (await olga.expect("nack", run_id=run.id))["data"]["code"] == "not_found"
    assert watch.runs == {}


@pytest.mark.parametrize("path", ["/events?run={}:0", "/runs/{}/events"])
async def test_an_event_stream_ends_when_its_token_expires(server, open_wire, http, path):
    run = await (await open_wire(server, token=mint())).start(message="Hi")
    bearer = {"Authorization": f"Bearer {mint(exp=time.time() + SOON)}"}
    async with http.get(server.url + path.format(run.id), headers=bearer | ACCEPT) as response:
        said = repr([message async for message in sse_messages(response)])
    assert "reauth" in said
    assert "Before" in said


async def test_an_unreachable_key_server_is_a_reason_to_try_again(serve, graphs, open_wire, stack):
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{deaf.getsockname()[1]}/keys"
    server = await serve(graphs, JwtAuth(jwks_url=url, audience="agents"))
    token = "eyJhbGciOiJSUzI1NiJ9.e30.c2ln"
    wire, posting = await open_wire(server), await open_wire(server, "sse", token=token)
    nacks = await asyncio.gather(wire.refused("auth", token=token), posting.refused("ping"))
    assert {(nack["code"], nack["retryable"]) for nack in nacks} == {("unavailable", True)}


async def test_a_socket_ends_when_its_key_that_has_no_expiry_is_revoked(serve, graphs, open_wire):
    keys = {"key": User("ann")}

    async def auth(token):
        return keys.get(token)

    wire = await open_wire(await serve(graphs, auth, reauthenticate_after=0.02), token="key")
    await wire.ask("ping")
    keys.clear()
    assert await wire.closed() == 4401


async def test_scopes_given_as_one_string_are_matched_whole(serve, graphs, open_wire):
    async def auth(token):
        return User(token, "not-runwire:admin runwire:state:read")

    server = await serve(graphs, auth)
    run = await (await open_wire(server, token="alice")).start(message="Hi")
    bob = await open_wire(server, token="bob")
    assert (await bob.refused("get_run", run_id=run.id))["code"] == "not_found"


@pytest.mark.parametrize(
    "result", [RuntimeError("PRIVATE"), True, "alice", {"identity": "alice"}], ids=repr
)
async def test_a_faulty_auth_function_lets_nobody_in(serve, graphs, open_wire, result):
    async def auth(token):
        if isinstance(result, Exception):
            raise result
        return result

    server = await serve(graphs, auth)
    wire, posting = await open_wire(server), await open_wire(server, "sse", token="t")
    nacks = [await wire.refused("auth", token="t"), await posting.refused("list_graphs")]
    assert {nack["code"] for nack in nacks} <= {"internal", "unauthenticated"}
    assert "PRIVATE" not in json.dumps(nacks)
