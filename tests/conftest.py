"""The fixtures that every part of the suite shares."""

import asyncio
import gc
import itertools
import os
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import psutil
import pytest
from filelock import FileLock
from hypothesis import settings as hypothesis_settings

pytest.register_assert_rewrite("tests.support", "tests.recovery.fault_cases")

from tests.support.postgres import Postgres  # noqa: E402
from tests.support.process import ServerProcess  # noqa: E402
from tests.support.proxy import Proxy  # noqa: E402
from tests.support.server import Server  # noqa: E402
from tests.support.versions import LACKING  # noqa: E402
from tests.support.waiting import Gate  # noqa: E402
from tests.support.wire import WIRES  # noqa: E402

STRICT = os.environ.get("RUNWIRE_TESTS_STRICT") == "1"
SLOW_FIXTURES = {"browser", "static", "packages"}
"""These start a browser or run npm, so a test that uses one is `slow`."""

# Python's default spends a tenth of the suite's time on looking for garbage.
gc.set_threshold(20_000, 3, 3)

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_configure():
    """Keep the developer's own database, keys and tracing out of the tests."""
    theirs = ("RUNWIRE_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_AES_KEY", "OTEL_")
    for name in list(os.environ):
        if name in ("PORT", "DATABASE_URL") or (
            name.startswith(theirs) and not name.startswith("RUNWIRE_TESTS_")
        ):
            del os.environ[name]


def pytest_xdist_auto_num_workers(config):
    """More workers than cores, since tests also wait. Named files run sooner without any."""
    if all(".py" in path for path in config.args):
        return 0
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count()
    # A slow test starts several processes of its own.
    return min(2 * cores if config.option.markexpr == "not slow" else cores + 1, 8)


def _is_repeat(item):
    """Whether it runs a test again on SSE or PostgreSQL, outside the folder that is about that."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    folder = item.path.parent.name
    on_sse = "sse" in (parameters.get("transport"), parameters.get("way"))
    on_postgres = parameters.get("database") in ("migrated_postgres_url", "postgres_url")
    return (on_sse and folder != "streaming") or (on_postgres and folder != "recovery")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _is_repeat(item) or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if "npm_lock" in item.fixturenames:
            # It may have to install and build a project, or wait for a worker that does.
            item.add_marker(pytest.mark.timeout(900))


def pytest_collection_finish():
    """What has been imported stays, so the garbage collector need not go through it again."""
    gc.collect()
    gc.freeze()


def _forbid_skipping(report):
    if STRICT and report.skipped and LACKING not in str(report.longrepr):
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


@pytest.fixture(scope="session")
def npm_lock(tmp_path_factory):
    """Held while npm installs into the checkout, which all workers share."""
    return FileLock(tmp_path_factory.getbasetemp().parent / "npm.lock")


@pytest.fixture
def browser_name():
    """Which browser `open_page` uses. The console's own tests run in Firefox too."""
    return "chromium"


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


@pytest.fixture(scope="session")
def postgres_template(postgres):
    """The URL of a database with the tables of Runwire and LangGraph, and no rows of a user's."""
    from runwire import Settings
    from runwire.graphs.checkpoints import open_persistence
    from runwire.store.opening import open_database

    url = postgres.create_database()

    async def migrate():
        async with open_database(url), open_persistence(Settings(database=url)):
            pass

    _run_apart(migrate())
    return url


@pytest.fixture
def migrated_postgres_url(postgres, postgres_template):
    url = postgres.create_database(copy_of=postgres_template)
    yield url
    postgres.discard(url)


@pytest.fixture(params=["sqlite_url", "migrated_postgres_url"], ids=["sqlite", "postgres"])
def database(request):
    """The URL of an unused database of each kind. `serve` and `spawn` use it when a test asks.

    For PostgreSQL with no tables yet, parametrize it indirectly with `postgres_url`.
    """
    return request.getfixturevalue(request.param)


@pytest.fixture
def database_url(request, sqlite_url):
    """The test's `database` if it has one, and otherwise SQLite."""
    asked = "database" in request.fixturenames
    return request.getfixturevalue("database") if asked else sqlite_url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """A SQLite file with Runwire's tables and no rows."""
    from runwire.store.opening import open_database

    path = tmp_path_factory.mktemp("template") / "runwire.db"

    async def migrate():
        async with open_database(f"sqlite:///{path}"):
            pass

    _run_apart(migrate())
    return path


def _run_apart(coroutine):
    """Run it on a loop of its own, and leave the test's loop as the current one."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(coroutine)


@pytest.fixture
def serve(database_url, sqlite_url, sqlite_template, stack):
    """`await serve({"name": graph}, auth=None, **settings)` gives a running `Server`.

    A new SQLite database is copied from the template, which is far quicker than migrating it.
    """
    sqlite_path = Path(sqlite_url.removeprefix("sqlite:///"))

    async def serve(graphs, auth=None, **settings):
        settings = {"database": database_url, "drain_timeout": 2} | settings
        if settings["database"] == sqlite_url and not sqlite_path.exists():  # noqa: ASYNC240
            shutil.copy(sqlite_template, sqlite_path)
        server = Server(graphs, auth, settings)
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
def wire_to(serve, open_wire):
    """`await wire_to(graph, policy=None, **settings)` serves it as `chat`, and gives a socket."""

    async def wire_to(graph, policy=None, **settings):
        policies = {"chat": policy} if policy else {}
        return await open_wire(await serve({"chat": graph}, policy=policies, **settings))

    return wire_to


@pytest.fixture
async def http(stack):
    """A plain HTTP client. It keeps no connection open, so it also works across a restart."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


@pytest.fixture
def provider(stack):
    """`await provider(*replies)` gives a local OpenAI server, whose `model()` is a `ChatOpenAI`."""
    from tests.support.provider import Provider  # Importing OpenAI's client takes seconds.

    return lambda *replies, **options: stack.enter_async_context(Provider(*replies, **options))


@pytest.fixture
def proxy(stack):
    """`await proxy(server)` gives a `Proxy` to connect to in the server's place."""
    return lambda server: stack.enter_async_context(Proxy(server.port))
