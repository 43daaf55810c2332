"""Authentication by JSON Web Token."""

import time
from collections.abc import Collection, Mapping
from functools import partial
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import jwt
import structlog
from jwt.types import Options

from runwire.access.identity import User, is_identity
from runwire.access.jwks import ALGORITHMS, KeySet
from runwire.errors import StartupError
from runwire.settings import Settings

MIN_SECRET_BYTES = 32
MAX_TOKEN_LENGTH = 32 * 1024

_CLOCK_SKEW = 30
"""Seconds by which an issuer's clock may be ahead. A token's expiry gets no such grace."""
_LATEST_EXPIRY = 253_402_214_400
"""31 December 9999: RFC 3339 can't write a later day."""
_PRIVATE_ENDINGS = (".localhost", ".internal", ".local", ".svc")
_MAKE_A_SECRET = "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(32))'"

log = structlog.get_logger()


class JwtAuth:
    """Checks tokens signed with a shared `secret` (HS256), or with a key published at `jwks_url`.

    Pass one as `create_app`'s `auth`. A token needs `exp` and `sub`, and may have `scope`.
    `jwks_url` needs an `audience`, or a list of them. For a provider whose tokens have no `aud`,
    `audience_claim` names the claim that has it instead, such as `client_id` or `azp`.
    """

    def __init__(
        self,
        secret: str | None = None,
        *,
        jwks_url: str | None = None,
        issuer: str | None = None,
        audience: str | Collection[str] | None = None,
        audience_claim: str = "aud",
    ) -> None:
        self._keys: str | KeySet
        if secret is not None and jwks_url is None:
            self._keys = _checked_secret(secret)
        elif jwks_url is not None and secret is None:
            self._keys = KeySet(_checked_url(jwks_url))
        else:
            raise StartupError("Set exactly one of RUNWIRE_JWT_SECRET and RUNWIRE_JWKS_URL.")
        self._issuer = issuer
        self._audiences = [audience] if isinstance(audience, str) else list(audience or ())
        self._audience_claim = audience_claim
        if jwks_url is not None and not any(self._audiences):
            raise StartupError(
                "RUNWIRE_JWKS_URL needs RUNWIRE_JWT_AUDIENCE, or JwtAuth's `audience`: the `aud` "
                "of the tokens that are meant for this server. Otherwise a token for any other "
                "application would be good here too. If your provider's tokens have no `aud`, "
                "also set RUNWIRE_JWT_AUDIENCE_CLAIM to `client_id` or `azp`."
            )

    async def __call__(self, token: str) -> User | None:
        """The token's user, or None. Raises `unavailable` if its key can't be fetched."""
        try:
            return _user(await self._claims(token))
        except (jwt.PyJWTError, OverflowError) as error:  # An old PyJWT, on an infinite `exp`.
            # Only the kind of fault: PyJWT's messages can quote the token.
            log.info("token_refused", reason=type(error).__name__)
            return None

    async def _claims(self, token: str) -> Mapping[str, Any]:
        if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
            raise jwt.DecodeError
        if isinstance(self._keys, str):
            return self._decode(token, self._keys, "HS256")

        header = jwt.get_unverified_header(token)
        if header.get("alg") not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError
        claims = await self._keys.verify(header.get("kid"), partial(self._if_signed_with, token))
        if claims is None:
            raise jwt.InvalidSignatureError
        return claims

    def _if_signed_with(self, token: str, key: jwt.PyJWK) -> Mapping[str, Any] | None:
        try:
            return self._decode(token, key, key.algorithm_name)
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError):
            return None

    def _decode(self, token: str, key: str | jwt.PyJWK, algorithm: str) -> Mapping[str, Any]:
        claims = jwt.decode(
            token,
            key,
            algorithms=[algorithm],
            issuer=self._issuer,
            leeway=_CLOCK_SKEW,
            options=Options(
                require=["exp", "sub"], verify_aud=False, enforce_minimum_key_length=True
            ),
        )
        named = claims.get(self._audience_claim)
        meant_for = named if isinstance(named, list) else [named]
        if self._audiences and not any(each in meant_for for each in self._audiences):
            raise jwt.InvalidAudienceError
        return claims


def auth_from(settings: Settings) -> JwtAuth | None:
    """The authentication that `settings` ask for, or None if they ask for none."""
    secret = settings.jwt_secret
    if secret is None and settings.jwks_url is None:
        if settings.jwt_issuer or settings.jwt_audience:
            raise StartupError(
                "An issuer or an audience is set, but nothing to check tokens with. "
                "Set RUNWIRE_JWKS_URL or RUNWIRE_JWT_SECRET."
            )
        return None
    return JwtAuth(
        None if secret is None else secret.get_secret_value(),
        jwks_url=settings.jwks_url,
        issuer=settings.jwt_issuer or None,
        audience=settings.jwt_audience or None,
        audience_claim=settings.jwt_audience_claim,
    )


def _user(claims: Mapping[str, Any]) -> User:
    expiry = claims["exp"]
    if not isinstance(expiry, int | float) or expiry <= time.time():
        raise jwt.ExpiredSignatureError
    if not is_identity(claims["sub"]):
        raise jwt.exceptions.InvalidSubjectError
    return User(claims["sub"], _scopes(claims.get("scope")), min(expiry, _LATEST_EXPIRY), claims)


def _scopes(claim: object) -> frozenset[str]:
    match claim:
        case None:
            return frozenset()
        case str():
            return frozenset(claim.split())
        case list() if all(isinstance(scope, str) for scope in claim):
            return frozenset(claim)
    raise jwt.InvalidTokenError


def _checked_secret(secret: str) -> str:
    size = len(secret.encode())
    if size < MIN_SECRET_BYTES:
        raise StartupError(
            f"RUNWIRE_JWT_SECRET has {size} bytes and needs at least {MIN_SECRET_BYTES}. "
            + _MAKE_A_SECRET
        )
    try:
        jwt.get_algorithm_by_name("HS256").prepare_key(secret)
    except jwt.InvalidKeyError:
        raise StartupError(
            "RUNWIRE_JWT_SECRET holds a key file, not a shared secret. For public keys, set "
            "RUNWIRE_JWKS_URL. Otherwise you need a secret. " + _MAKE_A_SECRET
        ) from None
    return secret


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise StartupError(
            "RUNWIRE_JWKS_URL must be an address such as "
            "https://id.example.com/.well-known/jwks.json."
        )
    if parts.scheme == "http" and not _is_private(parts.hostname):
        raise StartupError(
            f"RUNWIRE_JWKS_URL must be https, or anyone on the way to {parts.hostname} could "
            "supply keys and sign in as any user. Plain http is only for a private address, a "
            f"name with no dot, or one that ends in {', '.join(_PRIVATE_ENDINGS)}."
        )
    return url.strip()


def _is_private(host: str) -> bool:
    """Whether the way there stays off the internet, as to another container."""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_ENDINGS)
