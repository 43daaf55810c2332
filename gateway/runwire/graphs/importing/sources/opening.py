"""Choosing a source by its URL, and saying why it would not open."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from langgraph.checkpoint.serde.base import SerializerProtocol

from runwire.errors import StartupError, missing_extra
from runwire.graphs.importing.sources.server import open_server
from runwire.graphs.importing.sources.source import Source
from runwire.graphs.importing.sources.sql import open_postgres, open_sqlite
from runwire.store.addresses import shown, without_password

_KINDS = {
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mongodb": "mongodb",
    "http": "server",
    "https": "server",
}


def kind_of(url: str) -> str:
    """Raises StartupError."""
    scheme = re.match(r"(\w+)(\+\w+)?://", url)
    if scheme is None or scheme[1] not in _KINDS:
        raise StartupError(
            "--from is not a URL of a known kind. Write sqlite:///path/to/file.db, "
            "postgresql://…, mongodb://…, or a LangGraph server's http://… or https://…"
        )
    return _KINDS[scheme[1]]


@asynccontextmanager
async def open_source(url: str, serde: SerializerProtocol) -> AsyncIterator[Source]:
    """Raises StartupError."""
    kind = kind_of(url)
    async with AsyncExitStack() as stack:
        try:
            source = await stack.enter_async_context(_open(kind, url, serde))
        except StartupError:
            raise
        except ImportError as error:
            raise missing_extra(kind, error) from None
        except Exception as error:
            raise StartupError(f"Cannot read {shown(url)}: {cause_of(error, url)}") from None
        yield source


def cause_of(error: Exception, url: str) -> str:
    """One line, with no password."""
    cause = getattr(error, "orig", error)
    return without_password(" ".join(str(cause).split()), url)[:300] or type(cause).__name__


def _open(kind: str, url: str, serde: SerializerProtocol) -> AbstractAsyncContextManager[Source]:
    if kind == "sqlite":
        return open_sqlite(url, serde)
    if kind == "postgres":
        return open_postgres(url, serde)
    if kind == "mongodb":
        from runwire.graphs.importing.sources.mongodb import open_mongodb  # An extra.

        return open_mongodb(url, serde)
    return open_server(url)
