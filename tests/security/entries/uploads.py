"""An entry for each route that takes or gives a file."""

import json

import aiohttp

from tests.security.callers import READERS, SIGNED_IN, token_of
from tests.security.entries.entry import Entry


async def uploads(caller, target):
    await caller.fetch("POST", "/uploads", data=b"A photo")


async def attached_by_alice(url):
    """The id of an upload in a new thread of hers."""
    as_alice = {"Authorization": f"Bearer {token_of('owner')}"}
    async with aiohttp.ClientSession(url, headers=as_alice, raise_for_status=True) as http:
        async with http.post("/uploads", data=b"A photo") as response:
            block = await response.json()
        message = [block, {"type": "text", "text": "finish"}]
        async with http.post("/chat", json={"graph": "desk", "message": message}):
            return block["upload_id"]


async def downloads(caller, target):
    upload_id = await attached_by_alice(caller.wire.url)
    assert await caller.fetch("GET", f"/uploads/{upload_id}") == "A photo"


async def downloads_with_a_ticket(caller, target):
    upload_id = await attached_by_alice(caller.wire.url)
    issued = json.loads(await caller.fetch("POST", "/tickets", json={"upload_id": upload_id}))
    caller.wire.http.headers.popall("Authorization")
    assert await caller.fetch("GET", f"/uploads/{upload_id}?ticket={issued['ticket']}") == "A photo"


ENTRIES = [
    Entry("POST /uploads", uploads, SIGNED_IN),
    Entry("GET /uploads/{upload_id}", downloads, READERS),
    Entry("GET /uploads/{upload_id}", downloads_with_a_ticket, READERS, variant="with a ticket"),
]
