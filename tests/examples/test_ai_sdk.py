"""examples/ai-sdk, as a person uses it. That is the real `useChat`, with the lines of the docs."""

import pytest
from playwright.async_api import expect

from tests.examples import projects
from tests.examples.test_vue import press, say, shows

ASKED = ("Refund order A1001", "One moment.")
REFUNDED = (*ASKED, "The refund is on its way.")


@pytest.fixture
async def page(open_example, backend):
    return await open_example("ai-sdk", backend)


async def test_two_turns_are_regenerated_and_edited(page, backend):
    story = ("Tell a story", "Once upon a time.")
    await say(page, "<b>Hello</b>")
    await say(page, story[0])
    await shows(page, "<b>Hello</b>", "Turn 1: <b>Hello</b>", *story)

    await press(page, "Regenerate")
    await backend.reached("story", times=2)
    await shows(page, "<b>Hello</b>", "Turn 1: <b>Hello</b>", *story)

    await page.get_by_role("button", name="Edit").last.click()
    await say(page, "Again")
    await shows(page, "<b>Hello</b>", "Turn 1: <b>Hello</b>", "Again", "Turn 2: Again")
    await page.reload()
    await shows(page, "<b>Hello</b>", "Turn 1: <b>Hello</b>", "Again", "Turn 2: Again")
    assert backend.count("story") == 2


async def test_a_tool_runs_once_when_approved_and_not_when_rejected_or_stopped(page, backend):
    await say(page, ASKED[0])
    await press(page, "Reject")
    await say(page, ASKED[0])
    await expect(page.locator(".approval")).to_contain_text('{"order_id":"A1001"}')
    await press(page, "Stop")
    await say(page, ASKED[0])
    await expect(page.locator(".approval")).to_be_visible()
    await page.reload()
    assert backend.count("refunded") == 0
    await page.get_by_role("button", name="Approve").dblclick()

    await shows(page, *ASKED, "Nothing was refunded.", *ASKED, *REFUNDED)
    outcomes = ["· rejected", "· not completed", "· done"]
    await expect(page.locator(".tool")).to_contain_text(outcomes)
    assert backend.count("refunded") == 1


async def test_a_message_and_an_approval_are_kept_while_the_server_is_down(page, backend):
    async def press_while_down(name):
        await expect(page.get_by_role("button", name=name)).to_be_visible()
        await backend.kill()
        await press(page, name)
        await expect(page.get_by_role("status")).to_have_text("reconnecting")
        await backend.start()

    await say(page, "Hello")
    await shows(page, "Hello", "Turn 1: Hello")
    await page.get_by_label("Message").fill(ASKED[0])
    await press_while_down("Send")
    await press_while_down("Approve")

    await shows(page, "Hello", "Turn 1: Hello", *REFUNDED)
    assert backend.count("refunded") == 1


@pytest.mark.parametrize("mode", ["production", "development"])
async def test_an_answer_survives_a_reload_and_a_kill_and_the_next_is_stopped(
    mode, open_example, backend, monkeypatch, tmp_path
):
    def build_for_development(name):
        """Only there does StrictMode run each effect twice."""
        site = tmp_path / "site"
        build = f"NODE_ENV=development vite build --outDir {site}"
        projects.npm(projects.install(name), "exec", "--call", build)
        return site

    if mode == "development":
        monkeypatch.setattr(projects, "build", build_for_development)
    page = await open_example("ai-sdk", backend)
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
    told = ("Tell a story", "Once upon a time.")
    await shows(page, *told)

    backend.hold("story")
    await say(page, "Tell a story")
    await shows(page, *told, "Tell a story", "Once upon ")
    await press(page, "Stop")
    await say(page, "Hello")
    await shows(page, *told, "Tell a story", "Once upon ", "Hello", "Turn 3: Hello")


async def test_two_tabs_catch_up_with_each_other_and_decide_once(page, backend):
    await expect(page.get_by_label("Message")).to_be_visible()
    other = await page.context.new_page()
    async with other.expect_response("**/stream?version=7"):
        await other.goto(page.url)
    await say(page, "One")
    await shows(page, "One", "Turn 1: One")
    await say(other, ASKED[0])
    await shows(other, "One", "Turn 1: One", *ASKED)

    await say(page, "Two")
    await press(page, "OK")  # The thread is busy.
    await shows(page, "One", "Turn 1: One", *ASKED)
    await press(other, "Approve")
    await shows(other, "One", "Turn 1: One", *REFUNDED)
    await press(page, "Reject")
    await expect(page.get_by_role("alert")).to_contain_text("already answered")
    await press(page, "OK")
    await shows(page, "One", "Turn 1: One", *REFUNDED)

    await press(page, "Send")
    await shows(page, "One", "Turn 1: One", *REFUNDED, "Two", "Turn 3: Two")
    assert backend.count("refunded") == 1


async def test_it_fills_in_the_form_of_the_demo(open_example, start_backend):
    page = await open_example("ai-sdk", await start_backend("--demo"))
    await say(page, "Refund order A1001")
    await page.get_by_label("Amount").fill("500")
    await press(page, "Approve")
    await expect(page.get_by_role("alert")).to_contain_text("129.5")
    await press(page, "OK")

    await page.get_by_label("Amount").fill("12.5")
    await press(page, "Approve")
    answer = "Refunded $12.50 for order A1001. Is there anything else I can do for you?"
    await shows(page, "Refund order A1001", answer)
