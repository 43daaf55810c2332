"""Each example is built once, and opened in Chromium against a real server on another origin.

The tests rely on four things in an example:

- `npm run check` checks its types, and `npm run build` writes a static site to `dist/`.
- It calls `http://127.0.0.1:8080`. The test's own server is put there as the files are served.
- It talks to the graph `support`, as `runwire serve --demo` has one.
- It takes its token from `localStorage`, under `token`.
"""

import asyncio
import itertools
import mimetypes
import shutil
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.ports import free_port
from tests.examples import projects
from tests.examples.backend import SECRET, Backend
from tests.support.browser import browser, open_page  # noqa: F401

DEFAULT_URL = b"http://127.0.0.1:8080"


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)


@pytest.fixture
def prepare(npm_lock):
    """`await prepare(projects.build, name)`, or `projects.install`, one worker at a time."""
    projects.node_environment()

    def locked(step, name):
        with npm_lock:
            return step(name)

    return lambda step, name: asyncio.to_thread(locked, step, name)


@pytest.fixture
def page_port():
    return free_port()


@pytest.fixture
def start_backend(spawn, page_port, tmp_path):
    """`await start_backend(*arguments, **env)` gives a `Backend` that serves those."""

    async def start_backend(*arguments, **env):
        env = {
            "RUNWIRE_JWT_SECRET": SECRET,
            "RUNWIRE_ALLOWED_ORIGINS": f"http://127.0.0.1:{page_port}",
            **env,
        }
        return Backend(await spawn(*arguments, env=env, forked=True), tmp_path)

    return start_backend


@pytest.fixture
async def backend(start_backend):
    """It serves `agent.py` as `support`."""
    return await start_backend("support=tests.examples.agent:graph")


@pytest.fixture
def open_example(prepare, open_page, page_port, stack):  # noqa: F811
    """`await open_example(name, backend)` gives a page that shows it, signed in. Once a test.

    `before(page)` runs ahead of the first load.
    """

    async def open_example(name, backend, *, before=None, **options):
        built = await prepare(projects.build, name)
        site = TestServer(_site(built, backend.url), port=page_port)
        await stack.enter_async_context(site)
        origin = str(site.make_url("/").origin())
        stored = {"origin": origin, "localStorage": [{"name": "token", "value": backend.token}]}
        page = await open_page(storage_state={"origins": [stored]}, **options)
        if before:
            await before(page)
        await page.goto(origin)
        return page

    return open_example


def _site(built, server_url):
    files = {f"/{path.relative_to(built)}": path for path in built.rglob("*") if path.is_file()}
    files["/"] = built / "index.html"

    async def serve_file(request):
        if not (path := files.get(request.path)):
            raise web.HTTPNotFound
        body = path.read_bytes().replace(DEFAULT_URL, server_url.encode())
        return web.Response(body=body, content_type=mimetypes.guess_type(path)[0])

    app = web.Application()
    app.router.add_get("/{path:.*}", serve_file)
    return app


@pytest.fixture
def start_script(prepare, stack, tmp_path):
    """`await start_script(name, script, *arguments)` runs an `.mjs` file on Node 22.

    The script imports the packages of the example `name`. This gives its process, with pipes for
    its standard input and output.
    """
    numbers = itertools.count(1)

    async def end(process):
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()

    async def start_script(name, script, *arguments):
        example = await prepare(projects.install, name)
        folder = tmp_path / f"script-{next(numbers)}"
        # With its neighbours, which it may import.
        shutil.copytree(script.parent, folder, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
        (folder / "node_modules").symlink_to(example / "node_modules")
        process = await asyncio.create_subprocess_exec(
            "node",
            folder / script.name,
            *arguments,
            env=projects.node_environment(),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        stack.push_async_callback(end, process)
        return process

    return start_script
