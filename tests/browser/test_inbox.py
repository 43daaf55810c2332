"""The card of an Agent Inbox interrupt."""

from playwright.async_api import expect

from tests.support.inbox import IGNORE, asking, edit, request

EMAIL = request(
    "write_email",
    {"to": "ada@example.com", "copies": 1},
    description="Ada asked about **tides**. <b>Soon</b>",
)
NOTICE = request("Email Assistant: follow-up", {}, "respond", "ignore")


async def asked(serve, open_console, value):
    graph, answers = asking(value)
    console = await open_console((await serve({"mail": graph})).url)
    await console.say("Go")
    await console.reaches("waiting_for_approval")
    return console, answers


async def test_a_card_shows_the_request_and_accepting_repeats_it(serve, open_console):
    console, answers = await asked(serve, open_console, [EMAIL])
    await expect(console.card.get_by_role("heading")).to_have_text("Write email")
    await expect(console.card.locator(".description strong")).to_have_text("tides")
    for words in ("<b>Soon</b>", "Toada@example.com"):
        await expect(console.card).to_contain_text(words)

    await console.button("Accept").click()

    await console.reaches("completed")
    await console.marked("Accepted")
    assert answers == [[{"type": "accept", "args": EMAIL["action_request"]}]]


async def test_only_what_is_allowed_is_offered(serve, open_console):
    console, answers = await asked(serve, open_console, NOTICE)
    await expect(console.card.get_by_role("heading")).to_have_text("Email Assistant: follow-up")
    await expect(console.card.locator(".choice label")).to_have_text(["Respond", "Ignore"])

    await console.card.get_by_label("Your response").fill("42")
    await console.button("Send answer").click()

    await console.reaches("completed")
    await expect(console.card).to_contain_text("Said with it42")
    assert answers == [[{"type": "response", "args": "42"}]]


async def test_several_requests_are_answered_together(serve, open_console):
    console, answers = await asked(serve, open_console, [EMAIL, NOTICE])
    email, notice = await console.card.locator(".call").all()

    await console.pick("Edit", email)
    await email.get_by_label("Copies").fill("3")
    await expect(console.button("Send 2 decisions")).to_be_disabled()
    await console.pick("Ignore", notice)
    await console.button("Send 2 decisions").click()

    await console.reaches("completed")
    await console.page.reload()
    await expect(console.card.locator(".call .badge")).to_have_text(["Edited", "Ignored"])
    await expect(email).to_contain_text("Copies3Before the editCopies1")
    assert answers == [[edit("write_email", {"to": "ada@example.com", "copies": 3}), IGNORE]]
