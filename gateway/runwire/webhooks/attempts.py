"""One attempt at delivering a webhook, as https://www.standardwebhooks.com has it."""

import hmac
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson
from aiohttp import hdrs

from runwire.json_values import timestamp
from runwire.store.webhooks import Webhook
from runwire.webhooks.hosts import read_url
from runwire.webhooks.receivers import Receivers

Describe = Callable[[Webhook], Awaitable[dict[str, Any] | None]]
"""Gives a callback's body, or None if its run has been deleted."""


@dataclass
class Failed(Exception):
    cause: str
    """For the log. A library's own message may quote the URL, so this is never that."""
    retry_after: float = 0
    is_final: bool = False


def new_session() -> aiohttp.ClientSession:
    """The sender limits attempts and their time. One receiver's cookies must reach no other."""
    return aiohttp.ClientSession(
        # Shorter than receivers keep an idle connection, so that none closes under a request.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        headers={hdrs.USER_AGENT: "Runwire", hdrs.CONTENT_TYPE: "application/json"},
    )


async def attempt(
    session: aiohttp.ClientSession, receivers: Receivers, describe: Describe, webhook: Webhook
) -> None:
    """Return once the receiver has accepted it, or raise `Failed`. The reply's body is not read."""
    now = time.time()
    headers = {"webhook-id": webhook.id, "webhook-timestamp": str(int(now))}
    if webhook.callback:
        described = await describe(webhook)
        if described is None:
            raise Failed("its run was deleted", is_final=True)
        url = read_url(webhook.callback["url"])
        body = orjson.dumps({**described, "webhook_sent_at": timestamp(now)})
        headers = {**receivers.headers, **headers}
    else:
        assert receivers.back_end
        url = receivers.back_end.url
        body = orjson.dumps(_with_watching(webhook))
        signed = b"%b.%d.%b" % (webhook.id.encode(), int(now), body)
        signature = hmac.digest(receivers.back_end.key, signed, "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as reply:
            if not 200 <= reply.status < 300:
                raise Failed(f"status {reply.status}", _retry_after(reply), reply.status == 410)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Failed(type(error).__name__) from None


def _with_watching(webhook: Webhook) -> dict[str, Any]:
    over = webhook.watched_over
    data = {**webhook.facts["data"], "owner_watching": over is not None, "watching_over": over}
    return {**webhook.facts, "data": data}


def _retry_after(reply: aiohttp.ClientResponse) -> float:
    seconds = reply.headers.get(hdrs.RETRY_AFTER, "")
    return float(seconds) if seconds.isdecimal() else 0
