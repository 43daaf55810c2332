"""An identity provider's public keys, kept up to date."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

import aiohttp
import jwt
import orjson
import structlog

from runwire_protocol import Refusal

# No HMAC: with it, a published key would be a secret that everyone knows.
ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
)

REFRESH_AFTER = 240.0
"""Seconds after which one caller fetches the keys again, while the others go on."""
STALE_AFTER = 300.0
"""Seconds after which every caller waits for that fetch, so that a withdrawn key stops working."""
USABLE_FOR = 24 * 3600.0
"""Seconds for which keys still serve while the key server can't be reached."""
FETCH_SPACING = 2.0
"""Seconds between two fetches at the least, however many tokens that fit no key arrive."""
FETCH_TIMEOUT = 5.0
MAX_BYTES = 1 << 20

log = structlog.get_logger()

_T = TypeVar("_T")


class KeySet:
    """The signing keys at one JWKS URL. Callers do the fetching, so there is no task to stop."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetching = asyncio.Lock()
        self._began_at = self._ended_at = self._fetched_at = -math.inf
        self._current_as_of = -math.inf
        """When the last fetch to end began or, if it failed, gave up."""
        self._reachable = False

    async def verify(
        self, key_id: str | None, check: Callable[[jwt.PyJWK], _T | None]
    ) -> _T | None:
        """What `check` gives for the first key that fits, of those with that id or else of all.

        A token that fits none waits for a fetch that began after it arrived. So it is good as soon
        as its key is published, under whatever id. Raises `unavailable` if that fetch fails.
        """
        arrived_at = monotonic()
        age = arrived_at - self._ended_at
        is_first_to_notice = age > REFRESH_AFTER and not self._fetching.locked()
        if is_first_to_notice or age > STALE_AFTER:
            await self._refresh()
        while True:
            for key in self._cached(key_id):
                checked = check(key)
                if checked is not None:
                    return checked
            if self._current_as_of >= arrived_at:
                break
            await self._refresh()
        if not self._reachable:
            raise Refusal("unavailable", "The identity provider's keys can't be fetched just now.")
        return None

    def _cached(self, key_id: str | None) -> list[jwt.PyJWK]:
        if monotonic() - self._fetched_at > USABLE_FOR:
            return []
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _refresh(self) -> None:
        last_ended_at = self._ended_at
        async with self._fetching:
            if self._ended_at != last_ended_at:
                return  # The fetch that this caller queued behind serves it too.
            await asyncio.sleep(max(0, self._began_at + FETCH_SPACING - monotonic()))
            self._began_at = monotonic()
            try:
                self._keys = _signing_keys(await self._download())
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                self._reachable = False
                self._current_as_of = monotonic()
                log.warning("jwks_fetch_failed", cause=f"{type(error).__name__}: {error}")
            else:
                self._reachable = True
                self._current_as_of = self._began_at
                self._fetched_at = monotonic()
            self._ended_at = monotonic()

    async def _download(self) -> bytearray:
        async with (
            asyncio.timeout(FETCH_TIMEOUT),
            aiohttp.ClientSession() as session,
            # A redirect could lead from https to http.
            session.get(self._url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ValueError(f"the key server answered {response.status}")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise ValueError(f"the key set is larger than {MAX_BYTES} bytes")
            return body


def _signing_keys(body: bytearray) -> list[jwt.PyJWK]:
    match orjson.loads(body):
        case {"keys": list(published)}:
            keys = [key for entry in published if (key := _signing_key(entry))]
            if published and not keys:
                raise ValueError(f"no key in the set is for {', '.join(ALGORITHMS)}")
            return keys
    raise ValueError("the answer is not a JSON Web Key Set")


def _signing_key(entry: Any) -> jwt.PyJWK | None:
    try:
        key = jwt.PyJWK(entry)
    except Exception:  # PyJWT raises many kinds, and one odd entry must not spoil the rest.
        return None
    signs = key.algorithm_name in ALGORITHMS and key.public_key_use in (None, "sig")
    return key if signs else None
