"""In the chat, any branch can be continued and any failure retried, and nothing goes unasked."""

import re

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from playwright.async_api import expect
from pydantic import create_model

from tests.browser.agents import paying
from tests.browser.console import by_name
from tests.steering.test_branches import before, branch
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, echo
from tests.support.turns import turn
from tests.support.waiting import Gate


async def test_an_old_branch_of_a_long_thread_stays_in_view_and_can_be_continued(
    serve, open_console, open_wire
):
    model = ScriptedModel(echo)
    server = await serve({"chat": chat_graph(model)})
    wire = await open_wire(server)
    old = [await turn(wire, f"Turn {n}", thread_id="t") for n in range(1, 57)]
    await branch(wire, "fork", from_run_id=old[1].id, message="Another 2")
    console = await open_console(f"{server.url}/#thread=t")
    page, previous = console.page, console.button("Previous branch")

    await previous.click()
    await expect(console.turns).to_have_count(56)
    await expect(console.turns.nth(1)).to_contain_text(re.compile("Turn 2.*Branch 1 of 2"))
    await expect(previous).to_be_in_viewport()
    await expect(previous).to_be_focused()
    assert page.url.endswith(f"run={old[1].id}")
    await page.reload()
    await expect(previous).to_be_in_viewport()

    await console.say("Turn 57")
    await expect(console.answers.last).to_have_text("You said: Turn 57")
    await expect(console.answers.last).to_be_in_viewport()
    assert len(model.histories[-1]) == 2 * 56 + 1
    await page.goto(f"{server.url}/#thread=t&run=gone")
    await page.reload()
    await expect(page.get_by_text("is not one of this thread")).to_be_visible()
    await console.button("Show earlier turns").click()
    await expect(console.turns.filter(has_text="Turn 37")).to_be_focused()


async def test_any_failure_names_its_step_and_can_be_retried_once(serve, open_console):
    refused = RuntimeError()
    refused.status_code = 400
    faults = [KeyError()]

    def look_up(state):
        if faults:
            raise faults.pop()

    model = ScriptedModel(refused, OSError(), "Second", "First")
    console = await open_console(
        (await serve({"chat": chain(look_up, ("answer", chat_node(model)))})).url
    )
    failures = console.page.get_by_role("article", name="Failure")
    await console.say("One")
    await expect(failures).to_contain_text("Failed in look_up")
    await expect(failures.get_by_role("link")).to_have_attribute("href", re.compile("^#run="))
    await console.say("Two")
    await expect(failures.last).to_contain_text(re.compile("could not answer.*Failed in answer"))

    await console.button("Retry").last.click()
    await expect(failures.last).to_contain_text("Try again")
    await console.button("Retry").last.click()
    await expect(console.answers).to_have_text("Second")
    await expect(console.log).not_to_contain_text("Try again")
    await expect(console.box).to_be_focused()

    await console.button("Retry").click()
    await expect(console.answers).to_have_text("First")
    await console.button("Previous branch").click()
    await expect(console.answers).to_have_text("Second")
    await expect(failures).to_have_count(0)


async def test_a_tool_that_failed_its_run_leaves_the_way_on_to_retry(serve, open_console):
    faults = [OSError()]

    @tool
    def pay() -> str:
        """Pay the bill."""
        if faults:
            raise faults.pop()
        return "Paid."

    agent = create_agent(ScriptedModel([Call("pay", {})], "Settled."), [pay])
    console = await open_console((await serve({"pay": agent})).url)
    await console.say("Pay it")
    await console.button("Retry").click()

    await expect(console.answers).to_have_text("Settled.")
    await expect(console.tools.first).to_contain_text("Failed")
    await expect(console.log).not_to_contain_text("regenerate the answer")


async def test_a_long_input_form_keeps_run_stop_and_the_focused_field_in_view(serve, open_console):
    gate = Gate()

    async def work(state):
        await gate.wait()

    survey = create_model("Survey", **{f"answer_{number}": (str, "") for number in range(12)})
    state = create_model("State", __base__=survey, score=(int, 0))
    builder = StateGraph(state, input_schema=survey).add_node(work).add_edge(START, "work")
    console = await open_console((await serve({"survey": builder})).url)
    fields = console.page.get_by_role("textbox")
    await expect(fields).to_have_count(12)
    await expect(console.button("Run")).to_be_in_viewport(ratio=1)

    await console.button("Run").click()

    await expect(console.button("Stop")).to_be_in_viewport(ratio=1)
    for field in await fields.all():
        await field.focus()
        box, stop = await field.bounding_box(), await console.button("Stop").bounding_box()
        assert box["y"] + box["height"] <= stop["y"]
    gate.open()


async def test_a_replay_shows_and_regenerates_from_what_it_ran_with(
    serve_demo, open_console, open_wire
):
    server = await serve_demo()
    wire, cats = await open_wire(server), {"topic": "cats"}
    await branch(wire, "start", thread_id="t", graph="joke", input=cats, metadata={"input": cats})
    await branch(wire, "replay", **await before(wire, "generate_joke"), update={"topic": "tax"})
    console = await open_console(f"{server.url}/#thread=t")

    await console.button("Regenerate").click()

    await expect(console.log).to_contain_text(re.compile("Topictax.*about tax.*Branch 3 of 3"))
    await expect(console.log).not_to_contain_text("cats")
    await expect(console.page.get_by_label("Topic", exact=True)).to_be_focused()
    await console.go("View run")
    await expect(console.log).to_have_count(0)
    await expect(console.page.get_by_role("main")).to_contain_text("Topictax")


async def test_parallel_steps_each_have_a_line_that_stays(serve, open_console):
    gates = {"flights": Gate(), "hotels": Gate()}
    builder = StateGraph(MessagesState)
    for name, gate in gates.items():

        async def search(state, name=name, gate=gate):
            get_stream_writer()({"message": f"Searching {name}"})
            await gate.wait()
            get_stream_writer()({"message": f"Found {name}"})

        builder.add_node(name, search).add_edge(START, name)
    console = await open_console((await serve({"trip": builder})).url)
    lines = console.log.get_by_role("list", name="Steps").get_by_role("listitem")

    await console.say("Plan it")
    await expect(lines).to_contain_text(["Searching flights", "Searching hotels"])
    gates["hotels"].open()
    await expect(lines).to_contain_text(["Running: Searching flights", "Done: Found hotels"])
    gates["flights"].open()
    await console.reaches("completed")
    await console.page.reload()
    await expect(lines).to_contain_text(["Found flights", "Found hotels"])


async def test_what_would_withdraw_an_approval_or_stop_anothers_run_asks_first(
    serve, open_console, open_wire
):
    agent, paid = paying(Call("pay", {"to": "Ada", "amount": 5}))
    slow = chat_graph(ScriptedModel(["Half", Gate()]))
    server = await serve({"pay": agent, "slow": slow}, auth=by_name, default_graph="pay")
    console = await open_console(server.url, token="user-ada runwire:admin")
    dialog, first = console.page.get_by_role("dialog"), console.turns.first

    async def think_again(*buttons):
        for button in buttons:
            await button.click()
        await expect(dialog).to_contain_text("Withdraw the waiting approval?")
        await console.button("Go back").click()
        await console.reaches("waiting_for_approval")

    await console.say("Pay Ada")
    await console.reaches("waiting_for_approval")
    await console.box.fill("Pay her again")
    await think_again(console.button("Stop"))
    await think_again(console.button("Send"))
    await console.button("Send").click()
    await console.button("Withdraw and send").click()
    await expect(console.cards).to_have_count(2)
    await expect(console.box).to_be_focused()
    await think_again(console.button("Regenerate"))
    await think_again(console.button("Edit", first), console.button("Send as a new branch"))
    assert paid == []

    run = await (await open_wire(server, token="user-bob")).start(graph="slow", message="Hi")
    await console.page.goto(f"{server.url}/#thread={run.thread_id}")
    await expect(console.answers).to_have_text("Half")
    await console.button("Stop").click()
    await expect(dialog).to_contain_text("Stop bob")
    await console.button("Stop it").click()
    await console.reaches("cancelled")


async def test_a_refusal_for_a_busy_thread_goes_when_the_thread_is_free(
    serve, open_console, open_wire
):
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel("One", [gate, "Two"]))})
    wire = await open_wire(server)
    await turn(wire, "First", thread_id="t")
    held = []

    def hold_forks(page_side):
        server_side = page_side.connect_to_server()

        def up(text):
            if '"fork"' in text:
                held.append(lambda: server_side.send(text))
            else:
                server_side.send(text)

        page_side.on_message(up)

    console = await open_console(
        f"{server.url}/#thread=t", before=lambda page: page.route_web_socket("**/ws", hold_forks)
    )
    await console.button("Regenerate").click()
    await wire.start(thread_id="t", message="From another device")
    await expect(console.turns).to_have_count(2)
    held.pop()()
    await expect(console.log.get_by_role("alert")).to_contain_text("still busy")
    gate.open()
    await expect(console.log.get_by_role("alert")).to_have_count(0)
