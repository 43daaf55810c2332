import asyncio
import json
import re
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from runwire import Policy, ToolPolicy
from tests.browser.agents import asking, paying
from tests.browser.traffic import on_command_sent
from tests.support.graphs import chain, chat_node
from tests.support.model import Call, ScriptedModel
from tests.support.versions import MODES, RESPONSE_SCHEMA

ADA = Call("pay", {"to": "Ada", "amount": 5})
BOB = Call("pay", {"to": "Bob", "amount": 7})

RECORD_CARD = """card => {
  window.states = [];
  const record = () => window.states.push([
    card.querySelector(".badge").textContent,
    card.querySelector("button:enabled") !== null,
  ].join());
  new MutationObserver(record).observe(card, { subtree: true, childList: true, attributes: true });
}"""


async def test_a_card_says_what_is_at_stake_and_survives_a_reload(serve, open_console):
    agent, paid = paying(ADA)
    card = ToolPolicy(action="Pay out", target="{to}'s account", reversible=False, expires_in=7200)
    server = await serve({"pay": agent}, policy={"pay": Policy(tools={"pay": card})})
    console = await open_console(server.url)
    await console.say("Pay Ada")
    await console.reaches("waiting_for_approval")

    await console.page.reload()
    for words in ("Pay out", "Ada's account", "Can be undoneNo", "Expiresin 2h", "Amount5"):
        await expect(console.card).to_contain_text(words)
    await console.box.fill("Hello?")
    await console.box.press("Enter")
    await expect(console.page.get_by_role("dialog")).to_contain_text("to decide “Pay out”")
    await console.button("Go back").click()
    await expect(console.box).to_have_value("Hello?")

    await console.pick("Reject")
    await console.button("Reject").click()
    await console.reaches("completed")
    await console.page.reload()
    await console.marked("Rejected")
    await expect(console.card.get_by_role("button")).to_have_count(0)
    assert paid == []


async def test_a_double_click_sends_one_answer_and_the_card_never_flickers(serve, open_console):
    agent, paid = paying(ADA)
    sent = []

    async def before(page):
        await on_command_sent(page, sent.append)

    console = await open_console((await serve({"pay": agent})).url, before=before)
    await console.say("Pay Ada")
    card = await console.card.element_handle()
    await card.evaluate(RECORD_CARD)

    await console.button("Approve").evaluate("button => { button.click(); button.click(); }")
    await console.reaches("completed")

    states = await console.page.evaluate("window.states")
    assert list(dict.fromkeys(states)) == ["Waiting,false", "Approved,false"]
    assert await card.evaluate("card => card.isConnected")
    assert [json.loads(text)["command"] for text in sent].count("resume") == 1
    assert paid == [("Ada", 5)]


async def test_two_tabs_that_disagree_get_one_result(serve, proxy, open_console):
    agent, paid = paying(ADA)
    network = await proxy(await serve({"pay": agent}))
    first = await open_console(network.url)
    await first.say("Pay Ada")
    second = await open_console(first.page.url)
    await second.reaches("waiting_for_approval")

    await second.pick("Reject")

    # Both answer before either can hear of the other.
    network.refusing = True
    network.cut()
    await asyncio.gather(first.button("Approve").click(), second.button("Reject").click())
    await expect(first.button("Approve")).to_be_disabled()
    network.refusing = False

    for console in (first, second):
        await console.reaches("completed")
        await console.marked("Approved" if paid else "Rejected")
    assert paid in ([], [("Ada", 5)])
    await expect((second if paid else first).card).to_contain_text("Your answer did not count")


async def test_a_refund_must_be_positive_and_the_edited_amount_is_paid(serve_demo, open_console):
    console = await open_console((await serve_demo()).url)
    await console.say("Refund order A1001")
    amount = console.card.get_by_label("Amount")
    await expect(amount).to_have_value("129.50")

    for text, cause in [("0", "above zero"), ("12,50", "commas"), ("-5", "above zero")]:
        await amount.fill(text)
        await console.button("Approve refund").click()
        await expect(amount).to_have_accessible_description(re.compile(cause))
        await expect(amount).to_be_focused()
    await amount.fill("12")
    await amount.press("Enter")

    await expect(console.answers).to_contain_text("Refunded $12.00")
    await console.page.reload()
    await expect(console.card).to_contain_text("Amount12")


@pytest.mark.parametrize("mode", MODES)
async def test_edited_arguments_reach_the_tool(serve, open_console, mode):
    agent, paid = paying(ADA, mode=mode)
    console = await open_console((await serve({"pay": agent})).url)
    await console.say("Pay Ada")

    await console.pick("Edit")
    await console.card.get_by_label("Amount").fill("2.5")
    await console.button("Approve with changes").click()
    await console.reaches("completed")

    assert paid == [("Ada", 2.5)]
    await console.marked("Edited")
    await expect(console.card).to_contain_text(re.compile(r"Amount2\.5Before the editAmount5"))


async def test_a_batch_is_decided_call_by_call_and_sent_together(serve, open_console):
    agent, paid = paying(ADA, BOB)
    console = await open_console((await serve({"pay": agent})).url)
    await console.say("Pay both")

    calls = console.card.locator(".call")
    await console.pick("Approve", calls.last)
    await expect(console.button("Send 2 decisions")).to_be_disabled()
    await console.pick("Respond", calls.first)
    await console.card.get_by_role("textbox").fill("Paid in cash")
    await console.button("Send 2 decisions").click()
    await console.reaches("completed")

    assert paid == [("Bob", 7)]
    await expect(console.card.locator(".call .badge")).to_have_text(["Answered", "Approved"])


async def test_every_type_of_field_gives_a_value_of_its_type(serve, open_console):
    sizes = ["small", {"value": "xl", "label": "Huge"}]
    fields = [
        {"name": "remove", "label": "Name", "type": "text", "required": True},
        {"name": "notes", "label": "Notes", "type": "textarea"},
        {"name": "seats", "label": "Seats", "type": "number", "min": 1},
        {"name": "size", "label": "Size", "type": "select", "options": sizes},
        {"name": "urgent", "label": "Urgent", "type": "boolean"},
        {"name": "day", "label": "Day", "type": "date"},
    ]
    graph, answers = asking({"form_type": "booking", "title": "Book a room", "fields": fields})
    console = await open_console((await serve({"ask": graph})).url)
    await console.say("Hi")

    for label, text in [("Name", "Ada"), ("Seats", "3"), ("Day", "2030-02-01")]:
        await console.card.get_by_label(label).fill(text)
    await console.card.get_by_label("Size").select_option(label="Huge")
    await console.button("Approve").click()
    await console.reaches("completed")

    typed = {"remove": "Ada", "seats": 3, "size": "xl", "urgent": False, "day": "2030-02-01"}
    assert answers == [{"approved": True, **typed}]


async def test_a_question_takes_a_yes_a_no_words_or_json(serve, open_console):
    graph, answers = asking("Which way?")
    console = await open_console((await serve({"ask": graph})).url)

    for button, mark in [("Approve", "Approved"), ("Reject", "Rejected")]:
        await console.say("Hi")
        await console.pick(button)
        await console.button(button).click()
        await console.marked(mark)
        await console.reaches("completed")
    for as_json in (False, True):
        await console.say("Hi")
        await console.pick("In words")
        await console.card.get_by_role("textbox").fill("[1]")
        if as_json:
            await console.pick("As JSON")
        await console.button("Send answer").click()
        await console.reaches("completed")

    assert answers == [True, False, "[1]", [1]]


@RESPONSE_SCHEMA
async def test_a_refused_answer_brings_the_buttons_back_with_the_error_by_its_field(
    serve, open_console
):
    class Parcel(BaseModel):
        speed: Literal["slow", "fast"]
        postcode: str = Field(pattern=r"^\d{5}$")

    graph, answers = asking("Where to?", response_schema=Parcel)
    console = await open_console((await serve({"ask": graph})).url)
    await console.say("Hi")
    postcode = console.card.get_by_label("Postcode")

    await console.card.get_by_label("Speed").select_option(label="fast")
    await postcode.fill("nowhere")
    await console.button("Send answer").click()
    await expect(postcode).to_have_attribute("aria-invalid", "true")
    await expect(postcode).to_be_focused()
    await expect(postcode).to_have_accessible_description(re.compile(r"\w"))
    await postcode.fill("12345")
    await console.button("Send answer").click()

    await console.reaches("completed")
    assert answers == [Parcel(speed="fast", postcode="12345")]


async def test_a_breakpoint_is_passed_with_continue(serve, open_console):
    graph = chain(("speak", chat_node(ScriptedModel("Spoken")))).compile(interrupt_before=["speak"])
    console = await open_console((await serve({"chat": graph})).url)
    await console.say("Hi")
    await expect(console.card).to_contain_text("Paused before speak")
    await console.button("Continue").click()
    await expect(console.answers).to_have_text("Spoken")


async def test_an_unanswered_card_is_marked_expired(serve, open_console):
    graph, _ = asking({"question": "Now?", "expires_in": 0.2})
    console = await open_console((await serve({"ask": graph}, poll_interval=0.1)).url)
    await console.say("Hi")
    await console.marked("Expired")
    await expect(console.card.get_by_role("button")).to_have_count(0)
    await expect(console.log).to_contain_text("because the approval expired")
