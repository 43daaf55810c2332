import re

import pytest
from playwright.async_api import expect

from runwire import Policy, ToolPolicy
from tests.browser.agents import paying, slowly
from tests.browser.console import by_name
from tests.browser.traffic import on_connection
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel, echo
from tests.support.waiting import Gate

ADA = Call("pay", {"to": "Ada", "amount": 5})


@pytest.mark.parametrize("sockets", [True, False], ids=["websocket", "sse"])
async def test_fifty_streaming_runs_share_a_connection_and_leave_the_page_usable(
    serve, open_console, open_wire, sockets
):
    go, end = Gate(), Gate()

    def reply(history):
        return ["Ready ", go, *slowly("word " * 100), f"end of {history[-1].text}", end]

    server = await serve({"chat": chat_graph(ScriptedModel(reply))})
    connections = []

    async def before(page):
        await on_connection(page, connections.append)

    console = await open_console(f"{server.url}/#dashboard", sockets=sockets, before=before)
    await expect(console.page.get_by_text("No runs match")).to_be_visible()
    wire = await open_wire(server)
    for number in range(50):
        await wire.ask("start", run_id=f"run-{number}", message=f"task {number}")
    await expect(console.rows.filter(has_text="Ready")).to_have_count(50)
    opened = len(connections)

    go.open()
    await expect(console.rows.first).to_contain_text("word")
    await console.button("Cancel", console.rows.filter(has_text="task 49")).click()
    await expect(console.button("Cancelled 1")).to_be_visible()
    for number in range(49):
        row = console.rows.filter(has=console.page.get_by_text(f"task {number}", exact=True))
        await expect(row).to_contain_text(f"end of task {number}")
    end.open()
    await expect(console.button("Completed 49")).to_be_visible()

    # An EventSource is replaced to follow more runs, but then the last one carries them all.
    assert len(connections) == (1 if sockets else opened)


async def test_filters_narrow_the_runs(serve, open_console, open_wire):
    agent, _ = paying(ADA)
    server = await serve({"chat": chat_graph(ScriptedModel(echo)), "pay": agent})
    wire = await open_wire(server)
    await (await wire.start(graph="chat", run_id="needle", message="Hello")).completed()
    await (await wire.start(graph="pay", message="Pay Ada")).waiting()
    console = await open_console(f"{server.url}/#dashboard")
    titles = console.rows.get_by_role("link")
    await expect(titles).to_have_text(["Pay Ada", "Hello"])

    await console.button("Waiting 1").click()
    await expect(titles).to_have_text(["Pay Ada"])
    await console.button("All 2").click()
    await console.page.get_by_label("Find by owner or id").fill(" needle")
    await expect(titles).to_have_text(["Hello"])
    await console.page.get_by_label("Find by owner or id").clear()
    await console.page.get_by_label("Period").select_option("All time")
    await console.page.get_by_label("Graph").select_option("pay")
    await expect(titles).to_have_text(["Pay Ada"])


async def test_a_reviewer_decides_from_the_inbox_what_its_owner_cannot(serve, open_console):
    agent, paid = paying(ADA)
    policy = Policy(tools={"pay": ToolPolicy(action="Pay out", required_scope="payments")})
    server = await serve({"pay": agent}, auth=by_name, policy={"pay": policy})
    reviewer = await open_console(f"{server.url}/#dashboard", token="user-rae payments")
    owner = await open_console(server.url, token="user-ada")

    await owner.say("Pay Ada")
    await expect(owner.card).to_contain_text("Waiting for a reviewer with the scope payments")
    await expect(owner.card.get_by_role("button")).to_have_count(0)
    await expect(reviewer.card).to_contain_text(re.compile("Pay out.*Amount5"))
    await expect(reviewer.page.get_by_role("main").get_by_role("link")).to_have_count(0)
    await reviewer.button("Approve").click()

    await owner.reaches("completed")
    for console in (owner, reviewer):
        await console.marked("Approved")
        await expect(console.card).to_contain_text("by rae")
    assert paid == [("Ada", 5)]


async def test_an_observer_reads_everything_and_is_offered_nothing(serve, open_console, open_wire):
    server = await serve({"pay": paying(ADA)[0]}, auth=by_name)
    wire = await open_wire(server, token="user-ada")
    await (await wire.start(message="Pay Ada")).waiting()
    console = await open_console(f"{server.url}/#dashboard", token="user-oz runwire:observe")

    await expect(console.rows).to_contain_text("Pay Ada")
    await expect(console.rows.get_by_role("button")).to_have_count(0)
    await console.go("Open thread")
    await expect(console.log).to_contain_text("Only the thread")
    await expect(console.page.get_by_role("main").get_by_role("button")).to_have_count(0)
    await expect(console.box).to_have_count(0)
