"""The dashboard as an operator uses it: finding, counting, cancelling and scheduling."""

import re
import time
from datetime import UTC, datetime

import pytest
from langgraph_sdk import get_client
from playwright.async_api import expect

from runwire import Policy, ToolPolicy
from tests.browser.agents import paying
from tests.browser.console import by_name
from tests.recovery.databases import rows
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel, Usage
from tests.support.waiting import Gate

ADMIN = "user-root runwire:admin"


@pytest.fixture
async def server(serve):
    def reply(history):
        said = history[-1].text
        if said.startswith("Hold"):
            return ["Working ", Gate()]
        return ValueError("boom") if said == "Fail" else ["Done", Usage(3, 5)]

    graphs = {
        "chat": chat_graph(ScriptedModel(reply)),
        "pay": paying(Call("pay", {"to": "Ada", "amount": 5}))[0],
    }
    policy = Policy(tools={"pay": ToolPolicy(action="Pay out", required_scope="payments")})
    return await serve(graphs, by_name, default_graph="chat", policy={"pay": policy})


async def ended(wire, message, **fields):
    run = await wire.start(message=message, **fields)
    await run.ended()
    return run


def backdate(sqlite_url, run, to):
    times = f"created_at = {to}, updated_at = {to}, ended_at = {to}"
    rows(sqlite_url, f"UPDATE runwire_runs SET {times} WHERE id = '{run.id}'")


async def test_runs_are_found_exactly_by_filters_that_are_in_the_url(
    server, open_console, open_wire, sqlite_url
):
    ann, joanna = [await open_wire(server, token=f"user-{name}") for name in ("ann", "joanna")]
    failed = await ended(ann, "Fail")
    await (await ann.start("fork", from_run_id=failed.id, message="Edited")).completed()
    await ended(joanna, "Hello", run_id="planned")
    backdate(sqlite_url, failed, time.time() - 40 * 86_400)
    console = await open_console(f"{server.url}/#dashboard", token=ADMIN)
    page = console.page
    titles, search = console.rows.get_by_role("link"), page.get_by_label("Find by owner or id")
    await expect(titles).to_have_text(["Hello", "Edited"])

    await search.fill("ann")
    await expect(titles).to_have_text(["Edited"])
    await expect(console.button("All 1")).to_be_visible()
    await search.fill(failed.all("error")[0]["trace_id"])
    await expect(titles).to_have_text(["Fail"])

    await search.fill("ann")
    await page.get_by_label("Period").select_option("All time")
    await page.get_by_label("Graph").select_option("chat")
    await console.button("Failed 1").click()
    await page.reload()
    await titles.filter(has_text="Fail").click()
    await expect(page).to_have_url(re.compile(f"#run={failed.id}$"))
    await page.go_back()
    await expect(console.button("Failed 1")).to_have_attribute("aria-pressed", "true")
    await expect(search).to_have_value("ann")
    await expect(page.get_by_label("Graph")).to_have_value("chat")
    await expect(titles).to_have_text(["Fail"])


async def test_plots_are_read_by_keyboard_in_local_time_and_the_hour_moves(
    server, open_console, open_wire, sqlite_url
):
    wire = await open_wire(server, token="user-ann")
    now = datetime(2026, 5, 2, 10, 0, 30, tzinfo=UTC)
    for message, minutes_ago in (("Hello", 2), ("Fail", 2), ("Hello", 50)):
        backdate(sqlite_url, await ended(wire, message), now.timestamp() - 60 * minutes_ago)
    console = await open_console(
        f"{server.url}/#dashboard&period=hour",
        token="user-ann",
        timezone_id="Asia/Kathmandu",
        before=lambda page: page.clock.install(time=now),
    )
    page = console.page
    tokens = page.get_by_role("figure", name="Tokens")
    await expect(tokens).to_contain_text("6 in, 10 out")
    await expect(page.get_by_role("figure", name="first token")).to_contain_text("median")

    failures = page.get_by_role("slider", name="Failures")
    await failures.press("ArrowLeft")
    spoken = re.compile(r"^3:42\W+3:43\sPM: 1, 50% of runs$")
    await expect(failures).to_have_attribute("aria-valuetext", spoken)

    await page.clock.fast_forward("20:00")
    await expect(console.button("Completed 1")).to_be_visible()
    await expect(console.rows).to_have_count(2)
    await expect(tokens).to_contain_text("3 in, 5 out")


@pytest.mark.parametrize("width", [375, 1280])
async def test_rows_stay_under_the_pointer_and_anothers_run_is_cancelled_only_after_asking(
    server, open_console, open_wire, width
):
    ann = await open_wire(server, token="user-ann")
    first, second = [await ann.start(message=f"Hold {number}") for number in (1, 2)]
    viewport = {"width": width, "height": 1600}
    url = f"{server.url}/#dashboard&status=active"
    console = await open_console(url, token=ADMIN, viewport=viewport)
    titles, dialog = console.rows.get_by_role("link"), console.page.get_by_role("dialog")
    cancel = console.button("Cancel", console.rows.filter(has_text="Hold 1"))
    await cancel.hover()
    place = await cancel.bounding_box()

    await ann.ask("cancel", run_id=second.id)
    await ann.start(message="Hold 3")
    await (await ann.start(graph="pay", message="Pay")).waiting()
    await expect(console.card).to_be_attached()
    await expect(console.button("Show 1 new row")).to_be_visible()
    await expect(console.rows.first).to_contain_text("Cancelled")
    assert await cancel.bounding_box() == place

    await cancel.click()
    await expect(dialog).to_contain_text(re.compile("Cancel ann\u2019s run.*Hold 1"))
    assert (await ann.ask("get_run", run_id=first.id))["status"] == "running"
    await console.button("Cancel run").click()
    await first.until(lambda: first.all("cancelled"))
    await expect(titles.filter(has_text="Hold 1")).to_be_focused()
    await console.button("Active 1").click()
    await expect(titles).to_have_text(["Hold 3"])


async def test_a_reviewers_counts_are_true_after_a_decision_and_after_a_cancel(
    server, open_console, open_wire
):
    reviewer = await open_console(f"{server.url}/#dashboard", token="user-rae payments")
    owner = await open_console(f"{server.url}/#dashboard", token="user-ann")
    ann = await open_wire(server, token="user-ann")

    for ending in ("Completed 1", "Cancelled 1"):
        await ann.start(graph="pay", message="Pay Ada")
        await expect(reviewer.rows).to_contain_text(re.compile("Waiting.*Pay out"))
        if ending == "Completed 1":
            await reviewer.button("Approve").click()
        else:
            await owner.button("Cancel").click()
            await expect(owner.page.get_by_role("dialog")).to_contain_text("withdraws the approval")
            await owner.button("Cancel run").click()
        await expect(owner.button(ending)).to_be_visible()
        await expect(reviewer.button("All 0")).to_be_visible()
        await expect(reviewer.rows).to_have_count(0)


async def test_crons_and_delayed_runs_are_scheduled_and_not_active(server, open_console):
    token = "user-ann runwire:state:read"
    given = {"messages": [{"role": "user", "content": "Stretch"}]}
    headers = {"Authorization": f"Bearer {token}"}
    async with get_client(url=f"{server.url}/langgraph", api_key=None, headers=headers) as sdk:
        await sdk.crons.create("chat", schedule="0 3 1 7 *", input=given)
        await sdk.threads.create(thread_id="t")
        await sdk.runs.create("t", "chat", input=given, after_seconds=7200)
        console = await open_console(f"{server.url}/#thread=t", token=token, timezone_id="UTC")
        await console.go("a run is scheduled")
        await expect(console.page.get_by_role("region", name="Overview")).to_contain_text("Due")
        await console.go("Dashboard")
        await console.button("Scheduled 2").click()
        await expect(console.button("Active 0")).to_be_visible()
        listed = console.page.get_by_role("region", name="Scheduled").get_by_role("listitem")
        await expect(listed).to_have_text(
            [re.compile(r"Jul 1, \d+, 3:00\sAM"), re.compile("Delayed.*Stretch.*Due in 2h")]
        )

        await console.button("Pause").click()
        await expect(listed.first).to_contain_text("Paused")
        assert len(await sdk.crons.search(enabled=False)) == 1
        await console.button("Cancel").click()
        await console.button("Cancel run").click()
        await expect(console.button("Cancelled 1")).to_be_visible()
        await console.button("Delete cron").click()
        await console.button("Delete cron", console.page.get_by_role("dialog")).click()
        await expect(console.button("Scheduled 0")).to_be_visible()
