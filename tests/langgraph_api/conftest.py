import shutil
import subprocess
from pathlib import Path

import pytest
from langgraph_sdk import get_client

from runwire import JwtAuth
from runwire.access.identity import STATE_READ
from tests.browser.conftest import open_console, static  # noqa: F401
from tests.langgraph_api.agent import Agent, two_questions
from tests.security.tokens import SECRET, mint
from tests.support.browser import browser, open_page  # noqa: F401
from tests.support.packages import installed_in
from tests.support.services import mongodb

HERE = Path(__file__).parent


@pytest.fixture
def agent():
    return Agent()


@pytest.fixture
async def server(serve, agent):
    return await serve({"agent": agent.graph, "questions": two_questions})


@pytest.fixture
def sdk_for(stack):
    """`await sdk_for(server, token=None)` gives the official Python client."""
    return lambda server, token=None: stack.enter_async_context(
        get_client(url=f"{server.url}/langgraph", api_key=token)
    )


@pytest.fixture
async def sdk(sdk_for, server):
    return await sdk_for(server)


@pytest.fixture
def ordinary(serve, sdk_for):
    """`await ordinary(graph)` serves it as `g`, and gives a client that has no write scope.

    Its thread `t` is made. `client.of(name, *scopes)` gives another caller's client.
    """

    async def ordinary(graph, policy=None, **settings):
        policies = {"g": policy} if policy else {}
        server = await serve({"g": graph}, JwtAuth(SECRET), policy=policies, **settings)
        client = await sdk_for(server, mint("al", STATE_READ))
        client.of = lambda name, *scopes: sdk_for(server, mint(name, STATE_READ, *scopes))
        await client.threads.create(thread_id="t")
        return client

    return ordinary


@pytest.fixture(params=["own", "stock", "memory", pytest.param("mongodb", marks=pytest.mark.slow)])
async def checkpointer(request, database_url, stack):
    """Each kind, as a server's setting."""
    if request.param == "mongodb":
        return await stack.enter_async_context(mongodb())
    return {"own": None, "stock": database_url, "memory": "memory://"}[request.param]


@pytest.fixture
async def thread(sdk):
    return (await sdk.threads.create())["thread_id"]


@pytest.fixture(scope="session")
def packages(npm_lock):
    """The folder in which the locked JavaScript clients are installed."""
    return installed_in(HERE, npm_lock)


@pytest.fixture(scope="session")
def bundle(packages, tmp_path_factory):
    """A folder with the page that mounts the real hooks."""
    folder = tmp_path_factory.mktemp("page")
    build = [packages / "node_modules/.bin/esbuild", "page/app.js", "--bundle", "--format=esm"]
    subprocess.run([*build, "--minify", f"--outdir={folder}"], cwd=HERE, check=True)
    shutil.copy(HERE / "page" / "index.html", folder)
    return folder
