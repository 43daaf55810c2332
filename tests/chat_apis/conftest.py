import asyncio
import json
from pathlib import Path
from subprocess import PIPE

import pytest

from runwire import JwtAuth
from tests.chat_apis.api import Api
from tests.security.tokens import SECRET, mint
from tests.support.packages import installed_in
from tests.support.waiting import PATIENCE


class Page:
    """A real client under Node. Each call gives what it then shows."""

    def __init__(self, process):
        self._process = process

    async def begin(self, *call):
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        view = json.loads(await asyncio.wait_for(self._process.stdout.readline(), PATIENCE))
        assert view["faults"] == []
        return view

    async def do(self, *call):
        """Also wait until its streams have ended."""
        await self.begin(*call)
        return await self.begin("settled")

    async def close(self):
        self._process.kill()
        await self._process.communicate()


@pytest.fixture(scope="session")
def packages(npm_lock):
    return installed_in(Path(__file__).parent, npm_lock)


@pytest.fixture(params=["ag-ui", "ai 7", "ai 6"])
def client(request):
    return request.param


@pytest.fixture
def served(serve):
    """`await served(graph, policy=None)` serves it as `chat`, to callers with a token."""

    async def served(graph, policy=None, **settings):
        policies = {"chat": policy} if policy else {}
        return await serve({"chat": graph}, JwtAuth(SECRET), policy=policies, **settings)

    return served


@pytest.fixture(params=["ag-ui", "ai-sdk"])
def name(request):
    return request.param


@pytest.fixture
def api_of(name, served, http):
    async def api_of(graph, policy=None, **settings):
        api_of.server = await served(graph, policy, **settings)
        return Api(name, http, api_of.server)

    return api_of


@pytest.fixture
def open_page(packages, client, stack):
    """`await open_page(server)` opens Alice's thread `t`, with a token that has no scopes."""

    async def open_page(server):
        url = f"{server.url}/{'ag-ui' if client == 'ag-ui' else 'ai-sdk'}/chat"
        arguments = "page.mjs", client, url, "t", mint("alice")
        process = await asyncio.create_subprocess_exec(
            "node", *arguments, cwd=packages, stdin=PIPE, stdout=PIPE, limit=1 << 24
        )
        page = Page(process)
        stack.push_async_callback(page.close)
        await page.begin("sees", "")
        return page

    return open_page
