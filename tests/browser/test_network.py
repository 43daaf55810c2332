import json
import re

import pytest
from playwright.async_api import expect

from tests.browser.agents import STORY, paying, slowly
from tests.browser.console import by_name
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel, echo
from tests.support.waiting import Gate, eventually

BOTH_TRANSPORTS = pytest.mark.parametrize("sockets", [True, False], ids=["websocket", "sse"])

RECORD_TURNS = """
window.shown = [];
new MutationObserver(() => {
  const turn = document.querySelector(".turn");
  const text = turn?.querySelector(".markdown")?.textContent ?? "";
  if (turn) window.shown.push([turn.dataset.phase, text]);
}).observe(document, { subtree: true, childList: true, characterData: true, attributes: true });
"""


async def test_repeated_and_late_events_neither_repeat_text_nor_go_back(serve, open_console):
    gate = Gate()
    model = ScriptedModel([*slowly(STORY), gate], "The end")
    server = await serve({"chat": chat_graph(model)})

    def stutter(page_side):
        logged = []

        def forward(text):
            frame = json.loads(text)
            logged.extend(envelope for envelope in frame if "seq" in envelope)
            page_side.send(json.dumps([*frame, *reversed(logged), *logged]))

        page_side.connect_to_server().on_message(forward)

    async def before(page):
        await page.add_init_script(RECORD_TURNS)
        await page.route_web_socket("**/ws", stutter)

    console = await open_console(server.url, before=before)
    await console.say("Hi")
    await expect(console.answers).to_have_text(STORY)
    gate.open()
    await console.reaches("completed")
    await console.say("Once more, to have the first run's events sent again")
    await console.reaches("completed")

    phases, texts = zip(*await console.page.evaluate("window.shown"), strict=True)
    assert all(STORY.startswith(text) for text in texts)
    assert list(texts) == sorted(texts, key=len)
    assert list(phases) == sorted(phases, key=["running", "completed"].index)


async def test_a_drop_after_the_tenth_event_resumes_from_seq_ten(serve, open_console):
    gate, shown = Gate(), Gate()
    server = await serve({"chat": chat_graph(ScriptedModel([shown, *slowly(STORY), gate]))})
    sockets, subscriptions, before_the_drop = [], [], []

    def is_past_ten(envelope):
        """A transcript that the page reads meanwhile would take it further too."""
        return any(int(seq) > 10 for seq in re.findall(r'"seq": (\d+)', json.dumps(envelope)))

    def drop_once(page_side):
        sockets.append(page_side)
        server_side = page_side.connect_to_server()

        def up(text):
            if (command := json.loads(text))["command"] == "subscribe":
                subscriptions.append((len(sockets), command["data"].get("after")))
            server_side.send(text)

        def down(text):
            frame = json.loads(text)
            if page_side is sockets[0]:
                frame = [envelope for envelope in frame if not is_past_ten(envelope)]
                before_the_drop.extend(frame)
            if frame:
                page_side.send(json.dumps(frame))

        page_side.on_message(up)
        server_side.on_message(down)

    console = await open_console(
        server.url, before=lambda page: page.route_web_socket("**/ws", drop_once)
    )
    await console.say("Hi")
    await console.reaches("running")
    shown.open()
    await gate.reached()
    await eventually(lambda: any(each.get("seq") == 10 for each in before_the_drop))
    seen = {
        each["seq"]: each["data"]["text"] for each in before_the_drop if each["event"] == "token"
    }
    await expect(console.answers).to_have_text("".join(seen.values()))
    assert await console.answers.inner_text() != STORY
    await sockets[0].close()

    # The model is still held, so this text was pieced together from tokens.
    await expect(console.answers).to_have_text(STORY)
    assert [after for socket, after in subscriptions if socket == 2] == [10]


@BOTH_TRANSPORTS
async def test_a_reload_mid_answer_goes_on_with_the_exact_text(serve, open_console, sockets):
    half, end = Gate(), Gate()
    model = ScriptedModel(["Before. ", half, *slowly(STORY), end])
    console = await open_console((await serve({"chat": chat_graph(model)})).url, sockets=sockets)
    await console.say("Hi")
    await expect(console.answers).to_have_text("Before.")

    half.open()
    await console.page.reload()

    await expect(console.answers).to_have_text(f"Before. {STORY}")
    await expect(console.button("Stop")).to_be_visible()


@BOTH_TRANSPORTS
async def test_an_outage_shows_reconnecting_and_loses_nothing(serve, proxy, open_console, sockets):
    gate = Gate()
    model = ScriptedModel(["Before", gate, " and after"], echo)
    network = await proxy(await serve({"chat": chat_graph(model)}))
    console = await open_console(network.url, sockets=sockets)
    await console.say("Hi")
    await expect(console.answers).to_have_text("Before")

    network.refusing = True
    network.cut()
    await expect(console.page.get_by_text("Reconnecting…")).to_be_visible()
    await expect(console.button("Retry")).to_have_count(0)
    gate.open()
    await console.box.fill("Sent in the dark")
    await console.box.press("Enter")
    await expect(console.page.get_by_text("Waiting for a connection")).to_be_visible()
    await expect(console.turns).to_have_count(1)
    network.refusing = False

    await expect(console.answers).to_have_text(["Before and after", "You said: Sent in the dark"])
    await expect(console.page.get_by_text("Reconnecting…")).to_be_hidden()


async def test_a_half_edited_approval_outlasts_the_servers_restart(serve, open_console):
    agent, paid = paying(Call("pay", {"to": "Ada", "amount": 5}))
    server = await serve({"pay": agent})
    console = await open_console(server.url)
    await console.say("Pay Ada")
    await console.pick("Edit")
    await console.card.get_by_label("Amount").fill("3")

    await server.restart()
    await console.button("Approve with changes").click()

    await console.reaches("completed")
    assert paid == [("Ada", 3)]


async def test_a_message_written_to_a_dead_socket_starts_one_run(serve, proxy, open_console):
    model = ScriptedModel(echo)
    network = await proxy(await serve({"chat": chat_graph(model)}, heartbeat=0.5))
    console = await open_console(network.url)
    await expect(console.box).to_be_visible()

    network.black_hole()
    await console.say("Anyone there?")
    await console.reaches("completed")

    assert len(model.histories) == 1


@BOTH_TRANSPORTS
async def test_a_link_that_dies_mid_answer_is_noticed_with_no_heartbeat(
    serve, proxy, open_console, sockets
):
    gate = Gate()
    graph = chat_graph(ScriptedModel(["Before", gate, " and after"]))
    network = await proxy(await serve({"chat": graph}, heartbeat=3600))
    console = await open_console(network.url, sockets=sockets)
    await console.say("Hi")
    await expect(console.answers).to_have_text("Before")

    network.black_hole()
    gate.open()

    await expect(console.answers).to_have_text("Before and after")


async def test_events_that_expired_in_an_outage_come_as_a_snapshot(
    serve, proxy, open_console, open_wire
):
    gate = Gate()
    graph = chat_graph(ScriptedModel(["Before", gate, " and after"]))
    server = await serve({"chat": graph}, retention=0.01, poll_interval=0.05)
    network, wire = await proxy(server), await open_wire(server)
    console = await open_console(network.url)
    await console.say("Hi")
    await expect(console.answers).to_have_text("Before")
    [run] = (await wire.ask("list_runs"))["items"]

    async def expired():
        return (await wire.subscribe(run["run_id"], after=0)).all("snapshot")

    network.refusing = True
    network.cut()
    gate.open()
    await eventually(expired)
    network.refusing = False

    await expect(console.answers).to_have_text("Before and after")
    await console.go("History")
    await console.page.get_by_text("Events", exact=True).click()
    await expect(console.page.get_by_text("events have expired")).to_be_visible()


async def test_with_websockets_blocked_chat_stop_and_approval_work(serve, open_console):
    gate = Gate()
    agent, paid = paying(Call("pay", {"to": "Ada", "amount": 5}))
    graphs = {"chat": chat_graph(ScriptedModel("Hello", ["Half", gate])), "pay": agent}
    server = await serve(graphs, auth=by_name)
    console = await open_console(server.url, sockets=False, token="user-ada")

    await console.say("Hi")
    await console.reaches("completed")
    await console.say("Go on")
    await expect(console.answers).to_have_text(["Hello", "Half"])
    await console.button("Stop").click()
    await console.reaches("cancelled")

    await console.choose("pay")
    await console.say("Pay Ada")
    await console.button("Approve").click()
    await console.reaches("completed")
    assert paid == [("Ada", 5)]
    await expect(console.page.get_by_text("Connected by SSE")).to_be_visible()


async def test_the_bare_eventsource_example_streams_and_rejoins(static, serve, proxy, open_page):
    gate = Gate()
    model = ScriptedModel(["<b>Before</b>", gate, " and after"])
    network = await proxy(await serve({"chat": chat_graph(model)}))
    page = await open_page()
    await page.goto(f"{network.url}/eventsource.html")

    await page.get_by_label("Message").fill("Hi & bye")
    await page.keyboard.press("Enter")
    await expect(page.locator("#answer")).to_have_text("<b>Before</b>")
    network.cut()
    await expect(page.get_by_role("status")).to_have_text(re.compile("Reconnecting"))
    gate.open()

    await expect(page.get_by_role("status")).to_have_text("Done.")
    await expect(page.locator("#answer")).to_have_text("<b>Before</b> and after")
    assert [history[-1].text for history in model.histories] == ["Hi & bye"]
