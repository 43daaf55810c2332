"""Runwire's OpenAPI document beside a project's own."""

import pytest
from fastapi import FastAPI
from starlette.staticfiles import StaticFiles
from yarl import URL


async def test_a_project_keeps_its_openapi_json_and_runwires_leads_to_runwires_routes(
    host, app, ask, http
):
    app.post("/chat")(lambda: "theirs")
    server = await host(app)

    assert (await ask(server, "GET /openapi.json")).said["info"]["title"] == "FastAPI"
    ours = await ask(server, "GET /runwire/openapi.json")
    base = ours.url.join(URL(ours.said["servers"][0]["url"]))
    async with http.post(base / "chat", json={"message": "Hi"}) as response:
        assert (await response.json())["reply"] == "Hello there"


@pytest.mark.parametrize("name", ["openapi.json", "asyncapi.json"])
async def test_a_project_keeps_one_that_it_serves_as_a_file(host, ask, tmp_path, name):
    (tmp_path / name).write_text('"theirs"')
    app = FastAPI(openapi_url=None)
    app.mount("/", StaticFiles(directory=tmp_path))
    server = await host(app)

    assert (await ask(server, f"GET /{name}")).said == "theirs"
    assert (await ask(server, f"GET /runwire/{name}")).said["info"]["title"] == "Runwire"
