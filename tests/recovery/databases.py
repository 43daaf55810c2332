"""Reaching past the server, into its database."""

from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import NullPool, create_engine


@contextmanager
def connected(url, **options):
    """A connection in a transaction."""
    url = url.replace("postgresql://", "postgresql+psycopg://")
    with create_engine(url, poolclass=NullPool, **options).begin() as sql:
        yield sql


def rows(url, statement):
    with connected(url) as sql:
        result = sql.exec_driver_sql(statement)
        return result.all() if result.returns_rows else []


def has_checkpoints(url):
    """Whether anything is left of one, in that database or in a `stock.db` beside it."""
    tables = [(url, f"runwire_{name}") for name in ("states", "state_writes", "state_parts")]
    stock = url.replace("runwire.db", "stock.db")
    if url.startswith("sqlite") and Path(stock.removeprefix("sqlite:///")).exists():
        tables += [(stock, "checkpoints"), (stock, "writes")]
    return any(rows(where, f"SELECT 1 FROM {table} LIMIT 1") for where, table in tables)


@contextmanager
def jammed_log(url):
    """No event can be committed meanwhile. A stock checkpointer's checkpoints can."""
    with connected(url) as sql:
        lock = "LOCK TABLE runwire_chunks IN EXCLUSIVE MODE"
        sql.exec_driver_sql("BEGIN IMMEDIATE" if url.startswith("sqlite") else lock)
        yield
