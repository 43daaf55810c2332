"""A turn leaves the page once, wherever the server's reply falls among React's tasks."""

import json

from playwright.async_api import expect

from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.waiting import eventually

# React posts each task through a `MessageChannel`.
HOLD_TASKS = """() => {
  const { postMessage } = MessagePort.prototype;
  window.held = [];
  MessagePort.prototype.postMessage = function (message) {
    held.push(() => postMessage.call(this, message));
  };
  window.letGo = () => {
    MessagePort.prototype.postMessage = postMessage;
    for (const task of held) task();
  };
}"""
BUSY = {"code": "thread_busy", "message": "Busy", "retryable": False}


async def test_a_turn_that_is_refused_just_after_a_render_is_not_sent_again(serve, open_console):
    sockets, starts, listings = [], [], []

    def relay(page_side):
        sockets.append(page_side)
        server_side = page_side.connect_to_server()

        def up(text):
            frame = json.loads(text)
            if len(sockets) > 1 and frame["command"] == "start":
                starts.append(frame)
            elif len(sockets) > 1 and frame["command"] == "list_graphs":
                listings.append(lambda: server_side.send(text))
            else:
                server_side.send(text)

        page_side.on_message(up)

    server = await serve({"chat": chat_graph(ScriptedModel(echo))})
    console = await open_console(
        server.url, before=lambda page: page.route_web_socket("**/ws", relay)
    )
    page = console.page
    await console.say("One")
    await console.reaches("completed")
    await sockets[-1].close()
    await eventually(lambda: listings, "the graphs to be listed again")
    await console.box.fill("Two")
    await console.box.press("Enter")
    await eventually(lambda: starts, "the turn to leave")

    # The list of graphs is drawn in one task, and its effects wait for the next.
    await page.evaluate(HOLD_TASKS)
    listings[0]()
    await page.wait_for_function("() => held.length > 0", polling=50)
    await page.evaluate("held.shift()()")
    await page.wait_for_function("() => held.length > 0", polling=50)
    sockets[-1].send(json.dumps([{"event": "nack", "id": starts[0]["id"], "data": BUSY}]))

    await expect(page.get_by_role("article", name="Unsent")).to_contain_text("Not sent")
    await page.evaluate("letGo()")
    assert len(starts) == 1
