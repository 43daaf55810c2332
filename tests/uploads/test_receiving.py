"""`POST /uploads`: what is stored, what is refused, and when it goes."""

import asyncio
import gzip
import mimetypes
import tracemalloc
from collections import Counter

import aiohttp
import pytest
from sqlalchemy import select

from runwire import User
from runwire.runs.handover import hand_over
from runwire.settings import MIB
from runwire.store import tables
from runwire.store.uploads import SLICE_BYTES
from runwire.transports.requests import SERVER
from runwire.uploads import receiving
from runwire_protocol import Refusal
from runwire_protocol.uploads import NewUpload
from tests.security.fuzzing import Fuzzer, encoded
from tests.support.waiting import Gate
from tests.uploads.conftest import (
    JWT,
    PHOTO,
    count,
    download,
    naming,
    query,
    status_of,
    until_count,
    upload,
    with_text,
)


async def in_pieces(*pieces):
    """A body of no stated length."""
    for piece in pieces:
        if isinstance(piece, Gate):
            await piece.wait()
        else:
            yield piece


async def refusal_of(uploading):
    with pytest.raises(Refusal) as raised:
        await uploading
    return raised.value


@pytest.mark.parametrize("size", [1, SLICE_BYTES, SLICE_BYTES + 1])
async def test_a_file_comes_back_as_it_was_sent_also_after_a_restart(chat, as_user, database, size):
    server = await chat()
    body = b"\x01" + PHOTO[: size - 1]  # It begins as an encrypted value does.
    sent = await upload(await as_user(server), body, filename="cat.jpg")
    await server.restart()

    assert sent == {**naming(sent), "mime_type": "image/jpeg", "filename": "cat.jpg", "size": size}
    assert (await download(await as_user(server), sent))[1] == body


@pytest.mark.parametrize(
    ("content_type", "given", "mime_type", "kept"),
    [
        ("Audio/WebM; codecs=opus", "a.webm", "audio/webm", "a.webm"),
        ("audio/mpeg", "a.mp3", "audio/mp3", "a.mp3"),
        ("application/x-www-form-urlencoded", "IMG_1.JPG", "image/jpeg", "IMG_1.JPG"),
        ("application/octet-stream", "a.txt.gz", "application/octet-stream", "a.txt.gz"),
        ("image/png", "C:\\fakepath\\at 9.41\u202fAM.png", "image/png", "at 9.41 AM.png"),
        ("text/plain", "../\u202egpj.exe\r\n\x00", "text/plain", "gpj.exe"),
        ("text/plain", "..", "text/plain", None),
    ],
)
async def test_a_type_and_a_name_are_read_as_devices_write_them(
    chat, as_user, content_type, given, mime_type, kept
):
    sent = await upload(await as_user(await chat()), b"x", content_type, filename=given)

    assert (sent["mime_type"], sent.get("filename")) == (mime_type, kept)


async def test_common_extensions_are_known_on_a_system_with_no_list_of_types(
    chat, as_user, monkeypatch
):
    monkeypatch.setattr(mimetypes, "guess_type", mimetypes.MimeTypes().guess_type)
    alice = await as_user(await chat())

    sent = [
        await upload(alice, b"x", "application/octet-stream", filename=name)
        for name in ("cat.WEBP", "memo.m4a", "cat.webp.gz")
    ]

    assert [each["type"] for each in sent] == ["image", "audio", "file"]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"body": b""}, "empty"),
        ({"mime_type": "multipart/form-data; boundary=x"}, "not a form"),
        ({"mime_type": "photo"}, "media type"),
        ({"filename": "x" * 256}, "filename"),
        ({"name": "a.jpg"}, "name"),
        ({"graph": "other"}, "no graph"),
        ({"body": PHOTO + b"x"}, "larger than 600000"),
    ],
    ids=range(7),
)
async def test_a_bad_upload_is_refused_with_its_cause_and_leaves_nothing(
    chat, as_user, sent, cause
):
    server = await chat(max_upload_bytes=len(PHOTO))

    assert cause in (await refusal_of(upload(await as_user(server), **sent))).message
    assert await count(server, tables.uploads) == 0


async def test_the_limit_holds_for_a_body_of_no_stated_length_and_a_compressed_one(chat, as_user):
    server = await chat(max_upload_bytes=len(PHOTO))
    alice = await as_user(server)
    zipped = {"data": gzip.compress(bytes(len(PHOTO) + 1)), "headers": {"Content-Encoding": "gzip"}}

    for sent in ({"data": in_pieces(PHOTO, b"x")}, zipped):
        async with alice.http.post(f"{server.url}/uploads", **sent) as response:
            assert response.status == 413
    assert (await count(server), await count(server, tables.uploads)) == (0, 0)
    assert (await download(alice, await upload(alice, in_pieces(PHOTO))))[1] == PHOTO


@pytest.mark.slow
async def test_the_largest_file_goes_in_and_out_in_little_memory(chat, as_user):
    alice = await as_user(await chat())
    piece = PHOTO[: MIB // 2]
    tracemalloc.start()
    try:
        sent = await upload(alice, in_pieces(*[piece] * 100))
        async with alice.http.get(f"{alice.url}/uploads/{sent['upload_id']}") as response:
            for _ in range(100):
                assert await response.content.readexactly(len(piece)) == piece
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert sent["size"] == 50 * MIB
    assert peak < 20 * MIB


async def test_each_user_has_a_quota_which_deleting_a_thread_frees(chat, as_user, database):
    server = await chat(max_upload_bytes_per_identity=len(PHOTO))
    alice = await as_user(server)
    run = await alice.start(message=with_text(await upload(alice)))
    await run.completed()

    for body in (b"x", in_pieces(b"x")):
        assert (await refusal_of(upload(alice, body))).code == "limit_exceeded"
    await upload(await as_user(server, "bob"))
    await alice.ask("delete_thread", thread_id=run.thread_id)
    await upload(alice)


@pytest.mark.slow
@pytest.mark.parametrize("database", ["migrated_postgres_url"], indirect=True)
@pytest.mark.parametrize("body", [bytes, in_pieces])
async def test_the_quota_is_exact_when_two_servers_receive_at_once(chat, as_user, database, body):
    servers = [await chat(max_upload_bytes_per_identity=5000) for _ in range(2)]
    wires = [await as_user(server) for server in servers]

    uploading = [upload(wire, body(PHOTO[:1000])) for wire in wires * 15]
    outcomes = await asyncio.gather(*uploading, return_exceptions=True)

    stored = [each for each in outcomes if isinstance(each, dict)]
    assert len(stored) == 5
    assert {each.code for each in outcomes if each not in stored} == {"limit_exceeded"}
    assert [await status_of(wire, stored[0]) for wire in wires] == [200, 200]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["migrated_postgres_url"], indirect=True)
async def test_slow_senders_hold_no_connection_to_the_database(chat, as_user, database):
    server = await chat()
    alice = await as_user(server)
    gate = Gate()
    bodies = (in_pieces(PHOTO[:SLICE_BYTES], gate, b"x") for _ in range(30))
    uploading = asyncio.gather(*(upload(alice, body) for body in bodies))
    await until_count(server, 30)

    await (await alice.start(message="Hi")).completed()

    gate.open()
    assert {each["size"] for each in await uploading} == {SLICE_BYTES + 1}


async def test_an_upload_cannot_be_used_until_it_is_whole_and_goes_if_its_sender_does(
    chat, as_user, database
):
    server = await chat(max_upload_bytes_per_identity=len(PHOTO))
    alice = await as_user(server)
    uploading = asyncio.create_task(upload(alice, in_pieces(PHOTO, Gate())))
    await until_count(server, 2)
    [(upload_id,)] = await query(server, select(tables.uploads.c.id))
    partial = {"upload_id": upload_id}
    assert await status_of(alice, partial) == 404
    assert (await alice.refused("start", message=[naming(partial)]))["code"] == "not_found"

    uploading.cancel()

    await until_count(server, 0, tables.uploads)
    assert await count(server) == 0
    await upload(alice)


async def test_a_sender_that_falls_silent_loses_its_room(chat, as_user):
    server = await chat(stall_timeout=0.2)
    alice = await as_user(server)

    refusal = await refusal_of(upload(alice, in_pieces(PHOTO, Gate())))

    assert "stopped coming" in refusal.message
    assert await count(server, tables.uploads) == 0


async def test_an_upload_that_its_server_has_stopped_renewing_is_erased(
    chat, as_user, database, monkeypatch
):
    monkeypatch.setattr(receiving, "_SLICE_SECONDS", 1)
    server = await chat(upload_ttl=0.1)
    gate = Gate()
    uploading = asyncio.create_task(upload(await as_user(server), in_pieces(PHOTO, gate)))
    await until_count(server, 2)

    await until_count(server, 0, tables.uploads)

    gate.open()
    assert "too slowly" in (await refusal_of(uploading)).message
    assert await count(server) == 0


async def test_uploads_are_handed_over_whether_or_not_a_thread_has_them(chat, open_wire, as_user):
    server = await chat(auth=None)
    wire = await open_wire(server)
    photo, unused = await upload(wire), await upload(wire, b"unused")
    await (await wire.start(message=[photo])).completed()

    await hand_over(server.app[SERVER].database, server.app[SERVER].persistence, User("alice"))
    server.auth = JWT
    await server.restart()

    await (await (await as_user(server)).start(message=[photo, unused])).completed()


async def test_an_upload_that_is_never_used_goes_and_one_that_is_used_stays(
    chat, as_user, database
):
    server = await chat(upload_ttl=1)
    alice = await as_user(server)
    used = await upload(alice, b"used")
    run = await alice.start(message=[used])
    unused = await upload(alice)
    await run.completed()

    await until_count(server, 1, tables.uploads)

    assert await count(server) == 1
    assert [await status_of(alice, each) for each in (used, unused)] == [200, 404]
    assert "expired" in (await alice.refused("start", message=[unused]))["message"]


async def test_an_upload_goes_with_the_last_thread_that_has_it(chat, as_user, database):
    server = await chat()
    alice = await as_user(server)
    photo = await upload(alice)
    first, second = [await alice.start(message=[photo]) for _ in range(2)]
    await first.completed()
    await second.completed()

    await alice.ask("delete_thread", thread_id=first.thread_id)
    assert (await download(alice, photo))[1] == PHOTO
    await alice.ask("delete_thread", thread_id=second.thread_id)

    assert await status_of(alice, photo) == 404
    held = (tables.uploads, tables.upload_slices, tables.thread_uploads)
    assert [await count(server, table) for table in held] == [0, 0, 0]


async def test_a_foreign_page_cannot_upload(chat):
    server = await chat(auth=None)
    headers = {"Origin": "https://elsewhere.example", "Content-Type": "text/plain"}

    async with aiohttp.request("POST", f"{server.url}/uploads", data=b"x", headers=headers) as sent:
        assert sent.status == 403


async def test_no_name_type_or_block_breaks_the_server(chat, as_user):
    alice = await as_user(await chat())
    fuzzer = Fuzzer("1")
    statuses = Counter()

    for _ in range(100):
        fields = fuzzer.made_for(NewUpload, {"graph": ["chat"]})
        texts = {k[:99]: encoded(v).strip('"')[:999] for k, v in fields.items() if k.isascii()}
        headers = {"Content-Type": fuzzer.choice(["a/b", "", "/", "é/é", "a/" + "b" * 999, ";"])}
        url = f"{alice.url}/uploads"
        async with alice.http.post(url, data=b"x", params=texts, headers=headers) as response:
            statuses[response.status] += 1
            block = await response.json()
        if response.ok:
            assert await status_of(alice, block) == 200
            reply = await alice.send("start", message=[block | {fuzzer.choice([*block]): texts}])
            assert reply["data"].get("code") != "internal"

    assert {200, 400} <= statuses.keys() <= {200, 400, 404}
