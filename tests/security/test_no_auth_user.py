"""What was made with no auth belongs to no credential, until it is handed over."""

import asyncio

import pytest
from click.testing import CliRunner
from langgraph.types import interrupt
from langgraph_sdk import Auth
from structlog.testing import capture_logs

from runwire import JwtAuth, User
from runwire.access.identity import LOCAL
from runwire.cli import main
from runwire.monitoring import logs
from runwire.transports.requests import SERVER
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain
from tests.support.sse import ACCEPT
from tests.support.turns import answers, turn


async def who(state, runtime):
    return {"messages": [("assistant", runtime.server_info.user.identity)]}


async def by_name(token):
    return User(token)


def handlers():
    auth = Auth()

    @auth.authenticate
    async def authenticate(authorization):
        return authorization.removeprefix("Bearer ")

    return auth


@pytest.fixture
async def server(serve):
    return await serve({"chat": chain(who).compile()})


async def turn_on(server, auth):
    server.auth = auth
    await server.restart()


@pytest.mark.parametrize(
    ("auth", "token"),
    [(JwtAuth(SECRET), mint("local")), (by_name, "local"), (handlers(), "local")],
    ids=["jwt", "function", "handlers"],
)
async def test_a_real_user_called_local_has_threads_of_their_own_and_none_from_before_auth(
    server, connect, auth, token
):
    before = await turn(await connect(server), thread_id="before")
    assert answers(before) == ["local"]
    await turn_on(server, auth)
    wire = await connect(server, token=token)
    assert answers(await turn(wire, thread_id="after")) == ["local (signed in)"]
    assert [each["thread_id"] for each in (await wire.ask("list_threads"))["items"]] == ["after"]
    assert (await wire.refused("get_run", run_id=before.id))["code"] == "not_found"
    assert (await wire.refused("delete_thread", thread_id="before"))["code"] == "not_found"


@pytest.mark.parametrize("user", [LOCAL, User("local (signed in)")])
async def test_an_auth_function_cannot_give_a_reserved_user(serve, open_wire, user):
    async def auth(token):
        return user

    wire = await open_wire(await serve({"chat": chain(who).compile()}, auth))
    nack = await wire.refused("auth", token="any")
    assert nack["code"] == "unauthenticated"
    assert "reserved" in nack["message"]


async def test_a_ticket_from_before_auth_opens_nothing(server, open_wire, http):
    run = await turn(await open_wire(server))
    async with http.post(f"{server.url}/tickets", json={}) as response:
        ticket = {"ticket": (await response.json())["ticket"]}
    await turn_on(server, by_name)
    url = f"{server.url}/runs/{run.id}/events"
    async with http.get(url, params=ticket, headers=ACCEPT) as response:
        assert response.status == 401


async def ask_then_who(state, runtime):
    if state["messages"][-1].text == "ask":
        interrupt("Sure?")
    else:
        root = runtime.server_info.user.store_namespace
        await runtime.store.aput((*root, "notes"), "k", {"n": 1})
    return await who(state, runtime)


async def hand_over(database, identity):
    arguments = ["hand-over", identity, "--database", database]
    result = await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logs, "configure", lambda: None)  # It would take over the tests' log.


@pytest.mark.usefixtures("elsewhere")
@pytest.mark.parametrize(("name", "identity"), [("ann", "ann"), ("local", "local (signed in)")])
async def test_a_command_hands_all_that_was_made_with_no_auth_to_a_user(
    serve, open_wire, database, name, identity
):
    server = await serve({"chat": chain(ask_then_who).compile()})
    wire = await open_wire(server)
    await turn(wire, thread_id="ended")
    await (await wire.start(message="ask", thread_id="deleted")).waiting()
    await wire.ask("delete_thread", thread_id="deleted")
    waiting = await wire.start(message="ask", thread_id="waiting")
    [asked] = await waiting.waiting()
    with capture_logs() as logged:
        await turn_on(server, by_name)
    assert [each["threads"] for each in logged if "hand-over" in str(each)] == [2]
    await turn(await open_wire(server, token="bob"), thread_id="bobs")
    await server.stop()

    said = await hand_over(database, name)
    assert f"{identity}. threads: 2, runs: 2, approvals: 2, items of the store: 1" in said
    assert "threads: 0, runs: 0, approvals: 0" in await hand_over(database, name)

    with capture_logs() as logged:
        await server.start()
    assert "hand-over" not in str(logged)
    wire = await open_wire(server, token=name)
    listed = (await wire.ask("list_threads"))["items"]
    assert {each["thread_id"] for each in listed} == {"ended", "waiting"}
    assert len((await wire.ask("list_approvals"))["items"]) == 2
    run = await wire.subscribe(waiting.id, after=0)
    await wire.ask("resume", answers={asked["approval_id"]: True})
    assert (await run.ended())["answer"] == identity
    store = server.app[SERVER].persistence.store
    assert await store.aget((*User(identity).store_namespace, "notes"), "k")
    assert await store.asearch(LOCAL.store_namespace) == []


@pytest.mark.usefixtures("elsewhere")
async def test_handing_over_replaces_no_item_of_the_users(server, sqlite_url):
    store = server.app[SERVER].persistence.store
    for number in range(120):
        await store.aput(LOCAL.store_namespace, str(number), {"by": "local"})
    await store.aput(User("ann").store_namespace, "119", {"by": "ann"})
    await server.stop()
    said = await hand_over(sqlite_url, "ann")
    assert ("store: 119" in said, "items: 1" in said) == (True, True)
    await server.start()
    store = server.app[SERVER].persistence.store
    assert (await store.aget(User("ann").store_namespace, "119")).value == {"by": "ann"}
