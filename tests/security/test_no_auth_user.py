"""What was made with no auth belongs to no credential, until it is handed over."""

import pytest
from langgraph_sdk import Auth

from runwire import JwtAuth, User
from runwire.access.identity import LOCAL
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
