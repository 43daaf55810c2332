"""Nothing that is typed in the chat is lost, sent twice, or left to the next user."""

import re

from playwright.async_api import expect

from runwire.access.identity import User
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.waiting import Gate
from tests.uploads.conftest import files_in

GIVE_FILE = """(box, [kind, name]) => {
  const data = new DataTransfer();
  data.items.add(new File([name], name, { type: "text/plain" }));
  const event = new Event(kind, { bubbles: true, cancelable: true });
  box.dispatchEvent(Object.assign(event, { clipboardData: data, dataTransfer: data }));
}"""


def unsent(console):
    return console.page.get_by_role("article", name="Unsent")


async def send(console, text):
    await console.box.fill(text)
    await console.box.press("Enter")


async def test_what_is_typed_outlives_navigation_and_signing_in_and_is_its_writers_alone(
    serve_demo, proxy, open_console
):
    users = {"first": "ada", "second": "ada", "other": "bob"}

    async def auth(token):
        return User(users[token]) if token in users else None

    network = await proxy(await serve_demo(auth=auth))
    console = await open_console(network.url, token="first")
    page, edited = console.page, console.page.get_by_label("Edited text")
    await console.choose("joke")
    await page.get_by_label("Topic", exact=True).fill("otters")
    await console.choose("support")
    await console.say("Hello")
    await console.reaches("completed")
    await console.button("Edit").click()
    await edited.fill("Hello, edited")
    await console.go("History")
    await console.go("Chat")
    url = page.url

    network.refusing = True
    network.cut()
    await expect(page.get_by_text("Reconnecting…")).to_be_visible()
    await send(console, "Sent in the dark")
    await console.box.fill("Half a thought")
    del users["first"]
    network.refusing = False
    await console.sign_in("other")
    await console.choose("joke")
    await expect(page.get_by_label("Topic", exact=True)).to_have_value("")
    await expect(page.get_by_text("No threads yet")).to_be_visible()
    await page.goto(url)
    del users["other"]
    await page.reload()
    await console.sign_in("second")

    assert page.url == url
    await expect(console.turns).to_have_text([re.compile("Hello, edited"), re.compile("the dark")])
    await expect(console.box).to_have_value("Half a thought")
    await console.choose("joke")
    await expect(page.get_by_label("Topic", exact=True)).to_have_value("otters")


async def test_a_waiting_message_can_be_changed_until_it_leaves_and_arrives_once(
    serve, open_console
):
    model, sockets, link = ScriptedModel(echo), [], {"state": "up"}
    server = await serve({"chat": chat_graph(model)})

    def relay(page_side):
        sockets.append(page_side)
        if link["state"] != "down":
            server_side = page_side.connect_to_server()
            server_side.on_message(lambda text: link["state"] == "deaf" or page_side.send(text))

    console = await open_console(
        server.url, before=lambda page: page.route_web_socket("**/ws", relay)
    )
    await console.say("One")
    await console.reaches("completed")
    link["state"] = "deaf"
    await send(console, "Two")
    await expect(unsent(console)).to_contain_text("can no longer be changed")
    await expect(unsent(console).get_by_role("button")).to_have_count(0)

    link["state"] = "down"
    await sockets[-1].close()
    await expect(console.page.get_by_text("Reconnecting…")).to_be_visible()
    await send(console, "Never mind")
    await console.button("Withdraw").click()
    await send(console, "Tree")
    await console.button("Edit", unsent(console)).click()
    await expect(console.box).to_have_value("Tree")
    await send(console, "Three")
    await console.page.reload()
    link["state"] = "up"
    await console.page.reload()

    await expect(console.answers).to_have_text([f"You said: {n}" for n in ("One", "Two", "Three")])
    await expect(unsent(console)).to_have_count(0)
    assert len(model.histories) == 3


async def test_a_message_sent_mid_answer_queues_and_stop_gives_it_back(serve, open_console):
    gate = Gate()
    model = ScriptedModel(["Half", Gate()], ["Slow", gate], echo)
    console = await open_console((await serve({"chat": chat_graph(model)})).url)
    await console.say("One")
    place = await console.button("Send").bounding_box()
    await console.say("Two")

    await console.button("Stop").click()
    await expect(console.box).to_have_value("Two")
    await expect(console.box).to_be_focused()
    await expect(console.button("Stop")).to_have_count(0)
    assert await console.button("Send").bounding_box() == place
    await console.box.press("Enter")
    await expect(console.answers.last).to_have_text("Slow")
    await send(console, "Three")
    await expect(console.turns.last).to_contain_text("Queued")
    gate.open()

    await expect(console.answers).to_have_text(["Half", "Slow", "You said: Three"])
    await expect(console.page.get_by_text("still busy")).to_have_count(0)


async def test_files_are_attached_by_button_paste_and_drop_and_stay_through_an_edit(
    serve, open_console
):
    model = ScriptedModel("I see", "I still see")
    console = await open_console(
        (await serve({"chat": chat_graph(model)}, max_upload_bytes=1024)).url
    )
    page, held = console.page, Gate()
    files = page.get_by_role("list", name="Attachments").get_by_role("listitem")

    # Firefox's driver can't close a chooser, and so sees no second one.
    async with page.expect_file_chooser() as choosing:
        await console.button("Attach files").click()
    chooser = await choosing.value

    async def choose(name, content):
        await chooser.set_files({"name": name, "mimeType": "text/plain", "buffer": content})

    async def hold(route):
        await held.wait()
        await route.continue_()

    await page.route(re.compile("filename=chosen"), hold)
    await console.box.fill("Look")
    await choose("chosen.txt", b"chosen")
    await expect(page.get_by_label("Uploading chosen.txt")).to_be_visible()
    await expect(console.button("Send")).to_be_disabled()
    held.open()
    await console.box.evaluate(GIVE_FILE, ["paste", "pasted.txt"])
    await console.box.evaluate(GIVE_FILE, ["drop", "dropped.txt"])
    await choose("large.txt", b"x" * 2048)
    await choose(f"{'long' * 70}.txt", b"refused")
    await expect(files).to_contain_text(["6 B", "10 B", "11 B", "Too large: 2 KiB", "filename"])
    await files.last.get_by_role("button").click()
    await console.button("Remove large.txt").click()
    await page.reload()
    await console.button("Send").click()
    await console.reaches("completed")

    await console.button("Edit").click()
    await console.button("Remove pasted.txt").click()
    await console.button("Send as a new branch").click()
    await expect(console.answers).to_have_text("I still see")
    await expect(console.box).to_be_focused()
    assert [files_in(history) for history in model.histories] == [
        [b"chosen", b"pasted.txt", b"dropped.txt"],
        [b"chosen", b"dropped.txt"],
    ]
