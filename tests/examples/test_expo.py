"""examples/expo, through its web build. A reload ends the app as a kill does, with no warning."""

import re

import pytest
from playwright.async_api import expect

from tests.examples import projects
from tests.examples.hermes.device import needs_x86
from tests.examples.test_vue import press, say

HERMES_BYTECODE = bytes.fromhex("c61fbc03c103191f")


async def shows(page, *texts):
    exactly = [re.compile(f"^{re.escape(text)}$") for text in texts]
    await expect(page.get_by_test_id("message")).to_have_text(exactly)


async def has_unsent(page, *texts):
    await expect(page.get_by_test_id("unsent")).to_have_text(
        [f"{text}Not sent yetDiscard" for text in texts]
    )


@pytest.fixture
async def page(open_example, backend):
    return await open_example("expo", backend, viewport={"width": 390, "height": 760})


async def test_it_chats_rejects_reloads_mid_answer_and_stops(page, backend):
    await say(page, "Refund order A1001")
    await press(page, "Reject")
    before = ("Refund order A1001", "One moment.", "Nothing was refunded.")
    await shows(page, *before)

    backend.hold("story")
    await say(page, "Tell a story")
    await shows(page, *before, "Tell a story", "Once upon ")
    await page.reload()
    await press(page, "Stop")
    await expect(page.get_by_text("Stopped")).to_be_visible()
    await say(page, "Hello")

    await shows(page, *before, "Tell a story", "Once upon ", "Hello", "Turn 3: Hello")
    assert (backend.count("story"), backend.count("refunded")) == (1, 0)


async def test_killed_offline_it_shows_all_that_it_had_and_then_sends_each_once(page, backend):
    asked = ("Refund order A1001", "One moment.")
    await say(page, asked[0])
    await expect(page.get_by_role("button", name="Approve")).to_be_visible()
    await backend.kill()
    await press(page, "Approve")
    for text in ("Thanks", "Bye"):
        await say(page, text)
    await has_unsent(page, "Your answer", "Thanks", "Bye")

    await page.reload()
    await shows(page, *asked)
    await has_unsent(page, "Your answer", "Thanks", "Bye")
    await expect(page.get_by_role("button", name="Approve")).to_be_hidden()

    await backend.start()
    later = ("Thanks", "Turn 2: Thanks", "Bye", "Turn 3: Bye")
    await shows(page, *asked, "The refund is on its way.", *later)
    await has_unsent(page)
    assert backend.count("refunded") == 1


async def test_it_approves_the_form_of_the_demo(open_example, start_backend):
    page = await open_example("expo", await start_backend("--demo"))
    await say(page, "Refund order A1001")
    await press(page, "Approve")
    await expect(page.get_by_test_id("message").last).to_contain_text("Refunded $129.50")


@needs_x86
async def test_it_compiles_to_hermes_bytecode(prepare):
    """No file of the example or the client is for one platform, so iOS would show nothing more."""
    folder = await prepare(projects.install, "expo")
    built = ".expo/android"  # Expo writes only inside the project.
    projects.npm(folder, "run", "build:android", "--", "--output-dir", built)

    [bundle] = (folder / built).glob("_expo/static/js/android/*.hbc")
    assert bundle.read_bytes().startswith(HERMES_BYTECODE)
