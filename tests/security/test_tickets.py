"""A ticket travels in a URL, so it can do far less than the token that it came from."""

import time
from datetime import datetime

import pytest

from runwire.access.identity import ADMIN
from tests.security.tokens import mint
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.sse import ACCEPT, sse_messages
from tests.support.waiting import Gate


@pytest.fixture
def model():
    return ScriptedModel(echo)


@pytest.fixture
async def server(serve_with_auth, model):
    return await serve_with_auth({"chat": chat_graph(model), "held": held()}, default_graph="chat")


def held():
    return chat_graph(ScriptedModel(["Before ", Gate()]))


@pytest.fixture
def issue(server, http):
    async def issue(token=None, **body):
        bearer = {"Authorization": f"Bearer {token or mint()}"}
        async with http.post(f"{server.url}/tickets", json=body, headers=bearer) as response:
            assert response.status == 200
            return await response.json()

    return issue


@pytest.fixture
def get(server, http):
    async def get(path, ticket, **query):
        query["ticket"] = ticket
        async with http.get(server.url + path, params=query, headers=ACCEPT) as response:
            return response.status, await response.text()

    return get


async def test_a_ticket_reads_again_and_again_even_after_a_restart(server, open_wire, issue, get):
    run = await (await open_wire(server, token=mint())).start(message="Hi")
    await run.completed()
    ticket = (await issue())["ticket"]
    for _ in range(2):
        status, text = await get(f"/runs/{run.id}/events", ticket)
        assert (status, "You said: Hi" in text) == (200, True)
        await server.restart()
    assert (await get(f"/runs/{run.id}/events", ticket[:-1]))[0] == 401


async def test_a_ticket_starts_only_the_run_that_it_names_and_only_once(issue, get, model):
    reading, starting = (await issue())["ticket"], (await issue(run_id="mine"))["ticket"]
    assert (await get("/chat", reading, message="Hi"))[0] == 403
    assert (await get("/chat", reading, message="Hi", run_id="mine"))[0] == 403
    assert (await get("/chat", starting, message="Hi", run_id="other"))[0] == 403
    assert model.histories == []
    for _ in range(2):
        status, text = await get("/chat", starting, message="Hi", run_id="mine")
        assert (status, "event: done" in text) == (200, True)
    assert (await get("/chat", starting, message="Something else", run_id="mine"))[0] == 409
    assert len(model.histories) == 1


async def test_a_ticket_is_good_nowhere_but_on_event_streams(server, issue, http, open_wire):
    ticket = (await issue(mint("ada", ADMIN), run_id="mine"))["ticket"]
    for method, path, body in [
        ("POST", "/commands", {"id": 1, "command": "list_threads"}),
        ("POST", "/chat", {"message": "Hi", "run_id": "mine"}),
        ("POST", "/resume", {"approval_id": "a", "resume": True}),
        ("POST", "/tickets", {}),
        ("GET", "/metrics", None),
    ]:
        for way in (
            {"params": {"ticket": ticket}},
            {"headers": {"Authorization": f"Bearer {ticket}"}},
        ):
            async with http.request(method, server.url + path, json=body, **way) as response:
                assert response.status == 401, path
    async with http.ws_connect(server.ws_url, params={"ticket": ticket}) as socket:
        assert (await socket.receive_json())[0]["data"]["authenticated"] is False
    wire = await open_wire(server)
    assert (await wire.refused("auth", token=ticket))["code"] == "unauthenticated"


async def test_a_token_is_not_taken_in_a_url(get):
    assert (await get("/events", mint(), watch="1"))[0] == 401


async def test_a_ticket_lasts_an_hour_at_most(issue):
    ticket = await issue(mint(exp=time.time() + 86400))
    assert 3000 < datetime.fromisoformat(ticket["expires_at"]).timestamp() - time.time() <= 3600


async def test_a_ticket_and_its_stream_end_with_the_token(server, open_wire, issue, get, http):
    run = await (await open_wire(server, token=mint())).start(graph="held", message="Hi")
    ticket = (await issue(mint(exp=time.time() + 3)))["ticket"]
    path = f"/runs/{run.id}/events"
    async with http.get(server.url + path, params={"ticket": ticket}, headers=ACCEPT) as response:
        assert "token" in [message.event async for message in sse_messages(response)]
    assert (await get(path, ticket))[0] == 401


async def test_the_database_holds_no_ticket_or_token(server, issue, get, tmp_path):
    token = mint()
    ticket = (await issue(token, run_id="mine"))["ticket"]
    await get("/chat", ticket, message="a message to find", run_id="mine")
    await server.stop()
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*.db*"))
    assert b"a message to find" in stored
    assert ticket.encode() not in stored
    assert token.encode() not in stored
