import re

from langgraph.config import get_stream_writer
from playwright.async_api import expect

from runwire import Policy
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, Think, echo
from tests.support.waiting import Gate


async def test_markdown_streams_and_stop_keeps_what_was_said(serve, open_console):
    gate = Gate()
    model = ScriptedModel(["Some **bold** words", gate, " and more"], "A second answer")
    console = await open_console((await serve({"chat": chat_graph(model)})).url)

    await console.say("Hi")
    await expect(console.answers.locator("strong")).to_have_text("bold")
    await console.button("Stop").click()
    await console.reaches("cancelled")
    await gate.abandoned()
    await console.say("Again")

    await expect(console.answers).to_have_text(["Some bold words", "A second answer"])
    await expect(console.turns.first).to_contain_text("Stopped")


async def test_enter_sends_except_with_shift_or_while_composing(serve, open_console, browser_name):
    model = ScriptedModel(echo)
    console = await open_console((await serve({"chat": chat_graph(model)})).url)
    await console.box.click()
    keyboard = console.page.keyboard

    if browser_name == "chromium":
        devtools = await console.page.context.new_cdp_session(console.page)
        composing = {"text": "にほん", "selectionStart": 3, "selectionEnd": 3}
        await devtools.send("Input.imeSetComposition", composing)
        await devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
        await keyboard.insert_text("日本")
    else:
        # Firefox's driver has no input method, so the event that one would cause is made here.
        await keyboard.insert_text("日本")
        await console.box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    await keyboard.press("Shift+Enter")
    await keyboard.type("two")
    await keyboard.press("Enter")
    await console.reaches("completed")

    assert [history[-1].text for history in model.histories] == ["日本\ntwo"]
    await expect(console.box).to_be_focused()
    await expect(console.box).to_have_value("")


async def test_thinking_and_progress_are_shown_apart_from_the_answer(serve, open_console):
    searching, thinking = Gate(), Gate()
    model = ScriptedModel([Think("Hmm, let me see."), thinking, "Found it."])

    async def work(state):
        get_stream_writer()({"message": "Searching", "current": 1, "total": 4})
        await searching.wait()
        return {"messages": [await model.ainvoke(state["messages"])]}

    server = await serve({"chat": chain(work)}, policy={"chat": Policy(reasoning=True)})
    console = await open_console(server.url)
    await console.say("Hi")
    await expect(console.log).to_contain_text("Searching")
    await expect(console.log.get_by_role("progressbar")).to_have_attribute("max", "4")
    searching.open()
    await expect(console.log).to_contain_text("Thinking…")
    thinking.open()

    await expect(console.answers).to_have_text("Found it.")
    await console.log.get_by_text("Reasoning").click()
    await expect(console.log.get_by_text("Hmm, let me see.")).to_be_visible()


async def test_edit_and_regenerate_make_branches_that_stay_readable(serve, open_console):
    model = ScriptedModel("One", "Two", "Three", "Four")
    console = await open_console((await serve({"chat": chat_graph(model)})).url)
    await console.say("First")
    await console.reaches("completed")
    await console.say("Second")
    await console.reaches("completed")

    await console.button("Regenerate").first.click()
    await expect(console.answers).to_have_text(["Three"])
    await console.button("Edit").click()
    await console.page.get_by_label("Edited text").fill("First, edited")
    await console.page.keyboard.press("Enter")
    await expect(console.answers).to_have_text(["Four"])
    await expect(console.log).to_contain_text(re.compile("First, edited.*Branch 3 of 3"))

    await console.button("Previous branch").click()
    await expect(console.log).to_contain_text("Branch 2 of 3")
    await console.button("Previous branch").click()
    await expect(console.answers).to_have_text(["One", "Two"])
    await expect(console.page.get_by_text("This is an earlier branch")).to_be_visible()
    await console.button("Go to the latest").click()
    await expect(console.answers).to_have_text(["Four"])


async def test_a_failed_run_offers_retry_and_does_not_look_like_a_lost_connection(
    serve, open_console
):
    model = ScriptedModel(RuntimeError("secret at /srv/app.py"), "Better now")
    console = await open_console((await serve({"chat": chat_graph(model)})).url)
    await console.say("Hi")
    await console.reaches("failed")
    await expect(console.page.locator("body")).not_to_contain_text(re.compile("secret|Reconnect"))

    await console.button("Retry").click()
    await expect(console.answers).to_have_text("Better now")
    await expect(console.button("Retry")).to_have_count(0)


async def test_a_failing_tool_says_what_to_do_and_nothing_private(serve_demo, open_console):
    console = await open_console((await serve_demo()).url)
    await console.say("Where is order A1013?")
    await console.reaches("completed")

    await expect(console.tools).to_contain_text(re.compile("did not answer.*Failed.*ask again"))
    html = await console.log.inner_html()
    assert not re.search(r"Traceback|\.py|billing-db|customer@example\.com|4242", html)
    assert "A1013" not in await console.tools.inner_text()


async def test_a_long_thread_is_read_a_page_at_a_time(serve, open_console, open_wire):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))})
    wire = await open_wire(server)
    for number in range(22):
        await (await wire.start(thread_id="long / ü&#", message=f"{number}")).completed()

    console = await open_console(server.url)
    await console.page.get_by_role("list", name="Threads").get_by_role("link").click()
    await expect(console.turns).to_have_count(20)
    await console.button("Show earlier turns").click()
    await expect(console.turns).to_have_count(22)
    await console.say("22")

    await expect(console.answers).to_have_text([f"You said: {number}" for number in range(23)])
    await expect(console.answers.last).to_be_in_viewport()


async def test_another_tab_sees_new_turns_and_the_threads_deletion(serve, open_console):
    console = await open_console((await serve({"chat": chat_graph(ScriptedModel(echo))})).url)
    await console.say("One")
    await console.reaches("completed")
    other = await open_console(console.page.url)
    await console.say("Two")
    await expect(other.answers).to_have_text(["You said: One", "You said: Two"])
    await console.reaches("completed")

    await console.button("Delete thread").click()
    await console.button("Delete").click()
    for each in (console, other):
        await expect(each.page.get_by_text("No threads yet")).to_be_visible()
        await expect(each.log).to_have_count(0)
