"""A run's page: its timeline, the picture of its graph, and what can be done there."""

import re
from pathlib import Path

from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from playwright.async_api import expect

from tests.browser.console import by_name
from tests.browser.test_accessibility import NARROW, audit
from tests.recovery.stored import make
from tests.support.graphs import chain
from tests.support.waiting import Gate, eventually

TOOK = r"<?[\d.]+ m?s"


def idle(state):
    return {}


def ask(state):
    interrupt("Ship it?")


def shipping(gate):
    """Three searches at once in a subgraph, a question, and a step that fails the first time."""
    faults = [RuntimeError("no stamps")]

    @tool
    async def look() -> str:
        """Look."""
        await gate.wait()
        return "Found"

    async def search(state):
        await look.ainvoke({})

    def ship(state):
        if faults:
            raise faults.pop()

    gather = StateGraph(MessagesState).add_node(search)
    gather.add_conditional_edges(START, lambda state: [Send("search", state)] * 3, ["search"])
    return chain(("gather", gather.compile()), ask, ship, ("thank", idle)).compile()


def steps_on(page):
    return page.get_by_role("region", name="Timeline").locator(".step-name")


def status_on(page):
    return page.get_by_role("region", name="Overview").get_by_role("status")


async def test_a_run_is_followed_to_its_failure_and_retried_after_its_events_expire(
    static, serve, open_wire, open_console
):
    gate = Gate()
    server = await serve({"shipping": shipping(gate)}, retention=0.01, poll_interval=0.05)
    wire = await open_wire(server)
    run = await wire.start(message="Send the parcel", thread_id="t")
    console = await open_console(f"{server.url}/#thread=t")
    page = console.page
    await console.go("View run")

    running = ["gather Running", *["search Running", "Tool look Running"] * 3]
    await expect(steps_on(page)).to_have_text(running)
    await expect(page.get_by_text("3 in parallel")).to_be_visible()
    await expect(page.locator('.node[data-status="started"] text')).to_have_text(
        ["gather", re.compile("^search .3$")]
    )

    gate.open()
    await run.waiting()
    await expect(page.locator(".wait")).to_contain_text("Waiting for")
    await wire.ask("resume", answers={run.snapshot["approvals"][0]["approval_id"]: True})
    await expect(status_on(page)).to_have_text("Failed")

    async def has_expired():
        return (await wire.subscribe(run.id, after=0)).all("snapshot")

    await eventually(has_expired)
    await page.reload()
    ended = [each.replace("Running", "Done") for each in running]
    await expect(steps_on(page)).to_have_text([*ended, "ask Paused", "ask Done", "ship Failed"])
    await expect(page.locator(".step-took")).to_have_text([re.compile(TOOK)] * 10)
    await expect(page.locator(".wait")).to_contain_text(re.compile(f"Approved.*Waited {TOOK}"))
    await expect(page.get_by_role("article", name="Failure")).to_contain_text("Failed in ship")
    bars = "all => all.map(bar => bar.getBoundingClientRect()).map(box => [box.left, box.right])"
    _, *searches, _, _, ship = await page.locator(".step-bar:not(.thin)").evaluate_all(bars)
    lefts, rights = zip(*searches, strict=True)
    assert max(lefts) < min(rights)
    assert ship[0] > max(lefts)
    await page.get_by_text("As a list").click()
    listed = page.get_by_role("region", name="Graph").get_by_role("listitem")
    await expect(listed).to_contain_text(["ship: Failed, 1 step", "thank: Not run"])
    await audit(page, static)
    await page.set_viewport_size(NARROW)
    await audit(page, static)

    await console.button("Retry").click()
    await expect(status_on(page)).to_have_text("Waiting")
    await console.go("Send the parcel")
    await expect(page.get_by_role("link", name="retried")).to_be_visible()
    await expect(console.button("Retry")).to_have_count(0)


async def test_a_run_is_shown_to_and_cancelled_by_only_those_who_may(
    serve, open_wire, open_console
):
    gate = Gate()
    server = await serve({"shipping": shipping(gate)}, auth=by_name)
    wire = await open_wire(server, token="user-ada")
    run = await wire.start(message="Send the parcel", thread_id="t")
    url = f"{server.url}/#run={run.id}"

    stranger = await open_console(url, token="user-bob")
    await expect(stranger.page.get_by_text("There is no such run.")).to_be_visible()
    observer = await open_console(url, token="user-eve runwire:observe")
    await expect(status_on(observer.page)).to_have_text("Running")
    await expect(observer.button("Cancel")).to_have_count(0)

    admin = await open_console(url, token="user-root runwire:admin")
    await admin.button("Cancel").click()
    await expect(
        admin.page.get_by_role("dialog", name=re.compile("Cancel ada.s run"))
    ).to_be_visible()
    assert (await wire.ask("get_run", run_id=run.id))["status"] == "running"
    await admin.button("Cancel run").click()
    await expect(status_on(observer.page)).to_have_text("Cancelled")
    await expect(steps_on(observer.page).first).to_have_text("gather Cut off")

    await wire.ask("delete_thread", thread_id="t")
    await expect(observer.page.get_by_text("There is no such run.")).to_be_visible()


async def test_an_old_run_says_what_is_not_known(tmp_path, stack, open_wire, open_console):
    make.restore(Path(make.__file__).with_name("0001"), tmp_path)
    server = make.server_in(tmp_path)
    stack.push_async_callback(server.stop)
    await server.start()
    await server.restart({"other": chain(idle).compile()}, policy={}, default_graph=None)
    wire = await open_wire(server)
    [old] = (await wire.ask("list_runs", status="completed", limit=1))["items"]

    page = (await open_console(f"{server.url}/#run={old['run_id']}")).page

    await expect(page.get_by_text("Times were not recorded")).to_be_visible()
    await expect(steps_on(page).first).to_contain_text("Done")
    await expect(page.locator(".step-took")).to_have_count(0)
    await expect(page.get_by_role("region", name="Graph")).to_contain_text("no longer served")


async def test_what_would_withdraw_an_approval_asks_first(serve, open_wire, open_console):
    def check(state):
        if state["messages"][-1].text == "Fail":
            raise RuntimeError("no")

    server = await serve({"asking": chain(check, ask).compile()})
    wire = await open_wire(server)
    failed = await wire.start(message="Fail", thread_id="t")
    await failed.ended()
    waiting = await wire.start(message="Ask", thread_id="t")
    await waiting.waiting()
    console = await open_console(f"{server.url}/#run={failed.id}")
    dialog = console.page.get_by_role("dialog")

    await console.button("Retry").click()
    await expect(dialog).to_contain_text("This withdraws")
    await console.button("Go back").click()
    await console.page.goto(f"{server.url}/#run={waiting.id}")
    await expect(status_on(console.page)).to_have_text("Waiting")
    await console.button("Cancel").click()
    await expect(dialog).to_contain_text("This withdraws")
    await console.button("Cancel run").click()

    await expect(status_on(console.page)).to_have_text("Cancelled")
    await expect(console.page.get_by_role("region", name="Overview")).to_be_focused()


async def test_an_open_dialog_tells_of_an_approval_that_has_come(serve, open_wire, open_console):
    gate = Gate()

    async def work(state):
        await gate.wait()

    server = await serve({"asking": chain(work, ask).compile()}, auth=by_name)
    run = await (await open_wire(server, token="user-ada")).start(message="Go")
    admin = await open_console(f"{server.url}/#run={run.id}", token="user-root runwire:admin")
    await admin.button("Cancel").click()
    await expect(admin.page.get_by_role("dialog")).to_contain_text("be resumed")

    gate.open()

    await expect(admin.page.get_by_role("dialog")).to_contain_text("This withdraws")
