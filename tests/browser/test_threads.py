"""The sidebar's list of threads, and a thread's title."""

import re
import time

from playwright.async_api import expect

from tests.browser.console import by_name
from tests.browser.traffic import on_command_sent, on_frame_received
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import eventually

CHAT = {"chat": chat_graph(ScriptedModel("Noted."))}


def links_in(console):
    return console.page.get_by_role("list", name="Threads").get_by_role("link")


async def is_titled(console, title):
    await expect(console.page.get_by_role("heading", level=1)).to_have_text(title)
    await expect(links_in(console).get_by_title(title, exact=True)).to_be_visible()
    await expect(console.page).to_have_title(f"{title} · Runwire")


async def test_a_thread_has_one_title_everywhere_and_can_be_renamed(serve, open_wire, open_console):
    server = await serve(CHAT)
    wire = await open_wire(server)
    first, *_ = [await turn(wire, f"Turn {number}", thread_id="t") for number in range(22)]
    # In Firefox, only the page that was opened last has the focus.
    there, here = [await open_console(f"{server.url}/#thread=t") for _ in range(2)]
    await is_titled(here, "Turn 0")

    await settled(wire, await wire.start("fork", from_run_id=first.id, message="Edited"))
    await expect(here.turns).to_have_count(1)
    await is_titled(here, "Turn 0")

    await here.button("Rename thread").click()
    await here.page.keyboard.type("<b>Kraków</b>")
    await here.page.reload()
    await here.page.get_by_label("Title", exact=True).press("Enter")
    await expect(here.button("Rename thread")).to_be_focused()
    for console in (here, there):
        await is_titled(console, "<b>Kraków</b>")


async def test_a_search_is_in_the_url_and_opens_the_turn_that_matched(
    serve, open_wire, open_console
):
    server = await serve(CHAT)
    wire = await open_wire(server)
    hit = await turn(wire, "A walrus & a carpenter", thread_id="t")
    await settled(wire, await wire.start("fork", from_run_id=hit.id, message="Oysters"))
    await wire.ask("update_thread", thread_id="t", title="Verse")
    await turn(wire, "Prose")
    console = await open_console(server.url)
    page, links = console.page, links_in(console)
    search = page.get_by_label("Search threads")

    await search.fill("walr & carp")
    await expect(links).to_have_text([re.compile("^Verse")])
    await links.click()
    await expect(page).to_have_url(re.compile(f"run={hit.id}&search=walr"))
    await page.reload()

    await expect(console.log).to_contain_text("A walrus & a carpenter")
    await expect(search).to_have_value("walr & carp")
    await expect(links).to_have_count(1)
    await search.fill("narwhal")
    await expect(page.get_by_text("No thread has all of those words")).to_be_visible()
    await search.clear()
    await expect(links).to_have_count(2)
    await expect(page).to_have_url(f"{server.url}/#thread=t&run={hit.id}")


async def test_an_admins_list_has_owners_and_keeps_still_under_the_pointer(
    serve, open_wire, open_console
):
    server = await serve(CHAT, auth=by_name)
    wires = [await open_wire(server, token=f"user-ann{number}") for number in range(6)]
    sent, received = [], []

    async def listen(page):
        await on_command_sent(page, sent.append)
        await on_frame_received(page, received.append)

    console = await open_console(server.url, token="user-root runwire:admin", before=listen)
    links = links_in(console)
    await expect(console.page.get_by_text("No threads yet")).to_be_visible()
    sent.clear()
    began = time.monotonic()
    for number in range(52):
        await turn(wires[number % 6], f"Thread {number}")
    await expect(links.first).to_contain_text("Thread 51ann3 · chat")
    # However slow the machine, it is read at most once a second.
    assert "".join(sent).count("list_threads") <= 2 + time.monotonic() - began

    await links.first.hover()
    await turn(wires[0], "Newest")
    await eventually(lambda: '"title":"Newest"' in "".join(received), "the list to be read")
    await expect(links.first).to_contain_text("Thread 51")
    await console.page.get_by_role("heading", level=1).hover()
    await expect(links.first).to_contain_text("Newest")

    await console.button("Show older threads").press("Enter")
    await expect(links).to_have_count(53)
    await expect(links.nth(50)).to_be_focused()
