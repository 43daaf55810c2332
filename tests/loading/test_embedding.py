"""Runwire inside someone else's aiohttp application."""

from types import SimpleNamespace

from aiohttp import web

from runwire import Settings, create_app
from runwire.app import drain
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel


async def test_it_works_under_a_prefix_and_leaves_the_hosts_routes_alone(
    sqlite_url, stack, connect, http
):
    async def echo(request):
        return web.Response(text=await request.text())

    graph = chat_graph(ScriptedModel("Hello there"))
    gateway = create_app({"chat": graph}, auth=None, settings=Settings(database=sqlite_url))
    site = web.Application()
    site.router.add_post("/echo", echo)
    site.add_subapp("/agents", gateway)
    runner = web.AppRunner(site)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    stack.push_async_callback(drain, gateway)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"

    wire = await connect(SimpleNamespace(url=f"{url}/agents"))
    assert (await (await wire.start(message="Hi")).completed())["answer"] == "Hello there"
    foreign = {"Origin": "https://elsewhere.example"}
    async with http.post(f"{url}/echo", data="not JSON", headers=foreign) as response:
        assert await response.text() == "not JSON"
