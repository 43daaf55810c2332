"""Opening a database, and refusing one."""

import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from runwire.errors import StartupError
from runwire.store import tables
from runwire.store.earlier_servers import SERVER_LOCK
from runwire.store.migrations import VERSION_TABLE
from runwire.store.opening import open_database
from tests.recovery.databases import connected, rows
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import eventually

CHAT = {"chat": chat_graph(ScriptedModel("Hello."))}


async def _migrate(url):
    async with open_database(url):
        pass


def _indexes(sql):
    """As the database states them, since Alembic does not compare a partial index's condition."""
    source = (
        "sql FROM sqlite_master" if sql.dialect.name == "sqlite" else "indexdef FROM pg_indexes"
    )
    found = sql.exec_driver_sql(f"SELECT {source}").scalars()
    return {text for text in found if text and "INDEX runwire_" in text and "version" not in text}


async def test_the_migrations_give_the_declared_schema(database):
    await _migrate(database)
    with connected(database) as sql:
        options = {
            "version_table": VERSION_TABLE,
            "compare_server_default": True,
            # Alembic can't be told of an index that only PostgreSQL has. `_indexes` compares it.
            "include_name": lambda name, *_: name != "runwire_terms_by_term",
        }
        assert (
            compare_metadata(MigrationContext.configure(sql, opts=options), tables.metadata) == []
        )
        migrated = _indexes(sql)
        tables.metadata.drop_all(sql)
        tables.metadata.create_all(sql)
        assert migrated == _indexes(sql) != set()


async def test_a_database_written_by_a_newer_runwire_is_refused_untouched(serve, database):
    await _migrate(database)
    rows(database, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StartupError, match=r"newer Runwire.*Upgrade"):
        await serve(CHAT)
    assert rows(database, f"SELECT * FROM {VERSION_TABLE}") == [("9999",)]


async def test_a_second_process_on_sqlite_is_refused(serve):
    await serve(CHAT)
    with pytest.raises(StartupError, match="Another Runwire process"):
        await serve(CHAT)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"role": "web"}, "other processes"),
        ({"role": "worker", "checkpointer": "memory://"}, "other processes"),
        ({"bus": "postgresql://127.0.0.1/direct"}, "--bus is the direct address"),
        ({"bus": "the direct one"}, "bus's URL cannot be read"),
        ({"database": "mysql://127.0.0.1/shop"}, "cannot keep its log in 'mysql'"),
    ],
)
async def test_a_combination_that_cannot_work_is_refused(serve, settings, cause):
    with pytest.raises(StartupError, match=cause):
        await serve(CHAT, **settings)


async def test_a_missing_extra_gives_the_install_command(serve, monkeypatch):
    monkeypatch.delitem(sys.modules, "runwire.store.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StartupError, match=r"pip install '\.\[postgres\]'"):
        await serve(CHAT, database="postgresql://127.0.0.1/shop")


async def test_roles_need_the_log_in_postgres_too(serve, postgres_url):
    with pytest.raises(StartupError, match="needs a postgresql:// --database"):
        await serve(CHAT, role="web", checkpointer=postgres_url)


async def test_a_bus_that_cannot_be_opened_is_named(serve, postgres, postgres_url):
    with pytest.raises(StartupError, match="/absent cannot be opened"):
        await serve(CHAT, database=postgres_url, bus=postgres.url("absent"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("memory://", None),
        (None, "memory://"),
        ("sqlite:///{}", "sqlite:///{}"),
        (None, "sqlite+aiosqlite:///{}"),
    ],
)
async def test_private_checkpoints_allow_no_second_server(
    serve, postgres_url, tmp_path, first, second
):
    def start(checkpointer):
        checkpointer = checkpointer and checkpointer.format(tmp_path / "checkpoints.db")
        return serve(CHAT, database=postgres_url, checkpointer=checkpointer)

    await start(first)
    with pytest.raises(StartupError, match="Another server"):
        await start(second)


async def test_not_even_after_the_first_has_lost_its_connections(serve, postgres_url):
    def holders():
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        return rows(
            postgres_url,
            f"SELECT pid FROM pg_locks WHERE objid = {SERVER_LOCK} AND {here}",
        )

    await serve(CHAT, database=postgres_url, checkpointer="memory://")
    before = holders()
    rows(postgres_url, f"SELECT pg_terminate_backend({before[0].pid})")
    await eventually(lambda: holders() not in ([], before), "the lock to be taken again")
    with pytest.raises(StartupError, match="Another server"):
        await serve(CHAT, database=postgres_url)
