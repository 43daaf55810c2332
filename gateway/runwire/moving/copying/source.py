"""The files of a server on SQLite, locked against a server and only read."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, NullPool, create_engine, inspect

from runwire.errors import StartupError
from runwire.graphs.checkpoints.sqlite import files_of
from runwire.moving.progress import Say
from runwire.store import migrations, power_cuts
from runwire.store.looking import existing_file, read_only, read_only_engine


@dataclass(frozen=True)
class Files:
    path: Path
    database: Connection
    stock: Connection | None
    """LangGraph's checkpointer, if the server had that, or is from before Runwire's own."""
    store: Connection | None
    may_have_lost_writes: bool


@contextmanager
def open_files(url: str, checkpointer: str | None, say: Say) -> Iterator[Files]:
    """Raises StartupError."""
    path = existing_file(url)
    if checkpointer:
        existing_file(checkpointer)
    stock, store = files_of(checkpointer or url, url)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{path}.lock", blocking=False))
        except Timeout:
            raise StartupError(f"A Runwire process is using {path}. Stop it first.") from None

        def opened(file: Path) -> Connection:
            return stack.enter_context(read_only_engine(file).connect())

        database = opened(path)
        if not inspect(database).has_table(migrations.VERSION_TABLE):
            raise StartupError(
                f"{path} is not a database of Runwire's. For a LangGraph checkpointer, there is "
                "`runwire import`."
            )
        if not migrations.is_current(database):
            say("The source has an earlier format, so a temporary copy of it is upgraded.")
            database = stack.enter_context(_upgraded(path))
        yield Files(
            path,
            database,
            opened(stock) if stock.is_file() else None,
            opened(store) if store.is_file() else None,
            power_cuts.may_have_lost_writes(path),
        )


@contextmanager
def _upgraded(path: Path) -> Iterator[Connection]:
    """SQLite makes a database with no name in a temporary file, which even a kill removes."""
    scratch = sqlite3.connect("")
    with closing(scratch):
        with closing(read_only(path)) as original:
            original.backup(scratch)
        engine = create_engine(URL.create("sqlite"), creator=lambda: scratch, poolclass=NullPool)
        with engine.connect() as sql:
            migrations.migrate(sql)
            sql.commit()
            yield sql
