"""`runwire token`: mint a token from the configured secret."""

import time

import click
import jwt

from runwire.access.identity import is_identity
from runwire.access.jwt import auth_from
from runwire.cli.config import load_settings


@click.command()
@click.argument("subject")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    metavar="SCOPE",
    help="A scope to grant, such as runwire:observe. Repeat it for more.",
)
@click.option(
    "--expires-in",
    type=click.IntRange(min=1),
    default=3600,
    show_default=True,
    metavar="SECONDS",
    help="How long the token lasts.",
)
def token(subject: str, scopes: tuple[str, ...], expires_in: int) -> None:
    """Print a token for the user SUBJECT, signed with RUNWIRE_JWT_SECRET."""
    if not is_identity(subject):
        raise click.BadParameter("must be 1 to 200 printable characters", param_hint="SUBJECT")
    settings = load_settings()
    auth_from(settings)  # Mint nothing from settings that the server would refuse.
    if settings.jwt_secret is None:
        raise click.ClickException(
            "There is no secret to sign with. Set RUNWIRE_JWT_SECRET to the server's secret. "
            "A server that uses RUNWIRE_JWKS_URL takes tokens from its identity provider only."
        )

    now = int(time.time())
    claims = {
        "sub": subject,
        "scope": " ".join(scopes),
        "iss": settings.jwt_issuer,
        settings.jwt_audience_claim: settings.jwt_audience,
        "iat": now,
        "exp": now + expires_in,
    }
    given = {name: value for name, value in claims.items() if value}
    click.echo(jwt.encode(given, settings.jwt_secret.get_secret_value(), algorithm="HS256"))
