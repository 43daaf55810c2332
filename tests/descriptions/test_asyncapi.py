"""The AsyncAPI document is valid, whole, and true of what a server says."""

import json
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from runwire import Settings, create_app
from runwire_protocol.commands import COMMANDS
from runwire_protocol.descriptions.asyncapi import asyncapi
from tests.descriptions.documents import followed, validator
from tests.security.tokens import mint
from tests.support.contract import SCHEMA
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.packages import installed_in
from tests.support.sse import ACCEPT, sse_messages


@pytest.fixture(scope="session")
def packages(npm_lock):
    return installed_in(Path(__file__).parent, npm_lock)


def parsed(packages, document):
    options = {"input": json.dumps(document), "text": True, "cwd": packages}
    return json.loads(subprocess.check_output(["node", "parse.mjs"], **options))


def message_of(document, operation, name=None):
    """The operation's one message, or the one of that name."""
    messages = [followed(document, each) for each in operation["messages"]]
    [message] = [each for each in messages if each.get("name") == name]
    return message


def test_the_official_parser_finds_no_fault_and_an_operation_for_each_command(packages):
    assert parsed(packages, asyncapi()) == {"faults": [], "received": list(COMMANDS)}
    assert parsed(packages, asyncapi(auth=False, prefix="/agent"))["faults"] == []
    assert parsed(packages, asyncapi() | {"channels": {}})["faults"]


def test_every_event_of_the_contract_has_a_schema():
    schemas = asyncapi()["components"]["schemas"]
    described = [followed(asyncapi(), each) for each in schemas["Envelope"]["oneOf"]]
    assert {each["properties"]["event"]["const"] for each in described} == {
        name
        for union in ("LoggedEvent", "UnloggedEvent")
        for variant in SCHEMA["$defs"][union]["oneOf"]
        for name in variant["properties"]["event"]["enum"]
    }


async def test_a_conversation_fits_it_both_ways(served, server, connect, transport):
    document = await served("asyncapi.json")
    operations = document["operations"]
    wire = await connect(server, token=mint())

    async def ask(command, **data):
        operation = operations[command]
        sent = {"id": command, "command": command, "data": data, "traceparent": "any"}
        fits = validator(document, message_of(document, operation)["payload"])
        fits.validate(sent)
        assert not fits.is_valid(sent | {"data": {**data, "unknown": 1}})
        reply = await wire.send_raw(json.dumps(sent), command)
        validator(document, operation["x-result"]).validate(reply["data"])
        return reply["data"]

    await wire.watch()
    run = await wire.subscribe((await ask("start", graph="asking", message="Hi"))["run_id"], 0)
    await run.waiting()
    [approval] = (await ask("list_approvals"))["items"]
    await ask("resume", answers={approval["approval_id"]: "Yes"})
    await run.completed()
    await ask("get_thread", thread_id=approval["thread_id"])
    await (await wire.start(message="Hi")).completed()
    await wire.refused("get_run", run_id="missing")

    operation = operations["send_frames" if transport == "websocket" else "stream_frames"]
    fits = validator(document, message_of(document, operation)["payload"])
    # The SSE wire puts an `ack` of its own before each stream.
    fits.validate([each for each in wire.received if each["event"] != "ack" or "id" in each])
    assert not fits.is_valid([{"event": "token", "run_id": "r", "seq": 1, "data": {}}])


async def test_named_events_fit_their_messages(served, server, http):
    document = await served("asyncapi.json")
    headers = ACCEPT | {"Authorization": f"Bearer {mint()}"}
    seen = set()
    for name, query in (
        ("stream_chat", "message=Hi&run_id=r"),
        ("stream_chat", "message=Hi&graph=failing"),
        ("stream_run", "after=1000"),
    ):
        operation = document["operations"][name]
        address = followed(document, operation["channel"])["address"].format(run_id="r")
        async with http.get(f"{server.url}{address}?{query}", headers=headers) as response:
            async for event in sse_messages(response):
                message = message_of(document, operation, event.event)
                validator(document, message["payload"]).validate(event.data)
                seen.add(event.event)

    assert seen >= {"created", "token", "message", "done", "error", "snapshot"}


async def test_it_leads_to_the_socket_of_a_mounted_server_with_no_auth(aiohttp_client, sqlite_url):
    graphs = {"chat": chat_graph(ScriptedModel("Hi"))}
    site = web.Application()
    site.add_subapp("/agent", create_app(graphs, auth=None, settings=Settings(database=sqlite_url)))
    client = await aiohttp_client(site)

    document = await (await client.get("/agent/asyncapi.json")).json()

    assert not any("security" in each for each in document["servers"].values())
    path = document["servers"]["websocket"]["pathname"] + document["channels"]["socket"]["address"]
    async with client.ws_connect(path) as socket:
        assert (await socket.receive_json())[0]["event"] == "hello"
