"""The console tells what a run kept, and where it fell short."""

import re

from playwright.async_api import expect

from tests.browser.agents import paying
from tests.browser.test_accessibility import NARROW, audit
from tests.support import shortfalls
from tests.support.model import Call
from tests.support.second_thoughts import CASES, DRAFT, cited, returning
from tests.support.waiting import Gate


async def test_a_rebuilt_answer_stays_in_its_element(serve, open_console):
    gate = Gate()
    console = await open_console((await serve({"chat": returning(cited, gate)})).url)
    await console.say("Hi")
    await expect(console.answers).to_have_text(DRAFT)
    element = await console.answers.element_handle()

    gate.open()

    await console.reaches("completed")
    await expect(console.answers).to_have_text(DRAFT + "[1]")
    assert await element.evaluate("element => element.isConnected")


async def test_only_the_kept_answer_is_left_and_a_reload_agrees(serve, open_console):
    names = ["graded", "moderated", "removed", "reworded"]
    console = await open_console((await serve({name: CASES[name][0]() for name in names})).url)
    for name in names:
        await console.choose(name)
        await console.say("Hi")
        await console.reaches("completed")
        await expect(console.answers).to_have_text([CASES[name][1]])
        await console.page.reload()
        await expect(console.answers).to_have_text([CASES[name][1]])


async def test_a_turn_says_where_it_fell_short(serve, open_console, static):
    cases = {
        "long": (shortfalls.stopping_for("length"), "Once upon.*length limit"),
        "filtered": (shortfalls.stopping_for("content_filter", text=""), "content filter"),
        "refused": (shortfalls.refusing("Not that."), "Not that.*declined"),
        "failing": (shortfalls.failing_beside_another(), "Failed in charge. Cut off: search"),
    }
    console = await open_console((await serve({k: v[0] for k, v in cases.items()})).url)
    for name, (_, words) in cases.items():
        await console.choose(name)
        await console.say("Hi")
        await expect(console.turns).to_contain_text(re.compile(words))
        await audit(console.page, static)


async def test_a_turn_has_its_tokens_by_model(serve, open_console, static):
    server = await serve({"chat": shortfalls.stopping_for("stop")})
    console = await open_console(server.url, viewport=NARROW)
    await console.say("Hi")

    await console.log.get_by_text("Tokens: 1,200 in (1,000 cached), 2 out").click()

    await expect(console.log.get_by_text("small: 1,200 in")).to_be_visible()
    await audit(console.page, static)


async def test_a_tool_that_a_person_answered_for_did_not_run(serve, open_console):
    graph, paid = paying(Call("pay", {"to": "Ada", "amount": 5}))
    console = await open_console((await serve({"chat": graph})).url)
    await console.say("Pay")

    await console.pick("Respond")
    await console.card.get_by_role("textbox").fill("Paid in cash")
    await console.card.locator("button.primary").click()

    await console.reaches("completed")
    await expect(console.tools).to_contain_text(re.compile("Not run.*answered in its place"))
    assert paid == []


async def test_an_answer_that_was_not_applied_says_so_in_the_chat_and_the_inbox(
    serve, open_console
):
    server = await serve({"chat": shortfalls.asking_to("Save")})
    console = await open_console(server.url)
    await console.say("Hi")
    await console.reaches("waiting_for_approval")
    await server.restart({"chat": shortfalls.asking_to("Wire")})
    inbox = await open_console(f"{server.url}/#dashboard")

    await inbox.button("Approve").click()

    for each in (console, inbox):
        await expect(each.cards.locator("header .badge")).to_have_text(["Not applied", "Waiting"])
        await expect(each.cards.first).to_contain_text("was not applied")
        await expect(each.card).to_contain_text("Wire?")
