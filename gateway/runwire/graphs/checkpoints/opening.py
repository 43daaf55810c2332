"""Choosing a backend, and saying why it would not open."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from langgraph.store.memory import InMemoryStore

from runwire.errors import StartupError, missing_extra
from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.memory import MemorySaver
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.graphs.memory_store.sqlite import open_sqlite_store
from runwire.graphs.serializers import cipher_from_environment, protect
from runwire.graphs.storage import Storage
from runwire.settings import Settings
from runwire.store.addresses import without_password
from runwire.store.database import Database, Unavailable
from runwire.store.opening import read_bus

_BACKENDS = {
    "memory": "memory",
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mongodb": "mongodb",
}


def is_private(settings: Settings) -> bool:
    """Whether checkpoints go where no other server can read them."""
    return backend_of(settings) in ("memory", "sqlite")


@asynccontextmanager
async def open_persistence(
    settings: Settings, storage: Storage | None = None, database: Database | None = None
) -> AsyncIterator[Persistence]:
    """Connect to the checkpointer that `settings` name, and set it up. Raises StartupError.

    If they name none, it is Runwire's own, in `database`.
    """
    url = settings.checkpointer or settings.database
    backend = backend_of(settings)
    storage = storage or Storage()
    if backend is None:
        raise StartupError(
            f"The {'checkpointer' if settings.checkpointer else 'database'} URL is of no known "
            "kind. Checkpoints go to memory://, sqlite:///path, postgresql://… or mongodb://…"
        )
    if is_private(settings) and settings.role != "all":
        raise StartupError(
            f"The role {settings.role!r} shares its work with other processes, which cannot read "
            f"{backend} checkpoints. Use postgresql://… or mongodb://…, or the role 'all'."
        )

    async with AsyncExitStack() as stack:
        try:
            persistence = await stack.enter_async_context(
                _open_own(backend, url, database, storage)
                if database and not settings.checkpointer
                else _open(backend, url, settings, storage)
            )
        except StartupError:
            raise
        except ImportError as error:
            raise missing_extra(backend, error) from None
        except Exception as error:
            cause = without_password(" ".join(str(error).split()), url)
            raise StartupError(f"Cannot open the {backend} checkpointer: {cause}") from None
        protect(persistence.saver, cipher_from_environment(), storage.serde)
        yield persistence


def backend_of(settings: Settings) -> str | None:
    scheme = re.match(r"(\w+)(\+\w+)?://", settings.checkpointer or settings.database)
    return _BACKENDS.get(scheme[1]) if scheme else None


@asynccontextmanager
async def _open_own(
    backend: str, url: str, database: Database, storage: Storage
) -> AsyncIterator[Persistence]:
    if backend == "sqlite":
        from runwire.graphs.checkpoints.sqlite import files_of

        async with open_sqlite_store(files_of(url, url)[1], storage) as (store, checks):
            yield Persistence(Saver(database), store, transient=(Unavailable,), checks=checks)
    else:
        from runwire.graphs.checkpoints.postgres import open_store_in

        async with open_store_in(database, storage) as store:
            yield Persistence(Saver(database), store, transient=(Unavailable,))


def _open(
    backend: str, url: str, settings: Settings, storage: Storage
) -> AbstractAsyncContextManager[Persistence]:
    # Imported on demand, because two of the drivers are extras.
    if backend == "sqlite":
        from runwire.graphs.checkpoints.sqlite import open_sqlite

        return open_sqlite(url, settings.database, storage)
    if backend == "postgres":
        from runwire.graphs.checkpoints.postgres import open_postgres

        return open_postgres(url, storage, behind_pooler=read_bus(settings.bus).direct is not None)
    if backend == "mongodb":
        from runwire.graphs.checkpoints.mongodb import open_mongodb

        return open_mongodb(url, storage)
    return _open_memory(storage)


@asynccontextmanager
async def _open_memory(storage: Storage) -> AsyncIterator[Persistence]:
    if storage.embedder or storage.store_ttl:  # In an InMemoryStore nothing ever expires.
        async with open_sqlite_store(None, storage) as (store, _):
            yield Persistence(MemorySaver(), store, durable=False)
    else:
        yield Persistence(MemorySaver(), InMemoryStore(), durable=False)
