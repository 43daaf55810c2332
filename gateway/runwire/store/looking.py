"""Looking into a database that may be someone else's, without changing or creating anything."""

import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from runwire.errors import StartupError
from runwire.store.hosts import with_hosts_in_query
from runwire.store.tables import threads

PATIENCE = 4.0
"""Seconds for the whole look. A driver's own time-out covers neither DNS nor a list of hosts."""


def has_runwire_tables(url: str) -> bool | None:
    """None if the database does not answer. False if Runwire could never have opened it."""
    try:
        address = make_url(with_hosts_in_query(url))
    except (ArgumentError, ValueError):
        return False
    look = _LOOKS.get(address.get_backend_name())
    if look is None:
        return False
    answers: list[bool] = []

    def try_to_look() -> None:
        with suppress(Exception):
            answers.append(look(address))

    thread = threading.Thread(target=try_to_look, name="runwire-look", daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return answers[0] if answers else None


def read_only(path: Path) -> sqlite3.Connection:
    # Even a reader makes a write-ahead file where there is none, unless it ignores that file.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)


def read_only_engine(path: Path) -> Engine:
    return create_engine(
        "sqlite://", creator=lambda: read_only(path), poolclass=NullPool, hide_parameters=True
    )


def existing_file(url: str) -> Path:
    """The file of a SQLite URL. Raises StartupError."""
    path = Path(make_url(url).database or "").expanduser().resolve()
    if not path.is_file():
        raise StartupError(
            f"There is no file {path}. After sqlite:/// comes a path from the working folder, so "
            "one from the root makes four slashes."
        )
    return path


def _in_sqlite(url: URL) -> bool:
    path = Path(url.database or "").expanduser().resolve()
    if not path.is_file():
        return False
    with closing(read_only(path)) as sql:
        found = sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [threads.name])
        return found.fetchone() is not None


def _in_postgres(url: URL) -> bool:
    try:
        import psycopg
    except ImportError:
        return False
    address = url.set(drivername="postgresql").render_as_string(hide_password=False)
    try:
        with psycopg.connect(address, autocommit=True, connect_timeout=10) as sql:
            found = sql.execute("SELECT to_regclass(%s) IS NOT NULL", [threads.name])
            return found.fetchone() == (True,)
    except psycopg.ProgrammingError:  # An option that libpq does not know, such as `?schema=`.
        return False


_LOOKS = {"sqlite": _in_sqlite, "postgres": _in_postgres, "postgresql": _in_postgres}
