import re

import pytest
from playwright.async_api import expect

from tests.browser.console import by_name
from tests.security.handlers import by_team
from tests.security.tokens import mint


async def test_an_ordinary_user_takes_each_demo_from_start_to_result(serve_demo, open_console):
    console = await open_console((await serve_demo(auth=by_name)).url, token="user-ada")
    page, log = console.page, console.log
    output = log.get_by_role("article", name="Output")

    await console.say("Where is order A1001?")
    await expect(log.get_by_role("article", name="Order A1001")).to_contain_text("$129.50")
    await console.reaches("completed")
    await console.say("Refund it")
    await console.button("Approve refund").click()
    await expect(console.answers.last).to_contain_text("Refunded $129.50")

    await console.choose("research")
    await console.say("How do clients resume a stream?")
    await expect(log.get_by_role("article", name="Sources").get_by_role("link")).to_have_count(3)
    await console.reaches("completed")

    await console.choose("review")
    await page.get_by_label("Topic", exact=True).fill("naps")
    await console.button("Run").click()
    await console.card.get_by_role("textbox").fill("Shorter")
    await console.pick("Reject")
    await console.button("Reject").click()
    await expect(console.card).to_contain_text("Revised for: Shorter")
    await console.button("Approve").click()
    await expect(output).to_contain_text(re.compile("A second look at naps.*PublishedYes"))

    await console.choose("joke")
    await page.get_by_label("Topic", exact=True).fill("cats")
    await console.button("Run").click()
    await expect(output).to_contain_text("I wrote a joke about cats")
    await expect(page.get_by_role("list", name="Threads").get_by_role("link")).to_have_count(4)


@pytest.mark.parametrize("sockets", [True, False], ids=["websocket", "sse"])
async def test_a_bad_token_is_named_a_pasted_one_works_and_signing_out_forgets_it(
    serve_demo, open_console, sockets
):
    server = await serve_demo(auth=by_name)
    console = await open_console(server.url, sockets=sockets, token="wrong")
    await expect(console.page.get_by_role("alert")).to_contain_text("refused")

    await console.sign_in("  Bearer user-ada ")
    await expect(console.page.get_by_text("ada", exact=True)).to_be_visible()
    await console.button("Sign out").click()
    await expect(console.page.get_by_label("Token")).to_be_visible()
    assert await console.page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize("sockets", [True, False], ids=["websocket", "sse"])
async def test_a_projects_handlers_say_whose_threads_the_console_shows(
    serve_demo, open_console, sockets
):
    server = await serve_demo(auth=by_team())
    ann, bob, eve = [
        await open_console(server.url, sockets=sockets, token=mint(name, team=team))
        for name, team in [("ann", 1), ("bob", 1), ("eve", 2)]
    ]
    await ann.say("Where is order A1001?")
    await ann.reaches("completed")
    await eve.say("What is your return policy?")

    bobs, eves = (each.page.get_by_role("list", name="Threads") for each in (bob, eve))
    await expect(eves.get_by_role("link")).to_have_text([re.compile("return policy")])
    await expect(bobs.get_by_role("link")).to_have_text([re.compile("order A1001")])
    await bobs.get_by_role("link").click()
    await expect(bob.log.get_by_role("article", name="Order A1001")).to_be_visible()
    await bob.say("Refund it")
    await bob.button("Approve refund").click()
    await expect(ann.answers.last).to_contain_text("Refunded $129.50")


async def test_the_dashboard_works_for_someone_who_may_not_list_the_graphs(
    serve_demo, open_console, open_wire
):
    auth = by_team()

    @auth.on.assistants
    async def hide(ctx, value):
        return False

    server, token = await serve_demo(auth=auth), mint("ann", team=1)
    run = await (await open_wire(server, token=token)).start(message="Refund order A1001")
    await run.waiting()
    console = await open_console(server.url, token=token)
    await expect(console.page.get_by_role("alert")).to_contain_text("assistants.search")
    await console.page.get_by_role("link", name="Dashboard").click()
    await console.button("Approve refund").click()
    await run.completed()
