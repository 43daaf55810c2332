"""Finding one's way among branches in a thread's history, and starting one from there."""

import re
from typing import TypedDict

from langgraph.graph import START, StateGraph
from playwright.async_api import expect

from tests.browser.agents import asking
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.turns import settled, turn

ACCOUNT = 1234567890123456789


async def test_history_shows_the_chats_branch_and_a_new_branch_is_landed_on(
    serve, open_wire, open_console
):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))})
    wire = await open_wire(server)
    first, old = [await turn(wire, text, thread_id="t") for text in ("One", "Two")]
    await settled(wire, await wire.start("fork", from_run_id=old.id, message="Deux"))
    console = await open_console(f"{server.url}/#thread=t&run={old.id}")
    page = console.page
    sections = page.locator(".history-run")

    await console.go("History")
    split = f"Switch to this branch.*Deux.*Split off from step 1 of run {first.id[-8:]}"
    marks = [split, r"Current branch\w+ \d+, \d{4}.*Two", "Current branch.*One"]
    await expect(sections).to_have_text([re.compile(each) for each in marks])
    await console.go("step 1")
    await page.reload()
    await expect(sections.last.get_by_role("figure")).to_contain_text("You said: One")
    await page.get_by_role("link", name="Chat", exact=True).click()
    await expect(console.answers.last).to_have_text("You said: Two")

    await console.go("History")
    await sections.nth(1).get_by_text("Before chat").click()
    await console.button("Edit and branch").click()
    await expect(page.get_by_label("Last message")).to_be_focused()
    await page.get_by_label("Last message").fill("Zwei")
    await expect(console.button("Replay")).to_be_disabled()
    await console.go("Dashboard")
    await page.go_back()
    await page.reload()
    await console.button("Start the branch").click()
    await expect(console.answers).to_have_text(["You said: One", "You said: Zwei"])

    await page.go_back()
    await console.button("Edit and branch").click()
    await expect(page.get_by_label("Last message")).to_have_value("Two")


async def test_a_replay_asks_before_it_withdraws_an_approval(serve, open_wire, open_console):
    server = await serve({"ask": asking("Refund it?")[0]})
    wire = await open_wire(server)
    run = await wire.start(message="Hi")
    await run.waiting()
    console = await open_console(f"{server.url}/#thread={run.thread_id}&history")

    await console.page.get_by_text("Before ask").click()
    await console.button("Replay").click()
    await console.button("Go back").click()
    assert (await wire.ask("get_run", run_id=run.id))["status"] == "waiting"

    await console.button("Edit and branch").click()
    await console.page.get_by_label("Last message").fill("Bye")
    await console.button("Start the branch").click()
    await console.button("Withdraw and branch").click()
    await expect(console.log).to_contain_text(re.compile("Bye.*Branch 2 of 2"))
    await settled(wire, run, "cancelled")


async def test_a_failure_is_named_with_its_events_whole_and_can_be_edited_past_exactly(
    serve, open_wire, open_console
):
    class State(TypedDict):
        payee: dict
        account: int

    given = []

    def charge(state):
        given.append(state)
        if not state["payee"]["name"]:
            raise ValueError("Nobody to pay")

    graph = StateGraph(State).add_node(charge).add_edge(START, "charge").compile()
    server = await serve({"pay": graph})
    state = {"payee": {"id": ACCOUNT, "name": ""}, "account": ACCOUNT}
    run = await turn(await open_wire(server), input=state, status="failed")
    console = await open_console(f"{server.url}/#thread={run.thread_id}&history")
    page = console.page

    await expect(page.locator(".section-bar + *")).to_contain_text("Failed in charge")
    await page.get_by_text("Events", exact=True).click()
    error = page.get_by_role("list", name="Events").locator("summary > :last-child").last
    await expect(error).to_contain_text('"node":"charge"')
    assert await error.evaluate("each => each.scrollWidth <= each.clientWidth")

    await page.get_by_text("Before charge").last.click()
    await expect(page.get_by_role("figure")).to_contain_text(f'"account": {ACCOUNT}')
    await console.button("Edit and branch").click()
    payee = page.get_by_label("Payee", exact=True)
    await payee.fill((await payee.input_value()).replace('""', '"Ann"'))
    await page.get_by_label("Account", exact=True).fill(str(ACCOUNT + 1))
    await console.button("Start the branch").click()
    await console.reaches("completed")
    assert given[-1] == {"payee": {"id": ACCOUNT, "name": "Ann"}, "account": ACCOUNT + 1}


async def test_a_link_to_an_early_checkpoint_opens_it(serve, open_wire, open_console):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))})
    wire = await open_wire(server)
    runs = [await turn(wire, f"Turn {number}", thread_id="t") for number in range(35)]
    early = runs[5].events[-1]["data"]["checkpoint_id"]
    console = await open_console(f"{server.url}/#thread=t&history&checkpoint={early}")
    summaries = console.page.locator(".checkpoint > summary")

    await expect(console.page.get_by_role("figure")).to_be_in_viewport()
    await expect(summaries.filter(has_text="You said: Turn 5")).to_be_focused()
    await console.button("Show earlier checkpoints").press("Enter")
    await expect(summaries.nth(100)).to_be_focused()
