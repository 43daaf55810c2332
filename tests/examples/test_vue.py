"""examples/vue, as a person uses it."""

import re

import pytest
from playwright.async_api import expect


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await press(page, "Send")


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def shows(page, *texts):
    """These messages, to the letter, and no others."""
    exactly = [re.compile(f"^{re.escape(text)}$") for text in texts]
    await expect(page.locator(".message")).to_have_text(exactly)


@pytest.fixture
async def page(open_example, backend):
    return await open_example("vue", backend)


async def test_two_turns_and_then_a_new_chat(page):
    await say(page, "Hello")
    await shows(page, "Hello", "Turn 1: Hello")
    await say(page, "<b>Again</b>")
    await shows(page, "Hello", "Turn 1: Hello", "<b>Again</b>", "Turn 2: <b>Again</b>")

    await press(page, "New chat")
    await shows(page)
    await say(page, "Afresh")
    await shows(page, "Afresh", "Turn 1: Afresh")


async def test_a_tool_runs_once_when_approved_after_a_kill_and_not_when_rejected(page, backend):
    asked = ("Refund order A1001", "One moment.")
    await say(page, asked[0])
    await press(page, "Reject")
    await shows(page, *asked, "Nothing was refunded.")
    assert backend.count("refunded") == 0

    await say(page, asked[0])
    approve = page.get_by_role("button", name="Approve")
    await expect(approve).to_be_visible()
    await backend.kill()
    await approve.dblclick()
    await backend.start()
    await shows(page, *asked, "Nothing was refunded.", *asked, "The refund is on its way.")
    await expect(page.locator(".approval .note")).to_have_text(["rejected", "approved"])
    assert backend.count("refunded") == 1


async def test_stopping_keeps_the_partial_answer_and_the_next_turn_works(page, backend):
    backend.hold("story")
    await say(page, "Tell a story")
    await shows(page, "Tell a story", "Once upon ")

    await press(page, "Stop")
    await expect(page.get_by_text("Stopped")).to_be_visible()
    await say(page, "Hello")
    await shows(page, "Tell a story", "Once upon ", "Hello", "Turn 2: Hello")


async def test_an_answer_survives_a_reload_and_a_killed_server(page, backend):
    backend.hold("story")
    await say(page, "Tell a story")
    await shows(page, "Tell a story", "Once upon ")

    await page.reload()
    await shows(page, "Tell a story", "Once upon ")
    assert backend.count("story") == 1

    await backend.kill()
    await expect(page.get_by_role("status")).to_have_text("reconnecting")
    backend.release("story")
    await backend.start()
    await shows(page, "Tell a story", "Once upon a time.")


async def test_it_fills_in_the_form_of_the_demo(open_example, start_backend):
    page = await open_example("vue", await start_backend("--demo"))
    await say(page, "Refund order A1001")
    await page.get_by_label("Amount").fill("500")
    await press(page, "Approve")
    await expect(page.get_by_role("alert")).to_contain_text("129.5")

    await page.get_by_label("Amount").fill("12.5")
    await press(page, "Approve")
    answer = "Refunded $12.50 for order A1001. Is there anything else I can do for you?"
    await shows(page, "Refund order A1001", answer)
