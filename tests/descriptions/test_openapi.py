"""The OpenAPI document is valid, whole, and true of what a server takes and gives."""

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from runwire.access.identity import ADMIN
from runwire_protocol.commands import COMMANDS
from runwire_protocol.descriptions.openapi import openapi
from tests.descriptions.documents import followed, validator
from tests.security.tokens import mint
from tests.support.sse import ACCEPT

CONSOLE = {"GET /", "GET /eventsource.html", "GET /assets/{name}"}


def operations_of(document):
    return {
        f"{method.upper()} {path}": operation
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


@pytest.fixture
async def call(served, server, http):
    """Makes a request as the document describes it, and holds the response to the document."""
    document = await served("openapi.json")

    async def call(route, status=200, *, token=True, headers=None, body=None, data=None, **given):
        operation = operations_of(document)[route]
        method, path = route.split()
        parameters = {each["name"]: each for each in operation["parameters"]}
        for name, value in given.items():
            validator(document, parameters[name]["schema"]).validate(value)
        if body is not None and status == 200:
            described = operation["requestBody"]["content"]["application/json"]
            validator(document, described["schema"]).validate(body)
        query = {k: str(v) for k, v in given.items() if parameters[k]["in"] == "query"}
        bearer = {"Authorization": f"Bearer {mint('alice', ADMIN)}"} if token else {}
        options = {"params": query, "json": body, "data": data, "headers": bearer | (headers or {})}

        async with http.request(method, server.url + path.format(**given), **options) as response:
            assert response.status == status, await response.text()
            responses = operation["responses"]
            described = responses.get(str(status)) or responses[f"{status // 100}XX"]
            call.answered.add((route, status < 400))
            if "content" not in described:
                return None
            content = described["content"].get(response.content_type) or described["content"]["*/*"]
            if response.content_type != "application/json":
                return None
            validator(document, content["schema"]).validate(await response.json())
            return await response.json()

    call.answered = set()
    return call


@pytest.mark.slow
def test_it_is_valid_by_the_official_schema():
    assert list(OpenAPIV31SpecValidator(openapi()).iter_errors()) == []
    assert list(OpenAPIV31SpecValidator(openapi(auth=False)).iter_errors()) == []
    assert not OpenAPIV31SpecValidator(openapi() | {"paths": {"/": {"get": 1}}}).is_valid()


async def test_it_has_each_of_runwires_own_routes(served, server):
    routes = {
        f"{route.method} {route.resource.canonical}"
        for route in server.app.router.routes()
        if route.method != "HEAD" and not route.resource.canonical.startswith("/langgraph")
    }
    assert operations_of(await served("openapi.json")).keys() == routes - CONSOLE


async def test_it_has_each_command_that_needs_no_socket(served, server, open_wire):
    document = await served("openapi.json")
    body = document["paths"]["/commands"]["post"]["requestBody"]["content"]["application/json"]
    wire = await open_wire(server, "sse", token=mint())
    needed = {"auth": {"token": "t"}, "unwatch": {"watch_id": "w"}}
    needed |= {name: {"run_id": "r"} for name in ("subscribe", "unsubscribe")}
    replies = {name: await wire.send(name, **needed.get(name, {})) for name in COMMANDS}

    taken = {
        name
        for name, reply in replies.items()
        if "needs a socket" not in reply["data"].get("message", "")
    }
    assert followed(document, body["schema"])["discriminator"]["mapping"].keys() == taken


async def test_every_route_answers_as_it_says(call):
    done = await call("POST /chat", body={"message": "Hi"})
    asked = await call("POST /chat", body={"graph": "asking", "messages": ["Hi"]})
    failed = await call("POST /chat", body={"graph": "failing", "message": "Hi"})
    assert [each["status"] for each in (done, asked, failed)] == ["done", "interrupted", "failed"]
    await call("POST /chat", body={"message": "Hi"}, headers=ACCEPT)
    await call("POST /resume", body={"approval_id": asked["approval_id"], "resume": "Yes"})
    await call("POST /resume", 409, body={"approval_id": asked["approval_id"], "resume": "No"})
    run = await call("GET /runs/{run_id}", run_id=done["run_id"])
    await call("GET /runs/{run_id}", 404, run_id="missing")
    await call("GET /history", thread_id=done["thread_id"], limit=2, order="asc", values=True)
    await call("POST /commands", body={"id": 1, "command": "list_graphs"})
    await call("POST /commands", 400, body={"command": "start"})
    await call("POST /commands", 400, data="not JSON")
    await call("POST /tickets", body={})
    await call("GET /events", headers=ACCEPT, watch=True, graph="chat")
    await call("GET /chat", headers=ACCEPT, message="Hi", thread_id="t")
    await call("GET /runs/{run_id}/events", run_id=done["run_id"], after=1)
    await call("GET /runs/{run_id}/events", 204, run_id=done["run_id"], after=run["seq"])
    upload = await call("POST /uploads", data=b"a few bytes", filename="notes.txt")
    for status, headers in ((200, {}), (206, {"Range": "bytes=2-"}), (416, {"Range": "bytes=99-"})):
        await call(
            "GET /uploads/{upload_id}", status, headers=headers, upload_id=upload["upload_id"]
        )
    said = {"id": "m", "role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]}
    for route in ("POST /ag-ui/{graph}", "POST /ag-ui/{graph}/connect"):
        await call(route, graph="chat", body={"threadId": "a", "runId": "r", "messages": [said]})
    await call("POST /ai-sdk/{graph}", graph="chat", body={"id": "b", "messages": [said]})
    for thread_id, status in (("b", 200), ("new", 204)):
        route = "GET /ai-sdk/{graph}/{thread_id}/stream"
        await call(route, status, graph="chat", thread_id=thread_id, version="7")
    for api in ("ag-ui", "ai-sdk"):
        await call(f"GET /{api}/{{graph}}/{{thread_id}}/messages", graph="chat", thread_id="a")
        await call(f"POST /{api}/{{graph}}/{{thread_id}}/stop", graph="chat", thread_id="a")
    for name in ("health", "ready", "metrics", "schema.json", "asyncapi.json", "openapi.json"):
        await call(f"GET /{name}")

    succeeded = {route for route, ok in call.answered if ok}
    assert succeeded == operations_of(openapi()).keys() - {"GET /ws"}


async def test_a_route_needs_a_token_exactly_where_it_says_so(call):
    for route, operation in operations_of(openapi()).items():
        in_path = {each["name"]: "x" for each in operation["parameters"] if each["in"] == "path"}
        if route != "GET /ws":
            status = 401 if operation["security"] else 200
            await call(route, status, token=False, headers=ACCEPT, **in_path)


@pytest.mark.parametrize("auth", [None])
async def test_a_server_with_no_auth_asks_for_no_token(served, call):
    operations = operations_of(await served("openapi.json"))

    assert not any(operation["security"] for operation in operations.values())
    await call("POST /chat", token=False, body={"message": "Hi"})
