import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph_sdk import get_client
from playwright.async_api import expect

from runwire import Policy, ToolPolicy
from runwire.demo import GRAPHS, POLICIES
from tests.browser.agents import STORY, asking, paying, slowly
from tests.browser.console import by_name
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel
from tests.support.waiting import Gate

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
ADA = Call("pay", {"to": "Ada", "amount": 5})

RICH = """\
### A heading out of order

| Plan | Price |
|---|---|
| Free | 0 |

- [x] a task, with `code` and [a link](http://localhost/)

```
a block of code, which is a good deal wider than the screen of any phone that is now on sale
```
"""

RECORD_ANNOUNCEMENTS = """
window.announced = [];
new MutationObserver((changes) => {
  for (const { target } of changes) {
    const element = target.nodeType === Node.TEXT_NODE ? target.parentElement : target;
    const region = element?.closest?.("[aria-live], [role=status], [role=alert], [role=log]");
    if (region && region.ariaLive !== "off") window.announced.push(region.textContent);
  }
}).observe(document, { subtree: true, childList: true, characterData: true });
"""

KEEP_THE_NOTICE = """() => new MutationObserver((changes) => {
  const removed = changes.flatMap(({ removedNodes }) => [...removedNodes]);
  document.body.append(...removed.filter((node) => node.matches?.(".ignored")));
}).observe(document.body, { childList: true })"""
RENAME_WHEN_PRESSED = """() => addEventListener("pointerdown", ({ target }) => {
  target.ariaLabel = "Cancel this";
})"""

COLOUR_RULES = ["color-contrast", "link-in-text-block"]
# Playwright can't emulate a theme in Firefox. Every colour follows this property instead.
RUN_AXE = """([scheme, rules]) => {
  document.documentElement.style.colorScheme = scheme;
  const options = { preload: false, resultTypes: ["violations"], ...rules };
  return axe.run(options).then(({ violations }) => violations);
}"""


async def audit(page, static):
    """Fail on what axe-core finds in either theme, and on a page wider than its screen."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate((static / "node_modules/axe-core/axe.min.js").read_text("utf-8"))
    for scheme, rules in (("light", {}), ("dark", {"runOnly": COLOUR_RULES})):
        found = await page.evaluate(RUN_AXE, [scheme, rules])
        nodes = [(each["id"], node) for each in found for node in each["nodes"]]
        assert [(rule, node["html"], node["failureSummary"]) for rule, node in nodes] == []
    await page.evaluate("document.documentElement.style.colorScheme = ''")
    overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert await page.locator("html, .scroller").evaluate_all(overflowing) == 0


@pytest.mark.timeout(400, func_only=True)
@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
async def test_axe_finds_no_violation_on_any_view(
    static, serve, proxy, open_console, open_wire, viewport
):
    graphs = GRAPHS | {
        "rich": chat_graph(ScriptedModel(RICH, RuntimeError("no"), ["Half", Gate()])),
        "pay": paying(ADA, Call("pay", {"to": "Bob", "amount": 7}))[0],
        "ask": asking("Which way?")[0],
    }
    server = await serve(graphs, auth=by_name, policy=POLICIES, default_graph="support")
    token = "user-ada runwire:admin"
    wire = await open_wire(server, token=token)
    for graph, message in [
        *(("support", f"Where is order {order}?") for order in ("A1001", "A1013")),
        ("research", "How?"),
        *[("rich", "Hi")] * 2,
    ]:
        await (await wire.start(graph=graph, thread_id=graph, message=message)).ended()
    for graph in ("support", "pay", "ask"):
        await (await wire.start(graph=graph, thread_id=graph, message="Refund A1001")).waiting()
    await wire.start(thread_id="rich", message="Hi")
    await (await wire.start(graph="joke", thread_id="joke", input={"topic": "cats"})).ended()

    [failed] = (await wire.ask("list_runs", status="failed"))["items"]
    [waiting] = (await wire.ask("list_runs", graph="pay"))["items"]
    headers = {"Authorization": f"Bearer {token}"}
    async with get_client(url=f"{server.url}/langgraph", api_key=None, headers=headers) as sdk:
        await sdk.crons.create("joke", schedule="0 3 29 2 *", input={"topic": "leaps"})

    network = await proxy(server)
    console = await open_console(network.url, viewport=viewport)
    page = console.page

    async def visit(fragment, ready):
        await page.goto(f"{network.url}/#{fragment}")
        await expect(ready.first).to_be_visible()
        await audit(page, static)

    async def press(control, ready):
        await control.first.click()
        await expect(ready.first).to_be_visible()
        await audit(page, static)

    await visit("", page.get_by_label("Token"))
    await console.sign_in(token)
    await visit("", console.box)
    await visit("thread=research", page.get_by_role("article", name="Sources"))
    await press(console.button("Rename thread"), console.button("Save the title"))
    await press(console.button("Edit"), page.get_by_label("Edited text"))
    await visit("thread=rich", console.log.get_by_text("Half"))
    await visit("thread=joke", page.get_by_role("article", name="Output"))
    await visit("thread=pay", console.button("Send 2 decisions"))
    await press(console.card.get_by_label("Edit").first, console.card.get_by_label("Amount"))
    await visit("thread=support", console.button("Approve refund"))
    await console.card.get_by_label("Amount").fill("0")
    await press(console.button("Approve refund"), page.get_by_text("above zero"))
    await visit("dashboard", page.get_by_label("As JSON"))
    await visit("dashboard&status=scheduled", console.button("Pause"))
    await press(console.button("Delete cron"), page.get_by_role("dialog"))
    await console.button("Go back").click()
    await visit(f"run={failed['run_id']}", page.get_by_role("article", name="Failure"))
    await press(
        page.get_by_text("As a list"), page.get_by_role("region", name="Graph").locator("li")
    )
    await visit(f"run={waiting['run_id']}", console.button("Cancel"))
    await press(console.button("Cancel"), page.get_by_role("dialog"))
    await console.button("Go back").click()
    await visit("thread=joke&history", page.get_by_text("Before generate_joke"))
    await page.get_by_text("Before generate_joke").click()
    await console.button("Edit and branch").click()
    await press(page.get_by_text("Events", exact=True), page.get_by_text("created", exact=True))
    await press(console.button("Delete thread"), page.get_by_role("dialog"))
    await visit("thread=missing&search=order", page.get_by_text("There is nothing here"))
    if viewport is NARROW:
        await press(console.button("Menu"), page.get_by_role("link", name="Dashboard"))
        await console.button("Close menu").click()

    await visit("thread=ask", console.card)
    file = {"name": "note.txt", "mimeType": "text/plain", "buffer": b"A note"}
    await page.locator("input[type=file]").set_input_files(file)
    await expect(console.button("Send")).to_be_enabled()
    await audit(page, static)
    await press(console.button("Stop"), page.get_by_role("dialog"))
    await page.goto(f"{network.url}/#thread=rich")
    await expect(console.log.get_by_text("Half")).to_be_visible()
    await console.box.fill("Unsent")
    network.refusing = True
    network.cut()
    await expect(page.get_by_text("Reconnecting…")).to_be_visible()
    await press(console.button("Send"), page.get_by_role("article", name="Unsent"))
    await page.goto(f"{server.url}/eventsource.html")
    await audit(page, static)


@pytest.mark.timeout(400, func_only=True)
@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
async def test_axe_finds_no_violation_in_what_is_empty_refused_or_decided(
    static, serve, proxy, open_console, open_wire, viewport
):
    request = {
        "action_request": {"action": "Send email", "args": {"to": "Ada"}},
        "config": {f"allow_{each}": True for each in ("accept", "edit", "respond", "ignore")},
        "description": "To a **new** address",
    }
    graphs = {
        "chat": chat_graph(ScriptedModel(RuntimeError("no"), ["Half", Gate()])),
        "joke": GRAPHS["joke"],
        "pay": paying(ADA)[0],
        "inbox": asking([request])[0],
    }
    policy = Policy(tools={"pay": ToolPolicy(target="{to}", required_scope="payments")})
    server = await serve(graphs, auth=by_name, policy={"pay": policy}, default_graph="chat")
    token = "user-ada runwire:admin payments"
    ada, bob = await open_wire(server, token=token), await open_wire(server, token="user-bob")
    network = await proxy(server)
    console = await open_console(network.url, viewport=viewport, token="nobody's")
    page = console.page

    async def check(ready, fragment=None):
        if fragment:
            await page.goto(f"{network.url}/#{fragment}")
        await expect(ready.first).to_be_visible()
        await audit(page, static)

    await check(page.get_by_role("alert"))
    await console.sign_in(token)
    await check(page.get_by_label("Topic", exact=True), "graph=joke")
    await check(page.get_by_text("Nothing is waiting"), "dashboard")
    await check(page.get_by_text("There is no such run."), "run=missing")

    await (await ada.start(thread_id="failed", message="Fail")).ended()
    await check(page.get_by_text("Failed in chat"), "thread=failed&history")
    running = await bob.start(message="Hold on")
    await check(console.button("Cancel"), f"run={running.id}")

    paused = {"input": {"topic": "cats"}, "interrupt_before": ["generate_joke"]}
    await (await ada.start(graph="joke", **paused)).waiting()
    for wire, graph in [(ada, "inbox"), (ada, "pay"), (bob, "pay")]:
        await (await wire.start(graph=graph, message="Go")).waiting()
    await check(page.get_by_text("Waiting for a reviewer"), "dashboard")
    await console.button("Cancel", console.rows.filter(has_text="Hold on")).click()
    await check(page.get_by_role("dialog"))
    await console.button("Go back").click()

    await console.pick("Edit")
    await console.card.get_by_label("To", exact=True).fill("Eve")
    await console.button("Approve with changes").click()
    await check(console.card.get_by_text("Before the edit"))

    network.refusing = True
    network.cut()
    await console.button("Accept").click()
    [asked] = (await ada.ask("list_approvals", graph="inbox"))["items"]
    await ada.ask("cancel", run_id=asked["run_id"])
    network.refusing = False
    await check(page.get_by_text("Your answer did not count"))

    # The notice goes by itself, and so is shown again whenever it does.
    await page.evaluate(KEEP_THE_NOTICE)
    await console.button("Cancel", console.rows.filter(has_text="Hold on")).hover()
    await page.evaluate(RENAME_WHEN_PRESSED)
    await page.mouse.down()
    await page.mouse.up()
    await check(page.get_by_text("only just changed"))


async def test_live_regions_tell_of_steps_and_not_of_tokens(serve, open_console):
    working, answering = Gate(), Gate()

    @tool
    async def pay() -> str:
        """Pay."""
        await working.wait()
        return "Paid."

    model = ScriptedModel(Call("pay"), [*slowly(STORY), answering])
    agent = create_agent(model, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    console = await open_console(
        (await serve({"pay": agent})).url,
        before=lambda page: page.add_init_script(RECORD_ANNOUNCEMENTS),
    )
    activity = console.page.get_by_role("status", name="Activity")
    await console.say("Pay")
    await console.button("Approve").click()
    await expect(console.tools).to_contain_text("Running")
    working.open()
    await expect(console.answers).to_have_text(STORY)
    answering.open()
    await expect(activity).to_contain_text("Finished.")

    announced = await console.page.evaluate("window.announced")
    steps = ["working", "Waiting for approval", "Approved", "Done", "answering", STORY, "Finished"]
    assert re.search(".*".join(steps), " ".join(announced))
    assert len([words for words in announced if "word" in words]) == 1


async def test_a_refund_can_be_done_by_keyboard_alone_on_a_phones_screen(serve_demo, open_console):
    console = await open_console((await serve_demo()).url, viewport=NARROW)
    keyboard = console.page.keyboard

    async def tab_to(control, key="Tab"):
        await expect(control).to_be_visible()
        for _ in range(30):
            if await control.evaluate("control => control === document.activeElement"):
                return
            await keyboard.press(key)
        raise AssertionError(f"{key} never reached {control}")

    await tab_to(console.box)
    await keyboard.type("Refund order A1001\n")
    await tab_to(console.card.get_by_label("Amount"), "Shift+Tab")
    await keyboard.type("20\n")
    await expect(console.answers).to_contain_text("Refunded $20.00")
    await expect(console.card).to_be_focused()

    await tab_to(console.button("Menu"), "Shift+Tab")
    await keyboard.press("Enter")
    await tab_to(console.page.get_by_role("link", name="Dashboard"))
    await keyboard.press("Enter")
    await expect(console.rows).to_have_count(1)
    await expect(console.page.get_by_role("link", name="Dashboard")).to_be_hidden()
