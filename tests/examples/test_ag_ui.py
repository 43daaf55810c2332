"""examples/ag-ui, as a person uses it: CopilotKit's own chat, with no runtime in between."""

import re

import pytest
from playwright.async_api import expect

from tests.examples.projects import EXAMPLES
from tests.examples.test_vue import press
from tests.support.process import ROOT

STORY = "Tell a story"
ASKED = ("Refund order A1001", "One moment.")


def button(page):
    """It sends, or stops a run. It is disabled if there is neither a text nor a run."""
    return page.get_by_test_id("copilot-send-button")


async def say(page, text):
    await expect(button(page)).to_be_disabled()
    await page.get_by_test_id("copilot-chat-textarea").fill(text)
    await button(page).click()


async def shows(page, *texts):
    """These messages, to the letter, and no others. Markdown drops a space at the end."""
    messages = page.locator(
        "[data-testid=copilot-user-message], [data-testid=copilot-assistant-message] p"
    )
    await expect(messages).to_have_text([re.compile(f"^{re.escape(text)}$") for text in texts])


@pytest.fixture
async def backend(start_backend):
    agent = "tests.examples.page_agent"
    return await start_backend(f"support={agent}:graph", "--policies", f"{agent}:policies")


@pytest.fixture
async def page(open_example, backend):
    return await open_example("ag-ui", backend)


def test_its_agent_is_the_one_in_the_manual():
    assert (EXAMPLES / "ag-ui/src/agent.ts").read_text() in (ROOT / "docs/ag-ui.md").read_text()


async def test_it_chats_rejects_and_approves_after_a_reload_and_a_kill(page, backend):
    await say(page, "Hello")
    await shows(page, "Hello", "Turn 1: Hello")
    await say(page, ASKED[0])
    await press(page, "Reject")
    before = ("Hello", "Turn 1: Hello", *ASKED, "Nothing was refunded.")
    await shows(page, *before)
    await expect(page.locator(".tool")).to_have_text("refund_order · rejected")
    assert backend.count("refunded") == 0

    await say(page, ASKED[0])
    await expect(page.locator(".approval")).to_contain_text("A1001")
    await page.reload()
    await expect(page.locator(".approval")).to_contain_text("A1001")
    await backend.kill()
    await press(page, "Approve")
    await backend.start()

    await shows(page, *before, *ASKED, "The refund is on its way.")
    assert backend.count("refunded") == 1
    assert "PRIVATE" not in await page.content()


async def test_an_answer_survives_a_reload_and_a_kill_and_another_is_stopped(page, backend):
    backend.hold("story")
    await say(page, STORY)
    await shows(page, STORY, "Once upon")
    await page.reload()
    await shows(page, STORY, "Once upon")
    backend.release("story")
    told = (STORY, "Once upon a time.")
    await shows(page, *told)
    assert backend.count("story") == 1

    backend.hold("story")
    await say(page, STORY)
    await shows(page, *told, STORY, "Once upon")
    await backend.kill()
    backend.release("story")
    await backend.start()
    before = (*told, *told)
    await shows(page, *before)

    backend.hold("story")
    await say(page, STORY)
    await shows(page, *before, STORY, "Once upon")
    await button(page).click()
    await say(page, "Hello")
    await shows(page, *before, STORY, "Once upon", "Hello", "Turn 4: Hello")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_tool_runs_in_the_page_also_after_a_kill_and_a_reload(page, backend):
    greeted = ("Hello", "Turn 1: Hello")
    renamed = ("Rename", "The page says: The heading has changed.")
    await say(page, "Hello")
    await shows(page, *greeted)
    await expect(button(page)).to_be_disabled()
    await backend.kill()
    await say(page, "Rename")
    await backend.start()
    await shows(page, *greeted, *renamed)
    await expect(page.get_by_role("heading")).to_have_text("Orders")

    backend.hold("renaming")
    await say(page, "Rename")
    await backend.reached("renaming", 2)
    await page.reload()
    await shows(page, *greeted, *renamed, "Rename")
    await expect(page.get_by_role("heading")).to_have_text("Support")
    backend.release("renaming")
    await shows(page, *greeted, *renamed, *renamed)
    await expect(page.get_by_role("heading")).to_have_text("Orders")


async def test_the_form_of_the_demo_comes_back_after_a_refused_answer(open_example, start_backend):
    page = await open_example("ag-ui", await start_backend("--demo"))
    await say(page, ASKED[0])
    await page.get_by_label("Amount").fill("500")
    await press(page, "Approve")
    await expect(page.get_by_role("alert")).to_contain_text("129.5")

    await page.get_by_label("Amount").fill("12.5")
    await press(page, "Approve")
    answer = "Refunded $12.50 for order A1001. Is there anything else I can do for you?"
    await shows(page, ASKED[0], answer)
