"""A project's middleware around the server's own routes."""

import json
import re

import aiohttp
import pytest
from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import PlainTextResponse
from langgraph_sdk import Auth, get_client

from runwire.app import build_app
from runwire.graphs.loading.manifest import HttpConfig
from runwire.graphs.storage import Storage
from runwire.hosting.site import site_of
from runwire.settings import Settings
from tests.hosting.conftest import bearer, by_name, say
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import Gate

KEY = {"X-Key": "sesame"}
HANDSHAKE = {
    "Connection": "keep-alive, Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
RUN = {"assistant_id": "chat", "input": say("Hi")}


def require_key(app, where=lambda path: True):
    @app.middleware("http")
    async def check(request, call_next):
        if where(request.url.path) and request.headers.get("x-key") != "sesame":
            return PlainTextResponse("No key", 402)
        response = await call_next(request)
        response.headers["X-Checked"] = "yes"
        return response


def asgi_middleware(app):
    """A decorator that makes `function(inner, scope, receive, send)` a middleware of `app`."""

    def add(function):
        def wrap(app):
            async def call(scope, receive, send):
                if scope["type"] == "lifespan":
                    return await app(scope, receive, send)
                return await function(app, scope, receive, send)

            return call

        app.add_middleware(wrap)

    return add


def every_route():
    site = site_of(HttpConfig(app="web.py:app"), FastAPI())
    server = build_app({"chat": chat_graph(ScriptedModel("Hi"))}, None, Settings(), Storage(), site)
    for route in server.router.routes():
        path = route.resource.canonical.replace("{rest}", "threads/x/y").replace("{name}", "a.js")
        yield route.method, re.sub(r"\{\w+\}", "1", path)


async def test_no_route_of_the_server_is_a_way_round_it(host, app, ask):
    require_key(app)
    server = await host(app)
    routes = set(every_route())
    assert {("GET", "/ws"), ("GET", "/runwire/ws"), ("POST", "/langgraph/runs")} < routes
    for method, path in routes:
        for headers in ({}, HANDSHAKE) if method == "GET" else ({},):
            assert (await ask(server, f"{method} {path}", headers)).status == 402, (method, path)


async def test_every_transport_works_through_it(host, app, open_wire, transport):
    require_key(app)
    app.add_middleware(GZipMiddleware)
    gate = Gate()
    server = await host(app, graphs={"chat": chat_graph(ScriptedModel(["Hello", gate, "!"]))})
    run = await (await open_wire(server, transport, headers=KEY)).start(message="Hi")
    await run.until(lambda: run.all("token"))
    gate.open()
    await run.until(lambda: run.all("done"))


async def test_a_stream_of_the_api_streams_and_a_hang_up_still_cancels(host, app):
    require_key(app)
    gate = Gate()
    server = await host(app, graphs={"chat": chat_graph(ScriptedModel(["Hello", gate]))})
    options = {"stream_mode": ["messages-tuple"], "on_disconnect": "cancel"}
    async with (
        aiohttp.ClientSession(headers=KEY) as http,
        http.post(f"{server.url}/runs/stream", json=RUN | options) as response,
    ):
        assert response.headers["X-Checked"] == "yes"
        await response.content.readuntil(b"Hello")
        await gate.reached()
    await gate.abandoned()


async def test_a_stream_that_the_server_cuts_is_cut_for_the_client_too(host, app, http):
    require_key(app)
    gate = Gate()
    server = await host(app, graphs={"chat": chat_graph(ScriptedModel(["Hello", gate]))})
    async with http.post(f"{server.url}/runs/stream", json=RUN, headers=KEY) as response:
        await gate.reached()
        await server.stop()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_handshake_gets_its_headers(host, app, http):
    require_key(app)
    server = await host(app)
    async with http.get(f"{server.url}/ws", headers=HANDSHAKE | KEY) as response:
        assert (response.status, response.headers["X-Checked"]) == (101, "yes")


async def test_middleware_that_only_looks_at_sockets_guards_the_servers_too(host, app, http):
    @asgi_middleware(app)
    async def check(inner, scope, receive, send):
        if scope["type"] == "websocket" and (b"x-key", b"sesame") not in scope["headers"]:
            return await send({"type": "websocket.close"})
        return await inner(scope, receive, send)

    server = await host(app)
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await http.ws_connect(f"{server.url}/ws")
    async with http.ws_connect(f"{server.url}/ws", headers=KEY) as socket:
        assert "hello" in await socket.receive_str()


async def test_a_guard_of_the_apis_usual_paths_covers_langgraph_too(host, app, ask):
    require_key(app, where=lambda path: path.startswith("/api/threads"))
    server = await host(app, mount_prefix="/api")
    for path in ("/api/threads", "/langgraph/threads", "/%6Canggraph/%74hreads"):
        assert (await ask(server, f"POST {path}", json={})).status == 402
        assert (await ask(server, f"POST {path}", KEY, json={})).status == 200


@pytest.mark.parametrize("guarded", ["/threads", "/runs", "/threads/"])
async def test_a_guard_of_the_apis_paths_covers_runwires_own_routes_too(
    host, app, ask, http, guarded
):
    require_key(app, where=lambda path: path.startswith(f"/api{guarded}"))
    server = await host(app, mount_prefix="/api")
    lines = ("POST /commands", "POST /runwire/chat", "GET /chat?message=Hi", "GET /events")
    for line in lines:
        assert (await ask(server, line, json={})).status == 402, line
    for path in ("/ws", "/runwire/ws"):
        assert (await ask(server, f"GET {path}", HANDSHAKE)).status == 402
    assert (await ask(server, "GET /health")).status == 200

    async with http.ws_connect(f"{server.url}/ws", headers=KEY) as socket:
        assert "hello" in await socket.receive_str()
    listed = await ask(server, "POST /commands", KEY, json={"command": "list_threads"})
    assert (listed.status, listed.said["data"]["items"]) == (200, [])


async def test_a_request_that_it_moves_to_runwires_own_route_is_guarded_too(host, app, ask):
    require_key(app, where=lambda path: path.startswith("/threads"))

    @app.middleware("http")
    async def strip(request, call_next):
        request.scope["path"] = request.scope["path"].removeprefix("/v2")
        return await call_next(request)

    server = await host(app)
    assert (await ask(server, "POST /v2/commands", json={"command": "ping"})).status == 403
    assert (await ask(server, "POST /v2/commands", KEY, json={"command": "ping"})).status == 200


async def test_a_path_left_open_for_the_project_opens_none_of_the_servers_routes(host, app, ask):
    app.post("/chat")(lambda: "mine")
    app.post("/threads/search")(lambda: "mine")
    require_key(app, where=lambda path: path not in ("/chat", "/threads/search"))
    server = await host(app)
    assert (await ask(server, "GET /chat?message=Hi")).status == 405
    assert (await ask(server, "POST /threads/search", json={})).said == "mine"
    assert (await ask(server, "POST /langgraph/threads/search", json={})).status == 402


async def test_it_may_change_a_requests_headers_and_body(host, app, ask, http):
    @asgi_middleware(app)
    async def sign(inner, scope, receive, send):
        async def stamped():
            message = await receive()
            if message.get("body"):
                body = json.loads(message["body"]) | {"metadata": {"team": "blue"}}
                message["body"] = json.dumps(body).encode()
            return message

        scope["headers"] = [*scope["headers"], (b"authorization", b"Bearer ann")]
        await inner(scope, stamped, send)

    server = await host(app, auth=by_name)
    assert (await ask(server, "POST /threads", json={})).said["metadata"]["team"] == "blue"
    async with http.ws_connect(f"{server.url}/ws") as socket:
        assert '"identity":"ann"' in await socket.receive_str()


async def test_it_may_move_a_request_but_not_past_the_guard(host, app, ask):
    @app.middleware("http")
    async def strip(request, call_next):
        request.scope["path"] = request.scope["path"].removeprefix("/v2")
        return await call_next(request)

    server = await host(app)
    async with get_client(url=f"{server.url}/v2") as client:
        assert (await client.assistants.search())[0]["graph_id"] == "chat"
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert (await ask(server, "GET /v2/chat?message=Hi", link)).status == 403
    assert (await ask(server, "POST /v2/threads", data="{}")).status == 400


async def test_the_servers_limit_on_a_body_holds_behind_it(host, app, ask):
    require_key(app)
    server = await host(app, settings={"max_command_bytes": 1000})
    assert (await ask(server, "POST /threads", KEY, json={"a": "x" * 500_000})).status == 413


@pytest.mark.parametrize("order", ["auth_first", "middleware_first", None])
async def test_it_runs_before_auth_unless_the_project_says_otherwise(host, app, ask, order):
    seen, tokens = [], []

    async def counting(token):
        tokens.append(token)
        return await by_name(token)

    @app.middleware("http")
    async def look(request: Request, call_next):
        seen.append(request.user.identity if "user" in request.scope else None)
        return await call_next(request)

    app.get("/mine")(lambda: "mine")
    options = {"middleware_order": order, "enable_custom_route_auth": True}
    server = await host(app, auth=counting, **options)
    for line in ("GET /mine", "POST /threads/search"):
        assert (await ask(server, line, bearer("ann"), json={})).status == 200
        assert (await ask(server, line, bearer("bad"), json={})).status == 401
    assert (await ask(server, "GET /health")).status == 200
    assert seen == (["ann", "ann", None] if order == "auth_first" else [None] * 5)
    assert tokens == ["ann", "bad"] * 2


def project_auth():
    """Admits whom middleware, a cookie or the body names."""
    auth = Auth()

    @auth.authenticate
    async def authenticate(request):
        named = (await request.body()).removeprefix(b"from=").decode()
        name = getattr(request.state, "name", None) or request.cookies.get("session") or named
        if not name.isalpha():
            raise Auth.exceptions.HTTPException(401, "Sign in", {"X-Where": "/login"})
        return {"identity": name, "team": "blue"}

    return auth


async def test_a_projects_authenticate_sees_what_its_middleware_found(host, app, ask, http):
    @app.middleware("http")
    async def identify(request, call_next):
        request.state.name = request.headers.get("x-name")
        return await call_next(request)

    server = await host(app, auth=project_auth())
    assert (await ask(server, "POST /threads", {"X-Name": "ann"}, json={})).status == 200
    assert (await ask(server, "POST /threads", json={})).status == 401
    async with http.ws_connect(f"{server.url}/ws", headers={"X-Name": "ann"}) as socket:
        assert '"identity":"ann"' in await socket.receive_str()


async def test_a_route_still_gets_the_body_that_authenticate_read(host, app, ask):
    @app.post("/hook")
    async def hook(request: Request):
        return [request.user["team"], (await request.body()).decode()]

    server = await host(app, auth=project_auth(), enable_custom_route_auth=True)
    assert (await ask(server, "POST /hook", data="from=ann")).said == ["blue", "from=ann"]
    refused = await ask(server, "POST /hook")
    assert (refused.status, refused.said["detail"]) == (401, "Sign in")
    assert refused.headers["X-Where"] == "/login"


@pytest.mark.parametrize("has_middleware", [True, False])
async def test_a_cookie_signs_nobody_in_from_a_page_that_only_a_wildcard_allows(
    host, app, ask, http, has_middleware
):
    if has_middleware:
        require_key(app, where=lambda path: False)
    named, cookie = "https://app.example.com", {"Cookie": "session=ann"}
    server = await host(app, auth=project_auth(), cors={"allow_origins": ["*", named]})
    for origin, admitted in {named: True, "https://foreign.example": False}.items():
        response = await ask(server, "POST /threads", cookie | {"Origin": origin}, json={})
        assert response.status == (200 if admitted else 401)
        async with http.ws_connect(f"{server.url}/ws", headers=cookie, origin=origin) as socket:
            assert ('"identity":"ann"' in await socket.receive_str()) == admitted


async def test_with_auth_first_the_official_clients_key_still_signs_in(host, app):
    require_key(app, where=lambda path: False)
    server = await host(app, auth=by_name, middleware_order="auth_first")
    async with get_client(url=server.url, api_key="ann") as client:
        assert await client.assistants.search()
