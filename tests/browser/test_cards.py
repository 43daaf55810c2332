"""A card sends what it shows, keeps what is typed, and says truly how it was decided."""

import asyncio
import re
from enum import StrEnum

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from playwright.async_api import expect
from pydantic import BaseModel, Field

from runwire import Policy, ToolPolicy
from tests.browser.agents import asking, paying
from tests.browser.console import by_name
from tests.support.graphs import asking_in
from tests.support.model import Call, ScriptedModel
from tests.support.versions import MODES

ADA = Call("pay", {"to": "Ada", "amount": 100})
BOB = Call("pay", {"to": "Bob", "amount": 7})
ID = 1234567890123456789


class Speed(StrEnum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    street: str
    postcode: str = Field(pattern=r"^\d{5}$")
    owner_id: int | None = None


def shipping(*calls, mode="batched"):
    shipped = []

    @tool
    def ship(
        order: int,
        label: str,
        speed: Speed,
        address: Address,
        parts: list[int],
        note: str | None = None,
        insured: bool = True,
    ) -> str:
        """Ship an order."""
        shipped.append((order, label, speed, address, parts, note, insured))
        return "Shipped."

    model = ScriptedModel(lambda history: "Done." if history[-1].type == "tool" else list(calls))
    return create_agent(model, [ship], middleware=[asking_in(mode, {"ship": True})]), shipped


@pytest.mark.parametrize("mode", MODES)
async def test_an_edit_is_drawn_from_the_tools_schema_and_changes_nothing_else(
    serve, open_console, mode
):
    address = {"street": "Quay", "postcode": "12345"}
    args = {"order": ID, "label": "a\r\nb", "speed": "slow", "address": address, "parts": [ID + 1]}
    agent, shipped = shipping(Call("ship", args), mode=mode)
    console = await open_console((await serve({"ship": agent})).url)
    await console.say("Ship it")
    card = console.card
    await expect(card).to_contain_text(f"Order{ID}")

    choices = card.get_by_role("radiogroup")
    await choices.scroll_into_view_if_needed()
    before = await choices.bounding_box()
    await console.pick("Edit")
    assert await choices.bounding_box() == pytest.approx(before, abs=1)
    await expect(card.get_by_role("button")).to_have_text(["Approve with changes"])
    await card.get_by_label("Speed").select_option(label="fast")
    await card.get_by_label("Note").fill("Ring twice")
    await card.get_by_role("group", name="Address").get_by_label("Owner id").fill(str(ID + 2))
    await console.button("Approve with changes").click()
    await console.reaches("completed")

    edited = Address(**address, owner_id=ID + 2)
    assert shipped == [(ID, "a\r\nb", Speed.FAST, edited, [ID + 1], "Ring twice", True)]
    await console.page.reload()
    await expect(card).to_contain_text(re.compile(f"Speedfast.*{ID + 2}.*edit.*Speedslow", re.S))
    await expect(card.locator(".change")).not_to_contain_text("Order")
    await expect(card.locator(".change")).to_contain_text("NoteNot given")


async def test_after_a_long_edit_in_the_inbox_what_was_sent_is_in_view(serve, open_console):
    address = {"street": "Quay", "postcode": "12345"}
    args = {"order": 1, "label": "Box", "speed": "slow", "address": address, "parts": []}
    agent, _ = shipping(Call("ship", args))
    server = await serve({"ship": agent})
    console = await open_console(server.url, viewport={"width": 1280, "height": 400})
    await console.say("Ship it")
    await console.go("Dashboard")
    await expect(console.log).to_have_count(0)

    await console.pick("Edit")
    await console.card.get_by_label("Label").fill("Crate")
    await console.button("Approve with changes").click()

    await console.marked("Edited")
    await expect(console.card.get_by_text("Crate")).to_be_in_viewport()


async def test_a_batchs_edits_outlast_a_refusal_and_a_reload_until_it_is_decided(
    serve, open_console
):
    address = {"street": "Quay", "postcode": "12345"}
    args = {"order": 1, "label": "", "speed": "slow", "address": address, "parts": []}
    agent, shipped = shipping(Call("ship", args), Call("ship", args | {"order": 2}))
    console = await open_console((await serve({"ship": agent})).url)
    await console.say("Ship both")
    first, second = (console.card.locator(".call").nth(index) for index in (0, 1))
    order, postcode = first.get_by_label("Order"), first.get_by_label("Postcode")

    await console.pick("Edit", first)
    await order.fill("5")
    await postcode.fill("nowhere")
    await console.pick("Approve", first)
    await expect(first).to_contain_text("Order1")
    await console.pick("Edit", first)
    await console.pick("Reject", second)
    await expect(console.card.get_by_role("button")).to_have_text(["Send 2 decisions"])
    await console.button("Send 2 decisions").click()
    await expect(postcode).to_be_focused()
    await postcode.fill("54321")
    await expect(console.card.get_by_role("alert")).to_have_count(0)

    await console.go("Dashboard")
    await expect(order).to_have_value("5")
    await console.page.reload()
    await console.button("Send 2 decisions").click()
    await console.marked("Decided")
    await console.page.go_back()
    await console.reaches("completed")

    assert [(each[0], each[3].postcode) for each in shipped] == [(5, "54321")]
    assert "54321" not in await console.page.evaluate("JSON.stringify(sessionStorage)")


async def test_a_form_refuses_what_is_half_done_and_a_no_takes_its_comment(serve, open_console):
    fields = [
        {"name": "comment", "type": "textarea", "required": True},
        {"name": "account", "options": ["Main", "Savings"]},
        {"name": "amount", "type": "currency", "default": 5},
        {"name": "day", "type": "date"},
        {"name": "checked", "type": "boolean", "required": True},
    ]
    graph, answers = asking({"form_type": "transfer", "fields": fields})
    console = await open_console((await serve({"ask": graph})).url)
    await console.say("Hi")
    field = console.card.get_by_label

    await field("Comment").fill("Too much")
    await field("Account").select_option(label="Savings")
    await field("Day").press_sequentially("12")
    await console.button("Approve").click()
    await expect(field("Day")).to_have_accessible_description(re.compile("whole date"))
    await expect(field("Checked")).to_have_accessible_description(re.compile("must be ticked"))

    await field("Day").fill("2030-02-01")
    await field("Checked").check()
    await field("Amount").fill("0.001")
    await console.button("Approve").click()
    await expect(field("Amount")).to_have_accessible_description(re.compile("2 decimal places"))

    await console.pick("Reject")
    await console.button("Reject").click()
    await console.reaches("completed")
    shown = {"comment": "Too much", "account": "Savings", "day": "2030-02-01", "checked": True}
    assert answers == [{"approved": False, **shown}]


async def test_the_requester_is_shown_the_target_that_the_reviewer_gave(serve, open_console):
    agent, paid = paying(ADA)
    rule = ToolPolicy(target="{to}'s account", summary="Paying {to}", required_scope="payments")
    server = await serve({"pay": agent}, auth=by_name, policy={"pay": Policy(tools={"pay": rule})})
    owner = await open_console(server.url, token="user-ada")
    await owner.say("Pay Ada")
    reviewer = await open_console(f"{server.url}/#dashboard", token="user-rae payments")

    await reviewer.pick("Edit")
    await reviewer.card.get_by_label("To", exact=True).fill("Eve")
    await reviewer.card.get_by_label("Amount").fill("4321")
    await reviewer.button("Approve with changes").click()
    await owner.reaches("completed")

    assert paid == [("Eve", 4321)]
    for console in (owner, reviewer):
        await expect(console.card).to_contain_text("Applies toEve's account")
    await expect(owner.tools).to_contain_text("Paying Eve")
    await expect(owner.log).not_to_contain_text("4321")


async def test_of_two_tabs_that_give_the_same_answer_the_loser_is_told(serve, proxy, open_console):
    agent, paid = paying(BOB)
    network = await proxy(await serve({"pay": agent}))
    first = await open_console(network.url)
    await first.say("Pay Bob")
    second = await open_console(first.page.url)
    await second.reaches("waiting_for_approval")

    # Both answer before either can hear of the other.
    network.refusing = True
    network.cut()
    await asyncio.gather(first.button("Approve").click(), second.button("Approve").click())
    await expect(first.button("Approve")).to_be_disabled()
    network.refusing = False

    told = []
    for console in (first, second):
        await console.marked("Approved")
        told += await console.card.get_by_role("alert").all_text_contents()
    where = "in another tab or on another device"
    assert told == [f"Your answer did not count. Approved first by you, {where}."]
    await first.reaches("completed")
    assert paid == [("Bob", 7)]


async def test_the_inbox_has_the_longest_waiting_first_and_moves_nothing(
    serve, open_wire, open_console
):
    graph, answers = asking("Go?")
    wire = await open_wire(server := await serve({"ask": graph}))

    async def ask():
        run = await wire.start(message="Hi")
        [card] = await run.waiting()
        return run.thread_id, card["approval_id"]

    waiting = [await ask() for _ in range(23)]
    console = await open_console(f"{server.url}/#dashboard")
    page, cards = console.page, console.cards
    inbox = page.get_by_role("region", name="Inbox")

    async def threads():
        links = await inbox.get_by_role("link").evaluate_all("all => all.map(a => a.hash)")
        return [re.search("thread=([^&]+)", link)[1] for link in links]

    async def places():
        tops = await cards.evaluate_all("all => all.map(card => card.getBoundingClientRect().y)")
        return [top - tops[0] for top in tops]

    await expect(cards).to_have_count(20)
    before = await places()
    await console.button("Approve", cards.first).click()
    await wire.ask("resume", answers={waiting[2][1]: False})
    await console.marked("Approved", cards.first)
    await console.marked("Rejected", cards.nth(2))
    await expect(cards.nth(1)).to_be_focused()
    for key in ("Enter", "Enter", "Space"):
        await page.keyboard.press(key)
    waiting.append(await ask())
    await expect(inbox.get_by_role("status")).to_have_text("22 open approvals")
    await expect(page.get_by_role("navigation").get_by_label("22 open approvals")).to_be_visible()
    assert await places() == pytest.approx(before, abs=0.1)

    await console.button("Show more approvals (4)").click()
    await expect(cards.nth(20)).to_be_focused()
    await expect(cards.nth(20)).to_be_in_viewport()
    assert await threads() == [thread for thread, _ in waiting]
    await console.button("Clear decided").click()
    await expect(cards).to_have_count(22)
    assert sorted(answers) == [False, True]
