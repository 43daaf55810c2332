"""Key rotation and outages, against a key server on loopback."""

import asyncio
import time
from functools import partial

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from runwire.access import jwks
from runwire.access.jwt import JwtAuth
from runwire_protocol import Refusal
from tests.security import tokens
from tests.security.tokens import SECRET

SPACING = 0.05

mint = partial(tokens.mint, aud="agents")


class Provider:
    """An identity provider that publishes keys, counts fetches, and can stall or misbehave."""

    def __init__(self):
        self.published = {}
        self.fetched_at = []
        self.asked = asyncio.Event()
        self.answering = asyncio.Event()
        self.answering.set()
        self.fault = None

    def publish(self, key_id, key=None, algorithm="ES256", **fields):
        """Publish a key, and return a token signed with it."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        public = key if isinstance(key, str) else key.public_key()
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True)
        self.published[key_id] = {**jwk, "kid": key_id, **fields}
        return mint(key=key, algorithm=algorithm, key_id=key_id)

    async def serve(self, request):
        self.fetched_at.append(time.monotonic())
        keys = list(self.published.values())
        self.asked.set()
        await self.answering.wait()
        if self.fault:
            return web.Response(**self.fault)
        return web.json_response({"keys": keys})


@pytest.fixture
async def provider(aiohttp_server, monkeypatch):
    monkeypatch.setattr(jwks, "FETCH_SPACING", SPACING)
    provider = Provider()
    app = web.Application()
    app.router.add_get("/keys", provider.serve)
    provider.server = await aiohttp_server(app)
    yield provider
    provider.answering.set()


@pytest.fixture
def auth(provider):
    return JwtAuth(jwks_url=str(provider.server.make_url("/keys")), audience="agents")


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        monkeypatch.setattr(jwks, "monotonic", lambda: time.monotonic() + seconds)

    return skip


def unpublished(key_id):
    return mint(key=ec.generate_private_key(ec.SECP256R1()), algorithm="ES256", key_id=key_id)


async def test_rsa_elliptic_and_edwards_keys_all_serve_from_one_fetch(provider, auth):
    signed = [
        provider.publish("r", rsa.generate_private_key(65537, 2048), "RS256"),
        provider.publish("e"),
        provider.publish("d", ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ]
    users = await asyncio.gather(*map(auth, signed * 10))
    assert {user.identity for user in users} == {"alice"}
    assert await auth(signed[0])
    assert len(provider.fetched_at) == 1


async def test_a_new_key_works_as_soon_as_it_is_published(provider, auth):
    old = provider.publish("old")
    assert await auth(old)
    assert await auth(provider.publish("new"))
    assert await auth(old)


@pytest.mark.parametrize("key_id", ["same", None])
@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA"])
async def test_a_key_that_replaces_another_under_the_same_id_or_none_works_at_once(
    provider, auth, key_id, algorithm
):
    old = provider.publish(key_id)
    assert await auth(old)
    key = ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else None
    assert await auth(provider.publish(key_id, key, algorithm))
    assert await auth(old) is None


async def test_a_key_that_is_published_during_a_fetch_works_at_once(provider, auth):
    provider.answering.clear()
    first = asyncio.create_task(auth(provider.publish("old")))
    await provider.asked.wait()
    second = asyncio.create_task(auth(provider.publish("new")))
    provider.answering.set()
    assert all(await asyncio.gather(first, second))


async def test_after_a_quiet_time_a_withdrawn_key_serves_nobody_while_keys_are_fetched(
    provider, auth, skip_ahead
):
    old = provider.publish("old")
    assert await auth(old)
    provider.published.clear()
    skip_ahead(301)
    assert await asyncio.gather(auth(old), auth(old)) == [None, None]


async def test_wrong_signatures_share_one_fetch_and_other_faults_cause_none(provider, auth):
    key = ec.generate_private_key(ec.SECP256R1())
    assert await auth(provider.publish("k", key))
    for claims in ({"aud": "another"}, {"aud": None}, {"exp": 1}):
        assert await auth(mint(key=key, algorithm="ES256", key_id="k", **claims)) is None
    assert len(provider.fetched_at) == 1
    assert await asyncio.gather(*(auth(unpublished("k")) for _ in range(30))) == [None] * 30
    assert len(provider.fetched_at) == 2


async def test_tokens_with_no_aud_are_told_apart_by_the_claim_that_is_named(provider):
    key = ec.generate_private_key(ec.SECP256R1())
    provider.publish("k", key)
    url = str(provider.server.make_url("/keys"))
    auth = JwtAuth(jwks_url=url, audience=["web", "phone"], audience_claim="client_id")
    signed = partial(mint, key=key, algorithm="ES256", aud=None)
    assert await auth(signed(client_id="phone"))
    for claims in ({"client_id": "another"}, {"client_id": "webs"}, {"aud": "web"}, {}):
        assert await auth(signed(**claims)) is None


@pytest.mark.parametrize("others", [0, 1])
async def test_a_withdrawn_key_stops_working_at_the_next_refresh(
    provider, auth, skip_ahead, others
):
    old = provider.publish("old")
    assert await auth(old)
    provider.published.clear()
    if others:
        provider.publish("new")
    skip_ahead(jwks.REFRESH_AFTER + 1)
    assert await auth(old) is None


async def test_a_token_that_names_no_key_is_tried_against_each(provider, auth):
    key = ec.generate_private_key(ec.SECP256R1())
    provider.publish("first")
    provider.publish("second", key)
    assert await auth(mint(key=key, algorithm="ES256"))
    assert await auth(unpublished(None)) is None


async def test_a_known_key_id_with_another_signature_is_refused(provider, auth):
    provider.publish("k")
    assert await auth(unpublished("k")) is None


async def test_unknown_key_ids_share_fetches_and_those_are_spaced(provider, auth):
    provider.publish("k")
    began = time.monotonic()
    for _ in range(3):
        users = await asyncio.gather(*(auth(unpublished(f"k{n}")) for n in range(30)))
        assert users == [None] * 30
    assert len(provider.fetched_at) == 3
    assert provider.fetched_at[-1] - began >= 2 * SPACING


async def test_the_token_cannot_choose_the_algorithm(provider, auth):
    key = rsa.generate_private_key(65537, 2048)
    assert await auth(provider.publish("k", key, "RS256", alg="RS256"))
    assert await auth(mint(key=key, algorithm="PS256", key_id="k")) is None
    assert await auth(mint(key=SECRET, algorithm="HS256", key_id="k")) is None
    assert await auth(mint(key=None, algorithm="none", key_id="k")) is None


async def test_published_secrets_encryption_keys_and_weak_keys_sign_nothing(provider, auth):
    with pytest.warns(jwt.InsecureKeyLengthWarning):
        weak = provider.publish("weak", rsa.generate_private_key(65537, 1024), "RS256")
    refused = [weak, provider.publish("oct", SECRET, "HS256"), provider.publish("e", use="enc")]
    assert await auth(provider.publish("good"))
    assert [await auth(token) for token in refused] == [None] * 3


async def test_an_unreachable_key_server_with_nothing_cached_is_unavailable(provider, auth):
    token = provider.publish("k")
    await provider.server.close()
    with pytest.raises(Refusal, match="unavailable"):
        await auth(token)


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 500},
        {"status": 302, "headers": {"Location": "/keys"}},
        {"text": "<html>Sign in</html>"},
        {"text": "[]"},
        {"text": '{"issuer": "a discovery document"}'},
        {"text": '{"keys": [{"kty": "RSA"}, 7, {"kty": "EC", "alg": []}, {"kty": "oct"}]}'},
        {"text": '{"keys": [{"kty": "RSA", "alg": ["RS256"]}]}'},
        {"text": '{"keys": []}' + " " * jwks.MAX_BYTES},
    ],
    ids=lambda fault: str(fault)[:40],
)
async def test_a_key_server_that_answers_nonsense_is_unavailable_until_it_mends(
    provider, auth, fault
):
    token = provider.publish("k")
    provider.fault = fault
    with pytest.raises(Refusal, match="unavailable"):
        await auth(token)
    provider.fault = None
    assert await auth(token)


async def test_a_key_server_that_never_answers_is_given_up_on(provider, auth, monkeypatch):
    monkeypatch.setattr(jwks, "FETCH_TIMEOUT", 0.05)
    provider.answering.clear()
    with pytest.raises(Refusal, match="unavailable"):
        await auth(provider.publish("k"))


async def test_cached_keys_serve_through_an_outage_but_not_for_ever(provider, auth, skip_ahead):
    token = provider.publish("k")
    assert await auth(token)
    await provider.server.close()
    skip_ahead(jwks.REFRESH_AFTER + 1)
    assert await auth(token)
    with pytest.raises(Refusal, match="unavailable"):
        await auth(unpublished("perhaps-new"))
    skip_ahead(jwks.USABLE_FOR + 1)
    with pytest.raises(Refusal, match="unavailable"):
        await auth(token)


async def test_a_slow_fetch_holds_up_no_token_whose_key_is_cached(provider, auth, skip_ahead):
    known = provider.publish("known")
    assert await auth(known)
    skip_ahead(jwks.REFRESH_AFTER + 1)
    provider.asked.clear()
    provider.answering.clear()
    waiting = asyncio.create_task(auth(provider.publish("new")))
    await provider.asked.wait()
    assert await auth(known)
    assert not waiting.done()
    provider.answering.set()
    assert await waiting


async def test_a_caller_that_leaves_during_a_fetch_does_not_fail_the_next(provider, auth):
    token = provider.publish("k")
    provider.answering.clear()
    leaving, staying = asyncio.create_task(auth(token)), asyncio.create_task(auth(token))
    await provider.asked.wait()
    leaving.cancel()
    provider.answering.set()
    assert await staying
    assert leaving.cancelled()
