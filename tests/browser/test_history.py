import re

from playwright.async_api import expect

from tests.browser.console import by_name
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo


async def open_checkpoint(console, title):
    await console.go("History")
    await console.page.get_by_text(title).last.click()


async def test_editing_a_checkpoints_state_makes_a_branch(serve_demo, open_console):
    console = await open_console((await serve_demo()).url)
    await console.choose("joke")
    await console.page.get_by_label("Topic", exact=True).fill("cats")
    await console.button("Run").click()
    await console.reaches("completed")

    await open_checkpoint(console, "Before generate_joke")
    await expect(console.page.get_by_role("figure")).to_contain_text("cats on a Monday morning")
    await console.button("Edit and branch").click()
    await console.page.get_by_label("Topic", exact=True).fill("owls")
    await console.button("Start the branch").click()

    output = console.log.get_by_role("article", name="Output")
    await expect(output).to_contain_text("a joke about owls")
    await console.button("Previous branch").click()
    await expect(output).to_contain_text("a joke about cats")


async def test_a_conversation_replays_as_it_was_or_with_its_last_message_edited(
    serve, open_console
):
    model = ScriptedModel(echo)
    console = await open_console((await serve({"chat": chat_graph(model)})).url)
    await console.say("Hi")
    await console.reaches("completed")

    await open_checkpoint(console, "Before chat")
    await console.button("Replay").click()
    await expect(console.log).to_contain_text(re.compile("You said: Hi.*Branch 2 of 2"))
    await console.reaches("completed")

    await open_checkpoint(console, "Before chat")
    await console.button("Edit and branch").click()
    await console.page.get_by_label("Last message").fill("Bye")
    await console.button("Start the branch").click()
    await expect(console.answers).to_have_text("You said: Bye")
    assert [message.text for message in model.histories[-1]] == ["Bye"]


async def test_a_failed_run_is_shown_as_failed_and_an_input_without_the_last_answer(
    serve, open_console
):
    model = ScriptedModel("It has **shipped**.", OSError())
    console = await open_console((await serve({"chat": chat_graph(model)})).url)
    for status in ("completed", "failed"):
        await console.say("Hi")
        await console.reaches(status)

    await console.go("History")

    failed, completed = (console.page.locator(".history-run").nth(index) for index in (0, 1))
    await expect(failed).to_contain_text(re.compile("Failed in chat.*Repaired after the failure"))
    await expect(failed).not_to_contain_text("shipped")
    await expect(completed).to_contain_text(re.compile("Completed.*It has shipped"))


async def test_a_runs_events_are_listed_from_the_first(serve, open_console, open_wire):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))})
    run = await (await open_wire(server)).start(message="Hi", modes=["values"])
    await run.completed()

    for sockets in (True, False):
        url = f"{server.url}/#thread={run.thread_id}&history"
        page = (await open_console(url, sockets=sockets)).page
        await page.get_by_text("Events", exact=True).click()
        names = page.get_by_role("list", name="Events").locator("strong")
        await expect(names).to_have_text(run.names)


async def test_controls_that_a_scope_does_not_allow_are_absent(serve, open_console, open_wire):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))}, auth=by_name)
    run = await (await open_wire(server, token="user-ada")).start(message="Hi")
    await run.completed()

    for scope, states, replays in [("", 0, 0), ("state:read", 1, 0), ("state:write", 1, 1)]:
        url = f"{server.url}/#thread={run.thread_id}"
        console = await open_console(url, token=f"user-ada runwire:{scope}")
        await open_checkpoint(console, "Before chat")
        await expect(console.page.get_by_text("Parent", exact=True)).to_be_visible()
        await expect(console.page.get_by_role("figure")).to_have_count(states)
        await expect(console.button("Replay")).to_have_count(replays)
        await expect(console.button("Edit and branch")).to_have_count(replays)
