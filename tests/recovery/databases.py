"""Reaching past the server, into its database."""

from contextlib import contextmanager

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


@contextmanager
def jammed_log(url):
    """No event can be committed meanwhile. Checkpoints can."""
    with connected(url) as sql:
        lock = "LOCK TABLE runwire_chunks IN EXCLUSIVE MODE"
        sql.exec_driver_sql("BEGIN IMMEDIATE" if url.startswith("sqlite") else lock)
        yield
