"""Ordinary slips and accidents: a double click, a race, an old failure and a dead link."""

from playwright.async_api import expect

from runwire import Policy, ToolPolicy
from tests.browser.agents import paying
from tests.browser.console import by_name
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel, echo
from tests.support.turns import turn
from tests.support.waiting import Gate

ADA = Call("pay", {"to": "Ada", "amount": 100})
BOB = Call("pay", {"to": "Bob", "amount": 7})


async def test_double_clicks_on_edit_and_send_in_a_thread_that_scrolls_pay_what_was_typed(
    serve, open_console
):
    agent, paid = paying(ADA, BOB)
    console = await open_console((await serve({"pay": agent})).url)
    await console.say("\n".join(["Pay them."] * 60))
    await console.reaches("waiting_for_approval")
    first, second = (console.card.locator(".call").nth(index) for index in (0, 1))
    await expect(console.log.get_by_text("Pay them.")).not_to_be_in_viewport(ratio=1)

    # With the other call picked, the button is ready for a stray click.
    await console.pick("Approve", second)
    for gap in (50, 300):
        await console.pick("Approve", first)
        await first.get_by_role("radio", name="Edit").dblclick(delay=gap)
        await expect(first.get_by_label("Amount")).to_be_editable()
    await first.get_by_label("Amount").fill("5")
    await console.button("Send 2 decisions").dblclick(delay=200)

    await console.reaches("completed")
    assert sorted(paid) == [("Ada", 5), ("Bob", 7)]


async def test_of_two_reviewers_who_approve_at_once_the_loser_is_told_who_won(
    serve, proxy, open_console, open_wire
):
    agent, paid = paying(ADA)
    policy = Policy(tools={"pay": ToolPolicy(required_scope="payments")})
    server = await serve({"pay": agent}, auth=by_name, policy={"pay": policy})
    run = await (await open_wire(server, token="user-ada")).start(message="Pay")
    [card] = await run.waiting()
    network = await proxy(server)
    loser = await open_console(f"{network.url}/#dashboard", token="user-rae payments")
    await loser.pick("Edit")
    await loser.card.get_by_label("Amount").fill("5")

    network.refusing = True
    network.cut()
    await loser.button("Approve with changes").click()
    winner = await open_wire(server, token="user-sam payments")
    await winner.ask("resume", answers={card["approval_id"]: {"decisions": [{"type": "approve"}]}})
    network.refusing = False

    told = loser.card.get_by_role("alert")
    await expect(told).to_have_text("Your answer did not count. Approved first by sam.")
    await expect(loser.card).to_contain_text("Amount100")
    await run.completed()
    assert paid == [("Ada", 100)]


async def test_a_failed_row_opens_its_failure_after_twenty_five_later_turns(
    serve, open_console, open_wire
):
    server = await serve({"chat": chat_graph(ScriptedModel(ValueError("no"), *[echo] * 25))})
    wire = await open_wire(server)
    await turn(wire, "The one that failed", thread_id="t", status="failed")
    for number in range(25):
        await turn(wire, f"Turn {number}", thread_id="t")
    console = await open_console(f"{server.url}/#dashboard&status=failed")
    failure = console.page.get_by_role("article", name="Failure")

    await console.rows.get_by_role("link").click()
    await expect(failure).to_be_in_viewport()

    await console.page.get_by_role("main").locator("a[href*='thread=t']").first.click()
    await expect(console.turns).to_have_count(26)
    await expect(failure).to_be_in_viewport()


async def test_a_link_that_dies_in_silence_mid_answer_is_said_to_be_reconnecting(
    serve, proxy, open_console
):
    graph = chat_graph(ScriptedModel(["Before", Gate()]))
    network = await proxy(await serve({"chat": graph}, heartbeat=3600))
    console = await open_console(network.url)
    await console.say("Hi")
    await expect(console.answers).to_have_text("Before")

    network.refusing = True
    network.black_hole()

    await expect(console.page.get_by_text("Reconnecting…")).to_be_visible()
