"""The caller's token, and keeping a live socket's token fresh."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable

from runwire.client.backoff import backoff

log = logging.getLogger("runwire.client")

TokenSource = str | Callable[[], str | Awaitable[str]] | None


class Credential:
    """A token, or a function that supplies one."""

    def __init__(self, source: TokenSource) -> None:
        self.source = source
        self.expiring = asyncio.Event()
        self._in_use: str | None = None

    async def for_new_socket(self) -> str | None:
        """Return the token to connect with."""
        self.expiring.clear()
        self._in_use = await self.supply()
        return self._in_use

    async def keep_fresh(self, authenticate: Callable[[str], Awaitable[object]]) -> None:
        """Authenticate with a new token whenever `expiring` is set, until cancelled."""
        # The pause keeps a token that is short-lived from birth from being refreshed in a spin.
        for pause in backoff():
            await self.expiring.wait()
            try:
                token = await self.supply()
                # A source that caches may have a new one by the next look.
                if token and token != self._in_use:
                    self.expiring.clear()
                    await authenticate(token)
                    self._in_use = token
            except Exception as error:
                log.warning("could not refresh the token: %r", error)
                self.expiring.set()
            await asyncio.sleep(pause)

    async def supply(self) -> str | None:
        """Return the token as it is now."""
        supplied = self.source() if callable(self.source) else self.source
        token = await supplied if inspect.isawaitable(supplied) else supplied
        # One that was read from a file ends in a newline, which no header can hold.
        return token and token.strip()
