"""A new, empty database for each measurement."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import psycopg

KINDS = ("sqlite", "postgres")
_SQLITE_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_POSTGRES_SIZE = "SELECT pg_database_size(current_database())"


@dataclass(frozen=True)
class Database:
    url: str
    folder: Path
    server: list[psutil.Process]
    """PostgreSQL's main process, whose CPU counts. SQLite has none."""

    def size(self) -> int:
        """Bytes of every table and index, with their unused room, but no write-ahead log."""
        if self.server:
            with psycopg.connect(self.url) as postgres:
                return int(postgres.execute(_POSTGRES_SIZE).fetchall()[0][0])
        total = 0
        for file in self.folder.glob("*.db"):
            with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as sqlite:
                total += sqlite.execute(_SQLITE_SIZE).fetchone()[0]
        return total


@contextmanager
def fresh(kind: str) -> Iterator[Database]:
    with TemporaryDirectory(prefix="runwire-benchmark-") as name:
        folder = Path(name)
        if kind == "sqlite":
            yield Database(f"sqlite:///{folder}/runwire.db", folder, [])
            return
        from tests.support.postgres import Postgres

        with Postgres(fsync=True) as postgres:
            yield Database(postgres.create_database(), folder, [psutil.Process(postgres.pid)])
