"""`GET /uploads/{id}`: for whom, and in what form."""

import asyncio

import pytest
from fastapi import FastAPI
from langgraph_sdk import Auth

from runwire.access.identity import OBSERVE
from runwire.client import Client
from runwire.settings import MIB
from runwire.store.uploads import SLICE_BYTES
from runwire_protocol import Refusal
from tests.hosting.conftest import host  # noqa: F401
from tests.security.handlers import by_team
from tests.security.tokens import mint
from tests.support.sse import ACCEPT
from tests.uploads.conftest import PHOTO, download, files_in, status_of, upload, with_text

END = len(PHOTO) - 1


async def test_an_upload_is_its_senders_alone_until_a_thread_has_it(chat, as_user, database):
    server = await chat()
    wires = [await as_user(server, *who) for who in (["alice"], ["olga", OBSERVE], ["sam"])]
    photo = await upload(wires[0])
    assert [await status_of(wire, photo) for wire in wires] == [200, 404, 404]

    await (await wires[0].start(message=[photo])).completed()

    assert [await status_of(wire, photo) for wire in wires] == [200, 200, 404]


async def test_those_with_whom_a_project_shares_the_thread_read_it_and_may_fork_it(
    chat, as_user, model
):
    server = await chat(by_team())
    teams = {"alice": "red", "bob": "red", "sam": "blue"}
    alice, bob, sam = [await as_user(server, name, team=team) for name, team in teams.items()]
    photo = await upload(alice)
    run = await alice.start(message=[photo])
    await run.completed()

    assert [await status_of(wire, photo) for wire in (bob, sam)] == [200, 404]
    await (await bob.start("fork", from_run_id=run.id, message=with_text(photo))).completed()
    assert files_in(model.histories[-1]) == [PHOTO]
    assert (await bob.refused("start", message=[photo]))["code"] == "not_found"


@pytest.mark.parametrize(
    ("sent", "served"),
    [
        ("image/png", "image/png"),
        ("application/pdf", "application/pdf"),
        *(
            (page, "application/octet-stream")
            for page in ("text/html", "image/svg+xml", "text/javascript", "application/xhtml+xml")
        ),
    ],
)
async def test_no_upload_is_served_as_a_page(chat, as_user, sent, served):
    alice = await as_user(await chat())
    page = await upload(alice, b"<script>1</script>", sent, filename='é"; x=.html')

    headers = (await download(alice, page))[0].headers

    assert headers["Content-Type"] == served
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9%22%3B%20x%3D.html"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in headers["Content-Security-Policy"]


async def test_a_player_can_ask_for_any_part(chat, as_user):
    alice = await as_user(await chat())
    sound = await upload(alice, PHOTO, "audio/wav")
    parts = {
        "0-1": (0, 1),
        "0-": (0, END),
        f"{SLICE_BYTES - 1}-{2 * SLICE_BYTES}": (SLICE_BYTES - 1, 2 * SLICE_BYTES),
        "-10": (END - 9, END),
        f"5-{10**30}": (5, END),
    }

    for wanted, (first, last) in parts.items():
        response, body = await download(alice, sound, Range=f"bytes={wanted}")
        assert (response.status, body) == (206, PHOTO[first : last + 1])
        assert response.headers["Content-Range"] == f"bytes {first}-{last}/{len(PHOTO)}"
    for ignored in ("bytes=0-1,5-6", "bytes=9-2", "lines=1-2"):
        response, body = await download(alice, sound, Range=ignored)
        assert (response.status, body) == (200, PHOTO)
    assert (await download(alice, sound, Range=f"bytes={len(PHOTO)}-"))[0].status == 416


async def test_a_cached_copy_is_confirmed_only_to_a_reader(chat, as_user):
    server = await chat()
    wires = [await as_user(server, name) for name in ("alice", "sam")]
    photo = await upload(wires[0])
    cached = {"If-None-Match": (await download(wires[0], photo))[0].headers["ETag"]}

    assert [(await download(wire, photo, **cached))[0].status for wire in wires] == [304, 404]


async def test_the_client_uploads_a_file_and_its_address_opens_nothing_else(
    chat, model, http, tmp_path
):
    server = await chat()
    path = tmp_path / "cat.png"
    path.write_bytes(PHOTO)
    async with Client(server.url, token=mint("alice")) as client:
        photo = await client.upload(path)
        other = await client.upload(b"%PDF", mime_type="application/pdf")
        run = await client.start(with_text(photo))
        await run.wait()
        assert await client.download(photo["upload_id"]) == PHOTO
        url = await client.upload_url(photo["upload_id"])
        with pytest.raises(Refusal, match="not_found"):
            await client.download("no/such")

    assert (photo["type"], photo["filename"], other["type"]) == ("image", "cat.png", "file")
    assert files_in(model.histories[0]) == [PHOTO]
    as_an_image = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    async with http.get(url, headers=as_an_image) as response:
        assert await response.read() == PHOTO
    ticket = url.partition("?")[2]
    for elsewhere in (f"/uploads/{other['upload_id']}", f"/runs/{run.run_id}/events", "/events"):
        async with http.get(f"{server.url}{elsewhere}?{ticket}", headers=ACCEPT) as response:
            assert response.status == 401


async def test_with_no_auth_only_an_allowed_page_can_show_an_upload(chat, open_wire):
    wire = await open_wire(await chat(None, allowed_origins=["http://localhost:5173"]))
    photo = await upload(wire)

    for page, status in {"http://localhost:5173/": 200, "https://elsewhere.example/": 403}.items():
        headers = {"Sec-Fetch-Site": "cross-site", "Referer": page}
        assert (await download(wire, photo, **headers))[0].status == status


async def test_a_large_file_passes_a_projects_middleware_and_its_auth_that_reads_bodies(host):  # noqa: F811
    app, auth = FastAPI(), Auth()

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    @auth.authenticate
    async def authenticate(request):
        await request.body()
        return "alice"

    server = await host(app, auth=auth, settings={"max_command_bytes": MIB // 4})

    async with asyncio.timeout(20), Client(str(server.url)) as client:
        assert await client.download((await client.upload(PHOTO))["upload_id"]) == PHOTO
