"""Pages here ignore the Content-Security-Policy, so that it can't cover for the console's code."""

import re

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph.ui import push_ui_message
from langgraph.types import interrupt
from playwright.async_api import expect

from runwire import Policy, ToolPolicy
from tests.support.graphs import chain, chat_graph
from tests.support.model import Call, ScriptedModel

HTML = "<img src=x onerror=alert(1)><script>alert(2)</script><svg onload=alert(3)></svg>"
MARKDOWN = f"""\
{HTML}

<iframe srcdoc="<script>alert(4)</script>"></iframe> <a href="javascript:alert(5)">raw</a>

[plain](javascript:alert(6)) [cased](JaVaScRiPt:alert(7)) [coded](&#106;avascript:alert(8))
[tabbed](<java\tscript:alert(9)>) [data](data:text/html,x) <javascript:alert(10)> [by name][ref]
[inside](/chat?message=x) [schemeless](//localhost/x) ![bad](javascript:alert(11))

[fine](http://localhost/fine) ![chart](http://localhost/pixel.png?secret)

[ref]: javascript:alert(12)
"""


@pytest.fixture
def open_unguarded(open_console):
    return lambda server: open_console(server.url, bypass_csp=True)


async def check_inert(page):
    drawn = "main svg:not(.lucide, .plot-bars > svg)"
    markup = f"main :is(img, script, iframe, [onerror], [onload], [style]), {drawn}"
    await expect(page.locator(markup)).to_have_count(0)
    await expect(
        page.locator("main a:not([href^='#'], [href^='http://localhost/'])")
    ).to_have_count(0)


async def test_markdown_builds_no_html_drops_unsafe_urls_and_fetches_nothing(serve, open_unguarded):
    console = await open_unguarded(await serve({"chat": chat_graph(ScriptedModel(MARKDOWN))}))
    requests = []
    console.page.on("request", lambda request: requests.append(request.url))
    await console.say(HTML)
    await console.reaches("completed")

    await expect(console.answers).to_contain_text(HTML)
    links = console.answers.get_by_role("link")
    await expect(links).to_have_text(["fine", "Image: chart"])
    await expect(links.first).to_have_attribute("rel", "noopener noreferrer nofollow")
    await check_inert(console.page)
    assert not [url for url in requests if "pixel" in url]


async def test_a_tools_summary_form_and_components_stay_text_in_every_view(serve, open_unguarded):
    @tool
    def search(query: str) -> str:
        """Search."""
        sources = [{"title": HTML, "url": "javascript:alert(1)", "snippet": HTML}]
        order = {"order_id": HTML, "status": HTML, "items": [], "total": 1, "currency": "USD"}
        smuggled = {"dangerouslySetInnerHTML": {"__html": HTML}, "style": {"color": "red"}}
        push_ui_message("source_list", {"sources": sources}, state_key=None)
        push_ui_message("order_card", order | smuggled, state_key=None)
        fields = [
            {"name": "__proto__", "label": HTML, "type": "text", "default": HTML},
            {"name": "pick", "label": "Pick", "type": "select", "options": [HTML]},
        ]
        interrupt({"form_type": HTML, "title": HTML, "context": {HTML: MARKDOWN}, "fields": fields})
        return "Nothing."

    agent = create_agent(ScriptedModel(Call("search", {"query": HTML}), "Done"), [search])
    policy = Policy(tools={"search": ToolPolicy(summary="{query}", target="{query}")})
    console = await open_unguarded(await serve({"chat": agent}, policy={"chat": policy}))
    await console.say("Hi")

    for part in (console.tools, console.card, console.log.get_by_role("article", name="Sources")):
        await expect(part).to_contain_text(HTML)
    await expect(console.log.get_by_role("heading", name=f"Order {HTML}")).to_be_visible()
    await check_inert(console.page)

    await console.go("History")
    await console.page.get_by_text("Events", exact=True).click()
    await expect(console.page.get_by_role("list", name="Events")).to_contain_text("<img src=x")
    await check_inert(console.page)

    await console.go("Dashboard")
    await expect(console.rows).to_contain_text(HTML)
    await check_inert(console.page)
    await console.button("Approve").click()
    await expect(console.rows).to_contain_text("Completed")


async def test_unknown_components_and_bad_props_give_a_placeholder(serve, open_unguarded):
    order = {"order_id": "A", "status": "new", "items": [], "total": 1, "currency": "dollars"}
    pushed = {"script": {}, "constructor": {}, "order_card": order, "source_list": {"sources": 1}}

    def draw(state):
        for name, props in pushed.items():
            push_ui_message(name, props, state_key=None)
        return {"messages": [("assistant", "Still here")]}

    console = await open_unguarded(await serve({"chat": chain(draw)}))
    await console.say("Hi")
    await expect(console.answers).to_have_text("Still here")
    await expect(console.log.locator(".placeholder code")).to_have_text(list(pushed))


async def test_markdown_nested_beyond_reason_costs_only_its_formatting(serve, open_unguarded):
    model = ScriptedModel("- " * 20_000 + "deep", "Shallow")
    console = await open_unguarded(await serve({"chat": chat_graph(model)}))
    await console.say("Hi")
    await console.reaches("completed")
    await console.say("Again")
    await expect(console.answers).to_have_text([re.compile("deep"), "Shallow"])
