import time
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st
from jwt.utils import base64url_encode

from runwire.access.jwt import JwtAuth, auth_from
from runwire.errors import StartupError
from runwire.settings import Settings
from tests.security.tokens import SECRET, mint

PRIVATE_KEY = ec.generate_private_key(ec.SECP256R1())
PEM = PRIVATE_KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


async def test_a_good_token_gives_its_identity_scopes_and_expiry():
    expiry = int(time.time()) + 600
    user = await JwtAuth(SECRET)(mint("auth0|Zoë", "runwire:observe", "refunds", exp=expiry))
    assert (user.identity, user.expires_at) == ("auth0|Zoë", expiry)
    assert set(user.scopes) == {"runwire:observe", "refunds"}


async def test_a_scope_is_matched_whole():
    user = await JwtAuth(SECRET)(mint("alice", "not-runwire:admin"))
    assert not user.has("runwire:admin")


async def test_scopes_may_come_as_a_list_or_not_at_all():
    assert (await JwtAuth(SECRET)(mint(scope=["a", "b"]))).scopes == {"a", "b"}
    assert (await JwtAuth(SECRET)(mint(scope=None))).scopes == set()


BAD_TOKENS = {
    "expired": lambda: mint(exp=time.time() - 1),
    "no expiry": lambda: mint(exp=None),
    "expiry as text": lambda: mint(exp="99999999999"),
    "infinite expiry": lambda: mint(exp=float("inf")),
    "expiry not a number": lambda: mint(exp=float("nan")),
    "not yet valid": lambda: mint(nbf=time.time() + 600),
    "unsigned": lambda: mint(key=None, algorithm="none"),
    "signature removed": lambda: mint().rpartition(".")[0] + ".",
    "another secret": lambda: mint(key="y" * 64),
    "another HMAC": lambda: mint(algorithm="HS512"),
    "a public-key algorithm": lambda: mint(key=PRIVATE_KEY, algorithm="ES256"),
    "no subject": lambda: mint(None),
    "empty subject": lambda: mint(""),
    "subject not text": lambda: mint(7),
    "subject too long": lambda: mint("a" * 201),
    "subject with a newline": lambda: mint("alice\nbob"),
    "subject with a lone surrogate": lambda: mint("\ud800"),
    "scope not text": lambda: mint(scope={"runwire:admin": False}),
    "oversized": lambda: mint(padding="x" * 40_000),
    "not ASCII": lambda: "\ud800.é.x",
    "empty": lambda: "",
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
async def test_a_bad_token_is_refused(kind):
    assert await JwtAuth(SECRET)(BAD_TOKENS[kind]()) is None


async def test_a_subject_may_have_200_characters():
    assert (await JwtAuth(SECRET)(mint("é" * 200))).identity == "é" * 200


async def test_an_issuer_whose_clock_is_a_little_ahead_is_believed():
    soon = int(time.time()) + 10
    assert await JwtAuth(SECRET)(mint(iat=soon, nbf=soon))


async def test_a_far_expiry_can_still_be_written_as_a_date():
    user = await JwtAuth(SECRET)(mint(exp=10**400))
    assert datetime.fromtimestamp(user.expires_at, UTC).year == 9999


@pytest.mark.parametrize(
    ("issuer", "audience", "accepted"),
    [
        ("us", "runwire", True),
        ("us", ["other", "runwire"], True),
        ("us", "other", False),
        ("us", None, False),
        ("them", "runwire", False),
        ("u", "runwire", False),
        (None, "runwire", False),
    ],
)
async def test_issuer_and_audience_are_checked_when_set(issuer, audience, accepted):
    token = mint(iss=issuer, aud=audience)
    strict = auth_from(Settings(jwt_secret=SECRET, jwt_issuer="us", jwt_audience="runwire"))
    assert bool(await strict(token)) is accepted
    assert await auth_from(Settings(jwt_secret=SECRET))(token)


segments = st.binary().map(lambda raw: base64url_encode(raw).decode()) | st.text()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(segments, max_size=4).map(".".join))
async def test_arbitrary_text_is_refused_without_an_error(text):
    assert await JwtAuth(SECRET)(text) is None


@pytest.mark.parametrize("host", ["localhost", "[::1]", "10.0.0.7", "keycloak", "id.auth.svc"])
def test_a_key_server_on_a_private_network_needs_no_https(host):
    assert JwtAuth(jwks_url=f"http://{host}:8080/keys", audience="us")


def test_settings_without_a_secret_or_a_key_server_give_no_auth():
    assert auth_from(Settings()) is None


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"jwt_secret": "x" * 31}, "31 bytes and needs at least 32"),
        ({"jwt_secret": ""}, "needs at least 32"),
        ({"jwt_secret": PEM.decode()}, "not a shared secret"),
        ({"jwt_secret": SECRET, "jwks_url": "http://127.0.0.1/keys"}, "exactly one"),
        ({"jwks_url": "localhost/keys"}, "must be an address"),
        ({"jwks_url": "http://[::1"}, "must be an address"),
        ({"jwks_url": "https://id.example/keys"}, "needs RUNWIRE_JWT_AUDIENCE"),
        ({"jwks_url": "https://id.example/keys", "jwt_audience": ""}, "needs RUNWIRE_JWT_AUDIENCE"),
        ({"jwks_url": "http://id.example/keys", "jwt_audience": "us"}, "must be https"),
        ({"jwt_issuer": "us"}, "nothing to check tokens with"),
    ],
)
def test_unsafe_or_unclear_settings_stop_the_start(values, remedy):
    with pytest.raises(StartupError, match=remedy):
        auth_from(Settings(**values))
