"""Opening the database that a URL names."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from runwire.errors import StartupError, missing_extra
from runwire.store.database import Database
from runwire.store.hosts import with_hosts_in_query
from runwire.store.notifications import Carrier

_POSTGRES = {"postgres", "postgresql"}
_REDIS = re.compile("(redis|valkey)s?://")
_BUS_FORMS = (
    "--bus is the direct address of a PostgreSQL --database that is behind a pooler, or a redis:// "
    "address, or one of each. It needs a postgresql:// --database."
)
_FORMS = "Use sqlite:///path/to/file.db or postgresql://user:password@host/name."


@asynccontextmanager
async def open_database(
    url: str, *, bus: str | None = None, alone: bool = False, patience: float = 15
) -> AsyncIterator[Database]:
    """Connect and migrate, or raise `StartupError`.

    With `alone`, no other server may use the database meanwhile. `patience` is how many seconds a
    silent server may keep its locks.
    """
    address = _read(url, "database")
    direct, redis_url = read_bus(bus)
    if bus and not _is_postgres(address):
        raise StartupError(_BUS_FORMS)
    async with AsyncExitStack() as stack:
        match address.get_backend_name():
            case "sqlite":
                from runwire.store.sqlite import open_sqlite

                opening = open_sqlite(address)
            case backend if backend in _POSTGRES:
                try:
                    from runwire.store.postgres import open_postgres
                except ImportError as error:
                    raise missing_extra("postgres", error) from None
                redis = await stack.enter_async_context(_redis(redis_url)) if redis_url else None
                opening = open_postgres(address, direct, redis, alone, patience)
            case other:
                raise StartupError(f"Runwire cannot keep its log in {other!r}. {_FORMS}")
        yield await stack.enter_async_context(opening)


class BusAddresses(NamedTuple):
    direct: URL | None
    """The database's own, if it is otherwise reached through a pooler."""
    redis: str | None


def read_bus(bus: str | None) -> BusAddresses:
    """The setting has one of each at most, with a space between."""
    urls = re.split(r"\s+(?=[\w+]+://)", bus.strip()) if bus else []
    redis = [re.sub("^valkey", "redis", url) for url in urls if _REDIS.match(url)]
    direct = [_read(url, "bus") for url in urls if not _REDIS.match(url)]
    if len(redis) > 1 or len(direct) > 1 or not all(map(_is_postgres, direct)):
        raise StartupError(_BUS_FORMS)
    return BusAddresses(next(iter(direct), None), next(iter(redis), None))


def _redis(url: str) -> AbstractAsyncContextManager[Carrier]:
    try:
        from runwire.store.redis import open_redis
    except ImportError as error:
        raise missing_extra("redis", error, needed_by="That --bus") from None
    return open_redis(url)


def _read(url: str, setting: str) -> URL:
    try:
        return make_url(with_hosts_in_query(url))
    except (ArgumentError, ValueError):
        raise StartupError(f"The {setting}'s URL cannot be read. {_FORMS}") from None


def _is_postgres(url: URL) -> bool:
    return url.get_backend_name() in _POSTGRES
