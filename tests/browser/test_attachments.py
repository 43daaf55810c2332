from base64 import b64decode

from playwright.async_api import expect

from tests.security.tokens import mint
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.uploads.conftest import JWT, upload, with_text

ONE_PIXEL = b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


async def test_with_auth_a_photo_is_shown_and_a_page_can_only_be_saved(
    serve, open_wire, open_console
):
    server = await serve({"chat": chat_graph(ScriptedModel("I see"))}, JWT)
    alice = await open_wire(server, token=mint("alice"))
    photo = await upload(alice, ONE_PIXEL, "image/gif", filename="dot.gif")
    page = await upload(alice, b"<script>alert(1)</script>", "text/html", filename="é.html")
    run = await alice.start(message=with_text(photo, page))
    await run.completed()

    console = await open_console(f"{server.url}/#thread={run.thread_id}", token=mint("alice"))

    await expect(console.page.get_by_alt_text("dot.gif")).to_have_js_property("naturalWidth", 1)
    async with console.page.expect_download() as saving:
        await console.button("Save é.html").click()
    assert (await saving.value).suggested_filename == "é.html"
