"""Where the API is served, and who has a path that both the project and the server want."""

import pytest
from fastapi import APIRouter, FastAPI
from fastapi.responses import PlainTextResponse
from langgraph_sdk import get_client
from structlog.testing import capture_logs

from tests.hosting.conftest import say
from tests.loading.projects import graph_saying, write
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel

SEARCH = "POST {}/assistants/search"


def mine():
    return "mine"


@pytest.mark.parametrize(
    ("prefix", "root"),
    [(None, ""), ("/", ""), ("/api/v1", "/api/v1"), ("api/", "/api"), ("/langgraph", "/langgraph")],
)
async def test_the_api_and_the_project_are_at_the_root_or_under_the_prefix(
    host, app, ask, prefix, root
):
    app.get("/mine")(mine)
    server = await host(app, mount_prefix=prefix)
    for place in (root, "/langgraph"):
        async with get_client(url=server.url + place) as client:
            thread = (await client.threads.create())["thread_id"]
            parts = [part async for part in client.runs.stream(thread, "chat", input=say("Hi"))]
        assert parts[-1].data["messages"][-1]["content"] == "Hello there"
    assert (await ask(server, f"GET {root}/mine")).said == "mine"
    assert (await ask(server, "GET /mine")).status == (404 if root else 200)
    assert (await ask(server, SEARCH.format(""), json={})).status == (404 if root else 200)
    assert (await ask(server, "GET /health")).status == 200


async def test_at_the_root_only_what_belongs_to_the_api_is_unsupported(host, ask):
    server = await host()
    assert (await ask(server, "POST /runs/no/such/route", json={})).status == 501
    assert (await ask(server, "GET /threadsmith")).status == 404
    assert (await ask(server, "GET /runs/unknown")).said["error"]["code"] == "not_found"
    assert (await ask(server, "GET /")).status == 200


async def test_only_a_manifest_puts_the_api_at_the_root(spawn, serve, ask, tmp_path):
    manifest = {"graphs": {"agent": "./agent.py:graph"}}
    write(tmp_path, {"langgraph.json": manifest, "agent.py": graph_saying("'hello'")})
    servers = [await spawn(forked=True)]
    servers += [await spawn("agent.py:graph", database="sqlite:///b.db", forked=True)]
    database = f"sqlite:///{tmp_path}/c.db"
    servers += [await serve({"chat": chat_graph(ScriptedModel("Hi"))}, database=database)]
    statuses = [(await ask(server, SEARCH.format(""), json={})).status for server in servers]
    assert statuses == [200, 404, 404]


async def test_a_route_that_names_a_path_takes_it_and_the_log_says_so(host, app, ask):
    router, below = APIRouter(prefix="/threads"), FastAPI()
    router.get("/{name}")(mine)
    below.post("/chat")(mine)
    for path in ("/", "/health", "/metrics", "/langgraph/info"):
        app.get(path)(mine)
    app.include_router(router)
    app.mount("/", below)
    with capture_logs() as logs:
        server = await host(app)

    for line in ("GET /", "GET /health", "POST /chat", "GET /threads/1"):
        assert (await ask(server, line)).said == "mine", line
    assert (await ask(server, "GET /chat?message=Hi")).status == 405
    thread = (await ask(server, "POST /threads", json={})).said["thread_id"]
    for line in ("/metrics", "/langgraph/info", f"/langgraph/threads/{thread}", "/runwire/health"):
        response = await ask(server, f"GET {line}")
        assert (response.status, response.said == "mine") == (200, False), line
    named = {(each["event"], each["path"]): each.get("shadowed") for each in logs if "path" in each}
    assert named == {
        ("project_route_shadows", "/health"): "GET /health",
        ("project_route_shadows", "/chat"): "GET /chat, POST /chat",
        ("project_route_shadows", "/threads/{name}"): "GET /threads/{thread_id}",
        ("project_route_unreachable", "/metrics"): None,
        ("project_route_unreachable", "/langgraph/info"): None,
    }


@pytest.mark.parametrize("kind", ["mount", "route"])
async def test_a_catch_all_gets_only_what_the_server_has_no_route_for(
    host, app, ask, open_wire, kind
):
    if kind == "mount":
        app.mount("/", PlainTextResponse("mine"))
    else:
        app.api_route("/{rest:path}", methods=["GET", "POST"])(mine)
    server = await host(app)
    for path in ("/", "/assets/index-1.js", "/settings/profile"):
        assert (await ask(server, f"GET {path}")).said == "mine"
    for place in ("", "/langgraph"):
        assert (await ask(server, SEARCH.format(place), json={})).said[0]["graph_id"] == "chat"
    assert (await ask(server, "GET /langgraph/nothing")).status == 501
    assert await (await open_wire(server)).ask("list_threads")


@pytest.mark.parametrize("prefix", [None, "/api"])
async def test_where_the_project_has_no_home_page_a_visitor_finds_the_console(
    host, app, ask, prefix
):
    server = await host(app, mount_prefix=prefix)
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    response = await ask(server, "GET /", link, allow_redirects=True)
    assert (response.status, response.url.path) == (200, "/runwire/")
    assert "Runwire" in response.said


TRIED = {
    "assistants": "POST {}/assistants/search",
    "threads": "POST {}/threads/search",
    "runs": "POST {}/runs/wait",
    "store": "POST {}/store/namespaces",
    "meta": "GET {}/info",
}


@pytest.mark.parametrize("part", TRIED)
async def test_a_disabled_part_is_gone_from_both_places(host, ask, part):
    server = await host(**{f"disable_{part}": True})
    for place in ("", "/langgraph"):
        responses = {name: await ask(server, TRIED[name].format(place), json={}) for name in TRIED}
        assert {name for name in TRIED if responses[name].status == 404} == {part}
        assert f"http.disable_{part}" in responses[part].said["detail"]
    assert (await ask(server, "GET /metrics")).status == (404 if part == "meta" else 200)
    command = await ask(server, "POST /commands", json={"id": 1, "command": "list_threads"})
    assert command.status == (404 if part in ("threads", "runs") else 200)


async def test_with_runs_disabled_a_threads_commands_start_none(host, ask):
    server = await host(disable_runs=True)
    thread = (await ask(server, "POST /threads", json={})).said["thread_id"]
    for path in ("commands", "runs", "runs/stream", "stream/events"):
        response = await ask(server, f"POST /threads/{thread}/{path}", json={})
        assert "http.disable_runs" in response.said["detail"]
