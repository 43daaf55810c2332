"""Whose a `DATABASE_URL` is, and what start-up says of its database."""

import os
import socket
import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import psycopg
import pytest
from aiohttp.test_utils import TestServer
from structlog.testing import capture_logs

from benchmarks.ports import free_port
from runwire.cli.assembly import assemble
from runwire.errors import StartupError
from runwire.monitoring import logs
from runwire.store import looking
from runwire.store.addresses import shown
from tests.loading.projects import graph_saying, write
from tests.support.turns import answers, turn
from tests.support.wire import WebSocketWire

AGENT = graph_saying('os.environ["DATABASE_URL"]', "import os, dotenv; dotenv.load_dotenv('.env')")
MANIFEST = {"graphs": {"agent": "agent.py:graph"}}


@pytest.fixture
def serving(folder, monkeypatch):
    """Each start has the environment that the test set, as a new process would."""
    write(folder, {"agent.py": AGENT, "langgraph.json": MANIFEST})
    monkeypatch.setattr(logs, "configure", lambda: None)  # It would take over the tests' log.

    @asynccontextmanager
    async def serving(exported=None, **flags):
        os.environ.pop("DATABASE_URL", None)
        os.environ.update({"DATABASE_URL": exported} if exported else {})
        with capture_logs() as logged:
            app, _ = assemble([], False, flags)
            async with TestServer(app) as server, WebSocketWire(str(server.make_url(""))) as wire:
                by_event = {each["event"]: each for each in logged}
                database = by_event["storage_opened"]["database"]
                yield SimpleNamespace(wire=wire, logged=by_event, database=database)

    return serving


def default_in(folder):
    return f"sqlite:///{folder}/.runwire/runwire.db"


@pytest.mark.parametrize("way", ["dotenv", "manifest", "exported"])
async def test_a_projects_database_is_left_to_the_project(serving, folder, way):
    url = "sqlite:///shop.db"
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("PRAGMA journal_mode=WAL; CREATE TABLE orders (id)")
    before = (folder / "shop.db").read_bytes()
    in_manifest = {"langgraph.json": MANIFEST | {"env": {"DATABASE_URL": url}}}
    write(folder, in_manifest if way == "manifest" else {".env": f"DATABASE_URL={url}"})
    async with serving(url if way == "exported" else None) as server:
        assert answers(await turn(server.wire)) == [url]
        assert server.database == default_in(folder)
    assert [path.read_bytes() for path in folder.glob("shop*")] == [before]


@pytest.mark.slow
async def test_the_command_makes_no_table_in_a_projects_postgres_even_under_reload(
    folder, spawn, postgres_url, open_wire
):
    files = {"agent.py": AGENT, "langgraph.json": MANIFEST, ".env": f"DATABASE_URL={postgres_url}"}
    write(folder, files)
    server = await spawn("--reload", cwd=folder, database=None)
    assert answers(await turn(await open_wire(server))) == [postgres_url]
    assert "storage_opened" in server.log
    await server.stop()
    with psycopg.connect(postgres_url) as sql:
        assert sql.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


async def test_a_platforms_database_is_used_whatever_the_project_has(serving, folder, sqlite_url):
    write(folder, {".env": "DATABASE_URL=sqlite:///shop.db"})
    async with serving(sqlite_url) as server:
        assert server.database == sqlite_url


@pytest.mark.parametrize("toml", ["", "database = 'sqlite:///outranked.db'"])
async def test_whoever_relied_on_the_old_lookup_is_told_and_finds_their_threads(
    serving, folder, database, toml
):
    write(folder, {".env": f"DATABASE_URL={database}\n", "runwire.toml": toml})
    async with serving(database=database) as server:
        await turn(server.wire, thread_id="old")
    with pytest.raises(StartupError, match=r"RUNWIRE_DATABASE=\$\{DATABASE_URL\}"):
        async with serving():
            pass
    assert not (folder / ".runwire").exists()

    async with serving(exported=database) as server:
        assert await server.wire.ask("get_thread", thread_id="old")
    write(folder, {".env": f"DATABASE_URL={database}\nRUNWIRE_DATABASE=${{DATABASE_URL}}"})
    async with serving() as server:
        assert await server.wire.ask("get_thread", thread_id="old")


@pytest.mark.slow
async def test_an_upgrader_whose_database_is_down_is_warned_then_and_stopped_once_it_is_back(
    serving, folder, postgres, migrated_postgres_url, stack
):
    port = free_port()
    url = migrated_postgres_url.replace(f":{postgres.port}/", f":{port}/")
    write(folder, {".env": f"DATABASE_URL={url}"})
    async with serving() as server:
        assert server.logged["database_url_not_used"]["log_level"] == "warning"
    with pytest.raises(StartupError, match="does not answer"):
        async with serving(exported=url, host="0.0.0.0", no_auth=True):
            pass
    write(folder, {".env": f"DATABASE_URL={migrated_postgres_url}"})
    with pytest.raises(StartupError, match="has Runwire's tables"):
        async with serving():
            pass


@pytest.mark.parametrize(
    "url",
    [
        "mysql://127.0.0.1/shop",
        "no url",
        "sqlite:///absent/shop.db",
        "sqlite:///agent.py",
        "postgresql://127.0.0.1:{silent}/shop",
        "postgresql://127.0.0.1:{silent}/shop?schema=public",
    ],
)
async def test_no_database_of_the_projects_stops_a_new_user(serving, folder, monkeypatch, url):
    monkeypatch.setattr(looking, "PATIENCE", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        write(folder, {".env": f"DATABASE_URL={url.format(silent=silent.getsockname()[1])}"})
        async with serving() as server:
            assert server.database == default_in(folder)
    assert not (folder / "absent").exists()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://ann:s3c@r/e?t@db:5432/shop?sslmode=require", "postgresql://db:5432/shop"),
        ("postgres:///shop?password=s3c@ret&host=/run/pg", "postgres:///shop?host=/run/pg"),
        ("mongodb://ann:s3cret@a:1,b:2/?tlsCertificateKeyFilePassword=x@y", "mongodb://a:1,b:2/"),
        ("memory://", "memory://"),
    ],
)
def test_the_log_has_a_databases_place_and_no_password(url, expected):
    assert shown(url) == expected
