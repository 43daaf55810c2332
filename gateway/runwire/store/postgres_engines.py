"""A server's connections to PostgreSQL."""

import select
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event, exc
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from runwire.store import keepalive

CONNECTIONS = 11

AWAY = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # A former primary, after a failover.
)


def create(url: URL, *, behind_pooler: bool) -> tuple[AsyncEngine, Engine]:
    """The pool, and one connection for what must go on while a node blocks the event loop."""
    url = url.set(drivername="postgresql+psycopg")
    # A transaction pooler would send a prepared statement to a session that lacks it.
    preparing = {"prepare_threshold": None if behind_pooler else 1}
    options: dict[str, Any] = {
        "connect_args": keepalive.on_client(url.query) | preparing,
        "isolation_level": "AUTOCOMMIT",
        "hide_parameters": True,
        "max_overflow": 0,
        # The connections that were used last have their statements prepared.
        "pool_use_lifo": True,
    }
    engine = create_async_engine(url, pool_size=CONNECTIONS, **options)
    blocking = create_engine(url, pool_size=1, **options)
    for each in (engine.sync_engine, blocking):
        event.listen(each, "checkout", _require_open)
        event.listen(each, "handle_error", _leave_former_primary)
        if not behind_pooler:  # There a session lasts for one transaction.
            event.listen(each, "connect", _set_up)
    return engine, blocking


def _set_up(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute(keepalive.ON_SERVER)
    cursor.close()


def _leave_former_primary(context: ExceptionContext) -> None:
    """Its connections stay open, and only new ones can find the new primary."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True


def _require_open(_: object, record: Any, __: object) -> None:
    """An idle connection has nothing to read unless PostgreSQL hung up: no round trip is needed.

    A new one is left to fail at its query. SQLAlchemy does not take two refusals for an outage.
    """
    was_idle = record.info.get("was_lent", False)
    record.info["was_lent"] = True
    socket = select.poll()
    socket.register(record.driver_connection.fileno(), select.POLLIN)
    if was_idle and socket.poll(0):
        raise exc.DisconnectionError
