import time

import pytest
from click.testing import CliRunner

from runwire import JwtAuth
from runwire.cli import main
from tests.security.tokens import SECRET


@pytest.fixture
def token(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def token(*arguments, **settings):
        env = {f"RUNWIRE_{name.upper()}": value for name, value in settings.items()}
        return CliRunner().invoke(main, ["token", *arguments], env=env)

    return token


async def test_it_prints_only_a_token_that_a_server_with_the_same_settings_takes(token):
    options = ("--scope", "runwire:observe", "--scope", "a b", "--expires-in", "600")
    result = token("zoë", *options, jwt_secret=SECRET, jwt_issuer="us", jwt_audience="runwire")
    user = await JwtAuth(SECRET, issuer="us", audience="runwire")(result.stdout.removesuffix("\n"))
    assert (user.identity, set(user.scopes)) == ("zoë", {"runwire:observe", "a", "b"})
    assert 500 < user.expires_at - time.time() <= 600


async def test_it_reads_the_projects_secret_and_grants_no_scope_unasked(token, tmp_path):
    (tmp_path / ".env").write_text(f"RUNWIRE_JWT_SECRET={SECRET}\n")
    user = await JwtAuth(SECRET)(token("alice").stdout.strip())
    assert (user.identity, set(user.scopes)) == ("alice", set())


@pytest.mark.parametrize(
    ("subject", "settings", "said"),
    [
        ("alice", {}, "Set RUNWIRE_JWT_SECRET"),
        (
            "alice",
            {"jwks_url": "http://127.0.0.1/keys", "jwt_audience": "us"},
            "from its identity provider",
        ),
        ("alice", {"jwt_secret": "short"}, "needs at least 32"),
        ("a\nb", {"jwt_secret": SECRET}, "printable characters"),
    ],
)
def test_it_says_why_it_cannot_mint(token, subject, settings, said):
    result = token(subject, **settings)
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert said in result.stderr
