"""A new, empty database for each measurement."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

KINDS = ("sqlite", "postgres")


@dataclass(frozen=True)
class Database:
    url: str
    folder: Path
    server: list[psutil.Process]
    """PostgreSQL's main process, whose CPU counts. SQLite has none."""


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
