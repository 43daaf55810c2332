"""Every button that acts is double-clicked, on a busy server, and does its one thing once."""

import asyncio
import itertools
import json
import re
from collections import Counter, defaultdict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph_sdk import get_client
from playwright.async_api import expect

from runwire import Policy, ToolPolicy
from runwire.demo import GRAPHS
from tests.browser.console import by_name
from tests.browser.traffic import on_command_sent
from tests.support.graphs import asking_in, chat_graph
from tests.support.model import Call, ScriptedModel
from tests.support.process import ROOT
from tests.support.waiting import Gate, eventually

TOKEN = "user-root runwire:admin payments"
GAPS_MS = (50, 200, 400, 600)
READS = re.compile("get_|list_|auth|ping|(un)?(subscribe|watch)")


def acting_buttons():
    """How many buttons each of the console's files draws that are not marked harmless."""
    counts = Counter()
    for path in (ROOT / "static/src/console").rglob("*.tsx"):
        source = path.read_text("utf-8")
        drawn = len(re.findall(r"<(?:button|IconButton)\s", source))
        counts[path.stem] += drawn - source.count("data-harmless")
    del counts["IconButton"]
    return +counts


class Hand:
    """Double-clicks, and checks that the commands which change anything are the expected ones."""

    def __init__(self):
        self.sent, self.expected = [], []
        self.pressed = defaultdict(set)
        self._gaps = itertools.cycle(GAPS_MS)

    def note(self, frame):
        if not READS.match(command := json.loads(frame)["command"]):
            self.sent.append(command)

    async def twice(self, drawn_by, button, sends=None, gap=None):
        await self._note_pressed(drawn_by, button)
        await button.dblclick(delay=gap or next(self._gaps))
        await self.has_sent(sends)

    async def twice_while_leaving(self, drawn_by, button):
        """Firefox's driver never finishes a `dblclick` during which another page loads."""
        await self._note_pressed(drawn_by, button)
        box = await button.bounding_box()
        await button.click(position={"x": 5, "y": 5})
        await button.page.mouse.click(box["x"] + 5, box["y"] + 5)

    async def _note_pressed(self, drawn_by, button):
        words = await button.evaluate("button => button.ariaLabel ?? button.textContent")
        self.pressed[drawn_by].add(words)

    async def has_sent(self, command):
        self.expected += [command] if command else []
        await eventually(lambda: len(self.sent) >= len(self.expected), command)
        assert self.sent == self.expected


async def come_and_go(wire):
    """Someone else, who always has a run streaming and an approval open, but never for long."""
    runs = []
    while True:
        runs += [await wire.start(graph=graph, message="Hold on") for graph in ("chat", "pay")]
        await runs[-1].waiting()
        await asyncio.sleep(1)
        while len(runs) > 2:
            await wire.ask("cancel", run_id=runs.pop(0).id)


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def server(serve, paid):
    @tool
    def pay(to: str) -> str:
        """Pay someone."""
        paid.append(to)
        return "Paid."

    def payer(history):
        if history[-1].text == "Fail":
            return ValueError("always")
        return "Settled." if history[-1].type == "tool" else Call("pay", {"to": history[-1].text})

    faults = [ValueError("once")]

    def talker(history):
        said = history[-1].text
        if said.startswith("Hold"):
            return ["Working ", Gate()]
        return faults.pop() if said == "Fail" and faults else "Done"

    approval = asking_in("batched", {"pay": True})
    graphs = {
        "chat": chat_graph(ScriptedModel(talker)),
        "pay": create_agent(ScriptedModel(payer), [pay], middleware=[approval]),
        "joke": GRAPHS["joke"],
    }
    policy = Policy(tools={"pay": ToolPolicy(required_scope="payments")})
    return await serve(graphs, by_name, default_graph="chat", policy={"pay": policy})


@pytest.mark.timeout(400, func_only=True)
async def test_a_double_click_on_any_button_does_one_thing(
    server, paid, proxy, open_console, open_wire
):
    ann, root = await open_wire(server, token="user-ann"), await open_wire(server, token=TOKEN)
    payees = [f"Payee {number}" for number in range(len(GAPS_MS) + 1)]
    for payee in payees:
        await (await ann.start(graph="pay", message=payee)).waiting()
    hand, network = Hand(), await proxy(server)
    console = await open_console(network.url, before=lambda page: on_command_sent(page, hand.note))

    async with asyncio.TaskGroup() as group:
        busy = group.create_task(come_and_go(await open_wire(server, token="user-bob")))
        await console.page.get_by_label("Token").fill(TOKEN)
        await hand.twice_while_leaving("SignIn", console.button("Sign in"))
        await in_a_chat(console, hand)
        await while_cut_off(console, hand, network)
        await in_a_history(console, hand)
        await in_the_inbox(console, hand, payees[:-1])
        await among_the_runs(console, hand, ann, root)
        await among_the_crons(console, hand, server)
        await hand.twice_while_leaving("Sidebar", console.button("Sign out"))
        await expect(console.page.get_by_label("Token")).to_be_visible()
        busy.cancel()

    async def statuses_of(owner):
        runs = (await root.ask("list_runs", owner=owner))["items"]
        return Counter(run["status"] for run in runs)

    assert paid == payees[:-1]
    assert await statuses_of("ann") == {"completed": 4, "waiting": 1, "cancelled": 2, "running": 1}
    assert await statuses_of("root") == {"completed": 5, "failed": 1, "cancelled": 5, "running": 1}
    pressed = Counter({name: len(words) for name, words in hand.pressed.items()})
    assert not acting_buttons() - pressed, "these files have a button that was not double-clicked"


@pytest.mark.timeout(400, func_only=True)
async def test_a_double_click_does_one_thing_when_a_button_has_its_other_words(
    server, paid, proxy, open_console, open_wire
):
    ann, root = await open_wire(server, token="user-ann"), await open_wire(server, token=TOKEN)
    hand, network = Hand(), await proxy(server)
    console = await open_console(
        network.url, token=TOKEN, before=lambda page: on_command_sent(page, hand.note)
    )

    async with asyncio.TaskGroup() as group:
        busy = group.create_task(come_and_go(await open_wire(server, token="user-bob")))
        await on_a_failed_runs_page(console, hand, root)
        await with_an_unsent_turn(console, hand, network, root)
        await in_the_chats_dialogs(console, hand, ann)
        await past_a_waiting_approval(console, hand, root)
        await with_other_decisions(console, hand, ann)
        busy.cancel()

    await eventually(lambda: paid, "the edited payment")
    assert paid == ["Eve"]


async def in_a_chat(console, hand):
    page, button = console.page, console.button
    files = [{"name": name, "mimeType": "text/plain", "buffer": b"x"} for name in "ab"]
    await console.box.fill("Hello")
    await page.locator("input[type=file]").set_input_files(files)
    await expect(button("Send")).to_be_enabled()
    await hand.twice("DraftFiles", button("Remove a"))
    await button("Remove b").click()
    await hand.twice("Prompt", button("Send"), "start")
    await hand.twice("TurnView", button("Regenerate"), "fork")

    await hand.twice("Opening", button("Edit"))
    await hand.twice("Opening", button("Cancel"))
    await expect(page.get_by_label("Edited text")).to_have_count(0)
    await button("Edit").click()
    await hand.twice("Opening", button("Send as a new branch"), "fork")

    for message, drawn_by, name, command in [
        ("Fail", "Ending", "Retry", "retry"),
        ("Hold it", "Chat", "Stop", "cancel"),
    ]:
        await console.reaches("completed")
        await console.say(message)
        await hand.has_sent("start")
        await hand.twice(drawn_by, button(name), command)

    await hand.twice("RenameThread", button("Rename thread"))
    await hand.twice("RenameThread", button("Keep the old title"))
    await button("Rename thread").click()
    await hand.twice("RenameThread", button("Save the title"), "update_thread")


async def while_cut_off(console, hand, network):
    network.refusing = True
    network.cut()
    await expect(console.page.get_by_text("Reconnecting…")).to_be_visible()
    for message in ("Keep this", "Not this"):
        await console.box.fill(message)
        await console.box.press("Enter")
    await hand.twice("UnsentTurn", console.button("Withdraw").last)
    network.refusing = False
    await hand.has_sent("start")
    await expect(console.turns.last).to_contain_text(re.compile("Keep this.*Done"))


async def in_a_history(console, hand):
    page, button = console.page, console.button

    async def open_a_checkpoint():
        await console.reaches("completed")
        await console.go("History")
        await page.get_by_text("Before generate_joke").last.click()

    await console.choose("joke")
    await page.get_by_label("Topic", exact=True).fill("cats")
    await hand.twice("Prompt", button("Run"), "start")
    await open_a_checkpoint()
    await hand.twice("Replay", button("Replay"), "replay")
    await open_a_checkpoint()
    await hand.twice("Replay", button("Edit and branch"))
    await hand.twice("Replay", button("Start the branch"), "replay")
    await console.reaches("completed")
    await hand.twice("DeleteThread", button("Delete thread"))
    await hand.twice("Confirm", button("Delete"), "delete_thread")


async def in_the_inbox(console, hand, payees):
    await console.go("Dashboard")
    for payee, gap in zip(payees, GAPS_MS, strict=True):
        card = console.cards.filter(has_text=payee)
        await hand.twice("CardBody", console.button("Approve", card), "resume", gap)


async def among_the_runs(console, hand, ann, root):
    def cancel(title):
        return console.button("Cancel", console.rows.filter(has_text=title))

    for number in range(len(GAPS_MS) + 1):
        await root.start(message=f"Hold mine {number}")
    hers = [await ann.start(message=f"Hold hers {number}") for number in range(3)]
    await console.page.get_by_role("button", name="Active").click()
    await console.page.get_by_role("region", name="Runs").get_by_role("heading").hover()
    for number, gap in enumerate(GAPS_MS):
        await hand.twice("RunRow", cancel(f"Hold mine {number}"), "cancel", gap)
    await hand.twice("RunRow", cancel("Hold hers 0"))
    await hand.twice("Confirm", console.button("Cancel run"), "cancel")

    await show(console, f"run={hers[1].id}")
    overview = console.page.get_by_role("region", name="Overview")
    await hand.twice("Overview", console.button("Cancel", overview))
    await hand.twice("Confirm", console.button("Cancel run"), "cancel")


async def among_the_crons(console, hand, server):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with get_client(url=f"{server.url}/langgraph", api_key=None, headers=headers) as sdk:
        for _ in range(2):
            await sdk.crons.create("chat", schedule="0 3 29 2 *", input={"messages": []})
        await console.go("Dashboard")
        await console.button("Scheduled 2").click()
        await hand.twice("CronRow", console.button("Pause").first, "update_cron", GAPS_MS[-1])
        assert len(await sdk.crons.search(enabled=False)) == 1
        await hand.twice("CronRow", console.button("Resume"), "update_cron", GAPS_MS[-2])
        await expect(console.button("Pause")).to_have_count(2)
        await hand.twice("CronRow", console.button("Delete cron").first)
        dialog = console.page.get_by_role("dialog")
        await hand.twice("Confirm", console.button("Delete cron", dialog), "delete_cron")
        await expect(console.button("Scheduled 1")).to_be_visible()


async def show(console, fragment):
    await console.page.evaluate("fragment => { location.hash = fragment; }", fragment)


async def on_a_failed_runs_page(console, hand, root):
    failed = await root.start(message="Fail")
    await failed.ended()
    await show(console, f"run={failed.id}")
    await hand.twice("Ending", console.button("Retry"), "retry")
    await expect(console.page).not_to_have_url(re.compile(failed.id))


async def with_an_unsent_turn(console, hand, network, root):
    """It follows a branch, and is refused because another one has become busy meanwhile."""
    old = await root.start(message="Old")
    await old.ended()
    await (await root.start("fork", from_run_id=old.id, message="New")).ended()
    await show(console, f"thread={old.thread_id}&run={old.id}")
    await expect(console.turns).to_contain_text("Old")
    network.refusing = True
    network.cut()
    await expect(console.page.get_by_text("Reconnecting…")).to_be_visible()
    await console.box.fill("Next")
    await console.box.press("Enter")
    unsent = console.page.get_by_role("article", name="Unsent")
    await hand.twice("UnsentTurn", console.button("Edit", unsent))
    await expect(console.box).to_have_value("Next")

    await console.box.press("Enter")
    in_the_way = await root.start(thread_id=old.thread_id, message="Hold it")
    network.refusing = False
    await hand.has_sent("start")
    await expect(unsent).to_contain_text("Another branch was busy")
    await root.ask("cancel", run_id=in_the_way.id)
    await in_the_way.ended()
    await hand.twice("UnsentTurn", console.button("Send again"), "start")
    await expect(console.turns.last).to_contain_text(re.compile("Next.*Done"))


async def in_the_chats_dialogs(console, hand, ann):
    await console.choose("pay")
    await console.say("Nobody")
    await hand.has_sent("start")
    await console.reaches("waiting_for_approval")
    await console.box.fill("Nobody else")
    await hand.twice("Prompt", console.button("Send"))
    await hand.twice("Confirm", console.button("Withdraw and send"), "start")
    await expect(console.cards).to_have_count(2)

    hers = await ann.start(message="Hold hers")
    await show(console, f"thread={hers.thread_id}")
    await expect(console.turns).to_contain_text("Hold hers")
    await hand.twice("Chat", console.button("Stop"))
    await hand.twice("Confirm", console.button("Stop it"), "cancel")
    await console.reaches("cancelled")


async def past_a_waiting_approval(console, hand, root):
    failed = await root.start(graph="pay", message="Fail")
    await failed.ended()
    await (await root.start(thread_id=failed.thread_id, message="Olga")).waiting()
    await show(console, f"run={failed.id}")
    await hand.twice("Ending", console.button("Retry"))
    await hand.twice("Confirm", console.button("Retry run"), "retry")
    await expect(console.page).not_to_have_url(re.compile(failed.id))

    waiting = await root.start(graph="pay", message="Peggy")
    await waiting.waiting()
    await show(console, f"thread={waiting.thread_id}&history")
    await console.page.get_by_text("Before model").click()
    await hand.twice("Replay", console.button("Replay"))
    await hand.twice("Confirm", console.button("Withdraw and branch"), "replay")
    await console.reaches("waiting_for_approval")


async def with_other_decisions(console, hand, ann):
    for payee in ("Mallory", "Trent"):
        await (await ann.start(graph="pay", message=payee)).waiting()
    await console.go("Dashboard")
    rejected = console.cards.filter(has_text="Mallory")
    await rejected.get_by_role("radio", name="Reject").dblclick(delay=GAPS_MS[1])
    await hand.twice("CardBody", console.button("Reject", rejected), "resume")

    await console.cards.filter(has_text="Trent").get_by_role("radio", name="Edit").click()
    await console.page.get_by_label("To", exact=True).fill("Eve")
    await hand.twice("CardBody", console.button("Approve with changes"), "resume")
