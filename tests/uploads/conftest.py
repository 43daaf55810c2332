import asyncio
import random
from base64 import b64decode

import pytest
from sqlalchemy import func, select

from runwire import JwtAuth
from runwire.access.identity import STATE_READ, STATE_WRITE
from runwire.store import tables
from runwire.transports.requests import SERVER
from runwire_protocol import Refusal
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import PATIENCE

PHOTO = random.Random(1).randbytes(600_000)
"""Three slices, which nothing can compress."""
JWT = JwtAuth(SECRET)


async def upload(wire, body=PHOTO, mime_type="image/jpeg", **query):
    """Return the reply, or raise its `Refusal`."""
    headers = {"Content-Type": mime_type}
    url = f"{wire.url}/uploads"
    async with wire.http.post(url, data=body, headers=headers, params=query) as response:
        reply = await response.json()
    if not response.ok:
        raise Refusal(reply["error"]["code"], reply["error"]["message"])
    return reply


async def download(wire, uploaded, **headers):
    """Return the response and its body."""
    url = f"{wire.url}/uploads/{uploaded['upload_id']}"
    async with wire.http.get(url, headers=headers) as response:
        return response, await response.read()


async def status_of(wire, uploaded):
    return (await download(wire, uploaded))[0].status


def naming(uploaded, kind="image"):
    return {"type": kind, "upload_id": uploaded["upload_id"]}


def with_text(*blocks):
    return [{"type": "text", "text": "Look"}, *blocks]


def files_in(messages):
    """The bytes of each block that is not text, or None if it has none."""
    blocks = (block for each in messages if type(each.content) is list for block in each.content)
    media = (block for block in blocks if block["type"] != "text")
    return [b64decode(block["base64"]) if "base64" in block else None for block in media]


async def query(server, statement):
    return await server.app[SERVER].database.read(lambda sql: sql.execute(statement).all())


async def count(server, table=tables.upload_slices):
    return (await query(server, select(func.count()).select_from(table)))[0][0]


async def until_count(server, wanted, table=tables.upload_slices):
    async with asyncio.timeout(PATIENCE):
        while await count(server, table) != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture
def model():
    return ScriptedModel("I see")


@pytest.fixture
def as_user(open_wire):
    """`await as_user(server, name, *scopes)`. Alice may read and write state."""

    def as_user(server, name="alice", *scopes, **claims):
        scopes = scopes or ((STATE_READ, STATE_WRITE) if name == "alice" else ())
        return open_wire(server, token=mint(name, *scopes, **claims))

    return as_user


@pytest.fixture
def chat(serve, model):
    """`await chat(**settings)` serves `model` with auth."""
    return lambda auth=JWT, **settings: serve({"chat": chat_graph(model)}, auth, **settings)
