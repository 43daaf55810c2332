"""The fixtures that every part of the suite shares."""

import itertools
import os
from contextlib import AsyncExitStack

import aiohttp
import pytest
from hypothesis import settings as hypothesis_settings

pytest.register_assert_rewrite("tests.support")

from tests.support.postgres import Postgres  # noqa: E402
from tests.support.process import ServerProcess  # noqa: E402
from tests.support.provider import Provider  # noqa: E402
from tests.support.proxy import Proxy  # noqa: E402
from tests.support.server import Server  # noqa: E402
from tests.support.waiting import Gate  # noqa: E402
from tests.support.wire import WIRES  # noqa: E402

STRICT = os.environ.get("RUNWIRE_TESTS_STRICT") == "1"

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_configure():
    """Keep the developer's own database, keys and tracing out of the tests."""
    theirs = ("RUNWIRE_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_")
    for name in list(os.environ):
        if name in ("PORT", "DATABASE_URL") or (
            name.startswith(theirs) and not name.startswith("RUNWIRE_TESTS_")
        ):
            del os.environ[name]


def _forbid_skipping(report):
    if STRICT and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"RUNWIRE_TESTS_STRICT=1 allows no skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skipping((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skipping((yield))


@pytest.fixture
async def stack():
    """Closes what a test opened, last first, so clients go before their servers."""
    async with AsyncExitStack() as stack:
        yield stack
        Gate.open_all()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'runwire.db'}"


@pytest.fixture(scope="session")
def postgres():
    """The shared server. A test that stops PostgreSQL makes a `Postgres()` of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.discard(url)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """The URL of an empty database of each kind. `serve` and `spawn` use it when a test asks."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def database_url(request, sqlite_url):
    """The test's `database` if it has one, and otherwise SQLite."""
    asked = "database" in request.fixturenames
    return request.getfixturevalue("database") if asked else sqlite_url


@pytest.fixture
def serve(database_url, stack):
    """`await serve({"name": graph}, auth=None, **settings)` gives a running `Server`."""

    async def serve(graphs, auth=None, **settings):
        server = Server(graphs, auth, {"database": database_url, "drain_timeout": 2} | settings)
        stack.push_async_callback(server.stop)
        await server.start()
        return server

    return serve


@pytest.fixture
def spawn(database_url, stack, tmp_path):
    """`await spawn(*arguments)` runs `runwire serve`, and gives a `ServerProcess` that answers.

    With `wait=False` it returns at once. With `database=None` the server chooses for itself.
    `forked=True` starts far sooner, for a test that is not about starting.
    """
    numbers = itertools.count(1)

    async def spawn(*arguments, env=None, cwd=None, wait=True, database=database_url, **options):
        log_path = tmp_path / f"server-{next(numbers)}.log"
        arguments = [*(("--database", database) if database else ()), *arguments]
        process = ServerProcess(arguments, cwd or tmp_path, log_path, env, **options)
        await process.launch()
        stack.callback(lambda: print(f"--- {log_path.name}\n{process.log}"))
        stack.push_async_callback(process.kill)
        if wait:
            await process.healthy()
        return process

    return spawn


@pytest.fixture(params=list(WIRES))
def transport(request):
    return request.param


@pytest.fixture
def open_wire(stack):
    """`await open_wire(server, transport="websocket", token=None)`, for a test of one transport."""

    async def open_wire(server, transport="websocket", *, token=None, headers=None):
        return await stack.enter_async_context(WIRES[transport](server.url, token, headers))

    return open_wire


@pytest.fixture
def connect(open_wire, transport):
    """`await connect(server, token=None)` gives a `Wire`. The test runs once for each transport."""
    return lambda server, **options: open_wire(server, transport, **options)


@pytest.fixture
async def http(stack):
    """A plain HTTP client. It keeps no connection open, so it also works across a restart."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


@pytest.fixture
def provider(stack):
    """`await provider(*replies)` gives a local OpenAI server, whose `model()` is a `ChatOpenAI`."""
    return lambda *replies, **options: stack.enter_async_context(Provider(*replies, **options))


@pytest.fixture
def proxy(stack):
    """`await proxy(server)` gives a `Proxy` to connect to in the server's place."""
    return lambda server: stack.enter_async_context(Proxy(server.port))
