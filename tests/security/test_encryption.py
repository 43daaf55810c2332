"""A graph's cipher covers all that is stored of a conversation. Each test looks at the bytes."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.fernet import Fernet
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import interrupt
from langgraph_sdk import get_client
from pymongo import MongoClient
from structlog.testing import capture_logs

from runwire import JwtAuth, StartupError
from runwire.access.identity import STATE_READ, STATE_WRITE
from runwire.commands.repeats import digest_of
from runwire.store import labels
from runwire_protocol import commands
from tests.recovery.databases import rows
from tests.recovery.stored.make import read_whole, restore, server_in
from tests.security.handlers import by_team
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.services import mongodb
from tests.support.sse import ACCEPT
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate

AES_KEY = "LANGGRAPH_AES_KEY"
ONE, OTHER = "1" * 32, "2" * 32
NUMBER = 4111111111111111


def aes(key):
    return InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes(key=key.encode()))


class FernetCipher:
    def __init__(self):
        self._fernet = Fernet(Fernet.generate_key())

    def encrypt(self, plaintext):
        return "fernet", self._fernet.encrypt(plaintext)

    def decrypt(self, name, ciphertext):
        return self._fernet.decrypt(ciphertext)


class State(MessagesState):
    note: str
    card: int


def confidant(checkpointer=None):
    """Each text that it makes has `secret` in it. It asks if the message says `ask`."""
    model = ScriptedModel(["secret-", "token"])

    @tool
    def look_up(name: str) -> str:
        """Look a name up."""
        return "secret-result"

    def write(state):
        return {"note": state.get("note", "secret-note"), "card": NUMBER}

    async def act(state):
        await look_up.ainvoke({"name": "secret-argument"})
        if "ask" in state["messages"][-1].text:
            interrupt({"question": "secret-question"})
        return {"messages": [await model.ainvoke(state["messages"])]}

    inner = chain(act, state=State).compile()
    return chain(write, ("inner", inner), state=State).compile(checkpointer)


@pytest.fixture
def stored(request, database_url, tmp_path):
    """`stored()` gives every byte of the SQLite files and their WALs, or of a `pg_dump`."""

    def stored():
        if database_url.startswith("sqlite"):
            return b"".join(file.read_bytes() for file in tmp_path.glob("runwire*.db*"))
        program = request.getfixturevalue("postgres").program("pg_dump")
        readable = {"PGOPTIONS": "-c bytea_output=escape"}
        return subprocess.check_output([program, database_url], env=readable)

    return stored


async def converse(server, open_wire, stack, http):
    """Put text in every place that takes some, and return the run that is left waiting."""
    token = mint("ann", STATE_READ, STATE_WRITE, email="secret-claim")
    wire = await open_wire(server, token=token)
    sdk = await stack.enter_async_context(get_client(url=f"{server.url}/langgraph", api_key=token))
    await sdk.threads.create(thread_id="unused", metadata={"secret-key": "secret-metadata"})
    await sdk.threads.create(thread_id="t", metadata={"topic": "secret-metadata"})
    extras = {"metadata": {"a": "secret-run"}, "modes": ["values", "debug"]}
    run = await wire.start(thread_id="t", message="ask secret-message", **extras)
    [asked] = await run.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: "secret-answer"})
    await settled(wire, run)
    await wire.ask("update_state", thread_id="t", values={"note": "secret-edit"})
    await sdk.threads.update("t", metadata={"later": "secret-patch"})
    given = {"messages": [{"role": "user", "content": "secret-input"}]}
    await sdk.runs.wait("t", "chat", input=given, config={"configurable": {"a": "secret-config"}})
    [found] = await sdk.threads.search(metadata={"topic": "secret-metadata"})
    assert (found["values"]["note"], found["values"]["card"]) == ("secret-edit", NUMBER)

    bearer = {"Authorization": f"Bearer {token}"}
    async with http.post(f"{server.url}/tickets", json={}, headers=bearer) as response:
        query = {"ticket": (await response.json())["ticket"]}
    async with http.get(f"{server.url}/runs/{run.id}/events", params=query, headers=ACCEPT) as sse:
        assert "secret-" in await sse.text()
    waiting = await wire.start(**WAITING)
    await waiting.waiting()
    return waiting


WAITING = {"thread_id": "waiting", "run_id": "r", "message": "ask secret-again"}
GUESSES = {
    "text": b"secret-",
    "number": str(NUMBER).encode(),
    "packed number": NUMBER.to_bytes(8),
    "label": labels.equals("topic", "secret-metadata").encode(),
    "request's digest": digest_of(commands.Start.parse(WAITING)).encode(),
}


def leaks(stored):
    return {name for name, guess in GUESSES.items() if guess in stored}


async def test_with_no_cipher_the_search_finds_what_it_looks_for(
    serve, open_wire, stack, http, database, stored
):
    await converse(await serve({"chat": confidant()}, JwtAuth(SECRET)), open_wire, stack, http)
    assert leaks(stored()) >= {"text", "number", "label", "request's digest"}


@pytest.mark.parametrize("given_by", ["graph", "own cipher", "factory", "environment"])
@pytest.mark.parametrize("stock", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_no_stored_byte_shows_the_conversation_and_it_goes_on_after_a_restart(
    serve, open_wire, stack, http, database, stored, monkeypatch, given_by, stock
):
    if given_by == "environment":
        monkeypatch.setenv(AES_KEY, ONE)
    graph = {
        "graph": confidant(aes(ONE)),
        "own cipher": confidant(InMemorySaver(serde=EncryptedSerializer(FernetCipher()))),
        "factory": lambda config: confidant(aes(ONE)),
        "environment": confidant(),
    }[given_by]
    server = await serve({"chat": graph}, JwtAuth(SECRET), checkpointer=database if stock else None)
    waiting = await converse(server, open_wire, stack, http)
    assert leaks(stored()) == set()

    await server.restart()
    wire = await open_wire(server, token=mint("ann"))
    assert (await wire.ask("start", **WAITING))["run_id"] == waiting.id
    titles = {thread["title"] for thread in (await wire.ask("list_threads"))["items"]}
    assert titles == {"", "ask secret-message", "ask secret-again"}
    run = await wire.subscribe(waiting.id, after=0)
    [asked] = await run.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: "secret-answer"})
    assert (await settled(wire, run))["answer"] == "secret-token"
    await wire.ask("delete_thread", thread_id="t")
    assert leaks(stored()) == set()


@pytest.mark.slow
async def test_mongodb_has_none_of_it_either_and_deletes_without_the_key(
    serve, open_wire, stack, http
):
    url = await stack.enter_async_context(mongodb())
    server = await serve({"chat": confidant(aes(ONE))}, JwtAuth(SECRET), checkpointer=url)
    await converse(server, open_wire, stack, http)
    mongo = stack.enter_context(MongoClient(url)).runwire
    batches = [mongo[name].find_raw_batches() for name in mongo.list_collection_names()]
    everything = b"".join(batch for each in batches for batch in each)
    assert b"msgpack+aes" in everything
    assert leaks(everything) == set()

    await server.restart({"other": confidant()})
    await (await open_wire(server, token=mint("ann"))).ask("delete_thread", thread_id="t")
    assert mongo.checkpoints.distinct("thread_id") == ["waiting"]


async def test_a_thread_in_memory_is_deleted_whole(serve, open_wire):
    wire = await open_wire(await serve({"chat": confidant(aes(ONE))}, checkpointer="memory://"))
    await turn(wire, thread_id="t")
    await wire.ask("delete_thread", thread_id="t")
    await turn(wire, thread_id="t")


async def test_an_auth_filter_finds_threads_under_any_key_and_none(
    serve, open_wire, database, stored
):
    graphs = {"one": confidant(aes(ONE)), "other": confidant(aes(OTHER)), "plain": confidant()}
    server = await serve(graphs, by_team())
    ann, bob, eve = [
        await open_wire(server, token=mint(name, team=team))
        for name, team in [("ann", 1), ("bob", 1), ("eve", 2)]
    ]
    watch = await bob.watch()
    for name in graphs:
        run = await turn(ann, f"said-to-{name}", graph=name, thread_id=name)
        await watch.sees(run.id, "completed")
    assert {each["thread_id"] for each in (await bob.ask("list_threads"))["items"]} == set(graphs)
    assert (await eve.ask("list_threads"))["items"] == []
    assert [f"said-to-{name}".encode() in stored() for name in graphs] == [False, False, True]


async def test_a_thread_from_before_the_key_goes_on_and_what_is_added_is_encrypted(
    serve, open_wire, database, stored, monkeypatch
):
    server = await serve({"chat": confidant()})
    waiting = await (await open_wire(server)).start(**WAITING)
    [asked] = await waiting.waiting()
    monkeypatch.setenv(AES_KEY, ONE)
    await server.restart()

    wire = await open_wire(server)
    run = await wire.subscribe(waiting.id, after=0)
    await wire.ask("resume", answers={asked["approval_id"]: "added-answer"})
    await settled(wire, run)
    assert (await wire.ask("start", **WAITING))["run_id"] == waiting.id
    await wire.ask("update_state", thread_id="waiting", values={"card": 7})
    assert (await wire.ask("get_state", thread_id="waiting"))["values"]["note"] == "secret-note"
    await turn(wire, "added-message", thread_id="waiting")
    assert b"added-" not in stored()


async def test_what_the_release_stored_is_read_whole_with_a_key(
    tmp_path, stack, open_wire, monkeypatch
):
    released = Path(__file__).parents[1] / "recovery/stored/0001"
    restore(released, tmp_path)
    server = server_in(tmp_path)
    stack.push_async_callback(server.stop)
    await server.start()
    without_a_key = await read_whole(await open_wire(server))
    monkeypatch.setenv(AES_KEY, ONE)
    await server.restart()
    assert await read_whole(await open_wire(server)) == without_a_key


@pytest.mark.parametrize(("key", "cause"), [("", "now has no key"), (OTHER, "now has another key")])
async def test_without_its_key_a_server_does_not_start_and_loses_nothing(
    serve, open_wire, database, monkeypatch, key, cause
):
    monkeypatch.setenv(AES_KEY, ONE)
    server = await serve({"chat": confidant()})
    await turn(await open_wire(server), thread_id="t")
    monkeypatch.setenv(AES_KEY, key)
    with pytest.raises(StartupError, match=f"graph 'chat' are encrypted, and it {cause}"):
        await server.restart()
    monkeypatch.setenv(AES_KEY, ONE)
    await server.restart()
    state = await (await open_wire(server)).ask("get_state", thread_id="t")
    assert state["values"]["note"] == "secret-note"


async def test_a_graph_without_its_key_is_refused_while_the_others_are_served(
    serve, open_wire, stack, database
):
    gate = Gate()

    def graphs(key):
        held = chat_graph(ScriptedModel(["Held", gate, "."])).builder.compile(aes(key))
        return {"chat": confidant(aes(key)), "held": held, "plain": confidant()}

    server = await serve(graphs(ONE), drain_timeout=0.01)
    wire = await open_wire(server)
    waiting = await wire.start(graph="chat", **WAITING)
    [asked] = await waiting.waiting()
    cut = await wire.start(graph="held", thread_id="cut", message="Hi")
    await cut.shows("Held")
    await turn(wire, graph="chat", thread_id="kept")
    with capture_logs() as logged:
        await server.restart(graphs(OTHER))
    assert [e["graph"] for e in logged if e["event"] == "graph_lacks_its_key"] == ["chat", "held"]

    wire = await open_wire(server)
    sdk = await stack.enter_async_context(get_client(url=f"{server.url}/langgraph"))
    for command, data in [
        ("start", {"graph": "chat", "message": "Hi"}),
        ("start", {"thread_id": "kept", "message": "Hi"}),
        ("get_thread", {"thread_id": "kept"}),
        ("get_state", {"thread_id": "kept"}),
        ("update_state", {"thread_id": "kept", "values": {"note": "lost"}}),
        ("get_run", {"run_id": waiting.id}),
        ("cancel", {"run_id": waiting.id}),
        ("resume", {"answers": {asked["approval_id"]: "yes"}}),
    ]:
        assert "encrypted" in (await wire.refused(command, **data))["message"], command
    with pytest.raises(Exception, match="encrypted"):
        await sdk.threads.update("kept", metadata={"over": "written"})
    await wire.ask("subscribe", run_id=waiting.id)
    assert "encrypted" in (await wire.expect("nack", run_id=waiting.id))["data"]["message"]

    await turn(wire, graph="plain", thread_id="plain")
    await wire.watch()
    assert [thread["thread_id"] for thread in await sdk.threads.search()] == ["plain"]
    assert len((await wire.ask("list_runs"))["items"]) == 4
    assert (await wire.ask("list_approvals"))["items"] == []
    titles = [thread["title"] for thread in (await wire.ask("list_threads"))["items"]]
    assert titles == ["Hi", *["(encrypted)"] * 3]
    await wire.ask("delete_thread", thread_id="waiting")
    await turn(wire, graph="plain", thread_id="waiting")

    gate.open()
    await server.restart(graphs(ONE))
    wire = await open_wire(server)
    await (await wire.subscribe(cut.id, after=0)).completed()
    assert answers(await turn(wire, thread_id="kept")) == ["secret-token"]
    assert len((await wire.ask("get_thread", thread_id="kept"))["runs"]) == 2


async def test_a_deletion_that_a_crash_cut_short_is_finished_without_the_key(
    serve, open_wire, sqlite_url
):
    server = await serve({"chat": confidant(aes(ONE))})
    wire = await open_wire(server)
    run = await wire.start(**WAITING)
    await run.waiting()
    await wire.ask("cancel", run_id=run.id)
    await run.ended()
    await server.stop()
    rows(sqlite_url, "UPDATE runwire_runs SET deleted = true")
    rows(sqlite_url, "UPDATE runwire_threads SET deleted_at = 1")
    await server.restart({"chat": confidant()})
    for table in ("threads", "approvals", "chunks"):
        assert rows(sqlite_url, f"SELECT * FROM runwire_{table}") == []


async def test_a_graph_with_no_threads_may_change_its_key(serve, open_wire):
    server = await serve({"chat": confidant(aes(ONE))})
    wire = await open_wire(server)
    await turn(wire, thread_id="t")
    await wire.ask("delete_thread", thread_id="t")
    await server.restart({"chat": confidant(aes(OTHER))})
    await turn(await open_wire(server), thread_id="t")


@pytest.mark.slow
async def test_servers_that_start_at_once_share_a_key_and_one_without_it_is_unharmed(
    serve, open_wire, migrated_postgres_url
):
    def start(role, **graphs):
        return serve(graphs, database=migrated_postgres_url, role=role)

    web, _, keyless = await asyncio.gather(
        start("web", chat=confidant(aes(ONE))),
        start("worker", chat=confidant(aes(ONE))),
        start("all", plain=chat_graph(ScriptedModel(echo))),
    )
    wire, apart = await open_wire(web), await open_wire(keyless)
    watch = await apart.watch()
    run = await wire.start(**WAITING)
    [asked] = await run.waiting()
    await watch.sees(run.id, "waiting")
    await wire.ask("resume", answers={asked["approval_id"]: "yes"})
    assert (await settled(wire, run))["answer"] == "secret-token"
    await turn(apart)


def tenants(config):
    tenant = config["configurable"].get("thread_id")
    return confidant(aes(tenant * 32) if tenant else None)


async def test_a_factory_that_encrypts_only_for_a_run_needs_a_key_for_the_log(
    serve, open_wire, stored, monkeypatch
):
    server = await serve({"chat": tenants})
    with capture_logs() as logged:
        await turn(await open_wire(server), thread_id="a", status="failed")
    assert f"Set {AES_KEY} for the log" in str(logged)

    monkeypatch.setenv(AES_KEY, ONE)
    await server.restart()
    wire = await open_wire(server)
    await turn(wire, thread_id="b")
    assert (await wire.ask("get_state", thread_id="b"))["values"]["note"] == "secret-note"
    assert leaks(stored()) == set()


async def test_a_runs_own_cipher_is_needed_to_read_its_checkpoints(serve, open_wire, monkeypatch):
    monkeypatch.setenv(AES_KEY, ONE)
    server = await serve({"chat": tenants})
    wire = await open_wire(server)
    for _ in range(2):
        await turn(wire, thread_id="b")
    await server.restart({"chat": confidant()})
    assert (await (await open_wire(server)).refused("get_state", thread_id="b"))[
        "code"
    ] == "internal"
    await server.restart({"chat": tenants})
    state = await (await open_wire(server)).ask("get_state", thread_id="b")
    assert len(state["values"]["messages"]) == 4


async def test_a_key_of_the_wrong_length_stops_start_up(serve, monkeypatch):
    monkeypatch.setenv(AES_KEY, "short")
    with pytest.raises(StartupError, match=f"{AES_KEY} must be 16, 24, or 32 bytes"):
        await serve({"chat": confidant()})


async def test_a_missing_library_is_named_at_start_up(serve, monkeypatch):
    monkeypatch.setenv(AES_KEY, ONE)
    monkeypatch.setitem(sys.modules, "Crypto.Cipher", None)
    with pytest.raises(StartupError, match=f"{AES_KEY} needs Runwire's 'encryption' extra"):
        await serve({"chat": confidant()})
