"""Tokens and their refresh."""

import asyncio
import itertools
import time

import pytest

from runwire import User
from runwire.client import Client, Refusal
from tests.client.graphs import asking, read
from tests.support.waiting import eventually


class Issuer:
    """Tokens for one person, and the server's check of them."""

    def __init__(self):
        self.expiries = {}
        self.shown = []
        self._numbers = itertools.count(1)

    def mint(self, lifetime=3600):
        token = f"token-{next(self._numbers)}"
        self.expiries[token] = time.time() + lifetime
        return token

    async def check(self, token):
        self.shown.append(token)
        expires_at = self.expiries.get(token, 0)
        return User("ada", expires_at=expires_at) if expires_at > time.time() else None


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture
async def server(serve, issuer):
    return await serve({"ask": asking()}, auth=issuer.check)


async def waiting_run(client):
    run = await client.start("Hello")
    await run.wait()
    return run


async def answered(client, run):
    await client.resume({run.approvals[0]["approval_id"]: "red"})
    return (await run.wait())["answer"] == "Got 'red'."


@pytest.mark.parametrize("form", ["text", "line of a file", "function", "async function"])
async def test_a_token_comes_in_any_form(server, issuer, client_of, form):
    token = issuer.mint()

    async def fetch():
        return token

    forms = {
        "text": token,
        "line of a file": f"{token}\r\n",
        "function": lambda: token,
        "async function": fetch,
    }
    client = await client_of(server, token=forms[form])
    await waiting_run(client)

    assert (await client.list_runs())["items"][0]["owner"] == "ada"


@pytest.mark.parametrize("token", [None, "forged", "two\nlines", "sécret-🔑"])
async def test_a_missing_or_bad_token_is_refused_at_once(server, token):
    with pytest.raises(Refusal) as refused:
        await Client(server.url, token=token).__aenter__()

    assert refused.value.code == "unauthenticated"


async def test_an_expiring_token_is_refreshed_on_the_same_socket(server, issuer, client_of, link):
    lifetimes = iter([4, 4, 3600])
    client = await client_of(server, token=lambda: issuer.mint(next(lifetimes)), on_connection=link)
    run = await waiting_run(client)

    await eventually(lambda: "token-3" in issuer.shown)

    assert await answered(client, run)
    assert (issuer.shown, link.changes) == (["token-1", "token-2", "token-3"], [True])


async def test_a_source_that_fails_or_lags_is_asked_again(server, issuer, client_of, link):
    old, new = issuer.mint(6), issuer.mint()
    supplies = iter([old, OSError("the provider is down"), old, "forged", new])

    def supply():
        if isinstance(token := next(supplies), Exception):
            raise token
        return token

    client = await client_of(server, token=supply, on_connection=link)
    run = await waiting_run(client)
    await eventually(lambda: new in issuer.shown)

    assert await answered(client, run)
    assert (issuer.shown, link.changes) == ([old, "forged", new], [True])


async def test_a_socket_closed_at_expiry_is_replaced_with_a_new_token(
    server, issuer, client_of, link
):
    old, new = issuer.mint(2), issuer.mint()
    client = await client_of(
        server, token=lambda: new if False in link.changes else old, on_connection=link
    )
    run = await waiting_run(client)

    await link.lost()

    assert await answered(client, run)


async def test_a_fixed_token_that_expires_fails_everything_that_waits(server, issuer, client_of):
    client = await client_of(server, token=issuer.mint(2))
    run, watch = await waiting_run(client), await client.watch(graph="ask", thread_id="none")

    outcomes = await asyncio.gather(read(run), anext(aiter(watch)), return_exceptions=True)

    assert [refusal.code for refusal in outcomes] == ["unauthenticated"] * 2
    with pytest.raises(Refusal, match="unauthenticated"):
        await client.ping()


async def test_a_token_given_by_hand_serves_the_next_socket_too(server, issuer, proxy, client_of):
    relay, old, new = await proxy(server), issuer.mint(), issuer.mint()
    client = await client_of(relay, token=old)

    assert (await client.auth(new))["identity"] == "ada"
    relay.cut()
    await client.ping()

    assert issuer.shown == [old, new, new]
