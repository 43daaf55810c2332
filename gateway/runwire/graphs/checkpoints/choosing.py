"""Opening the database, with the project's own checkpointer and store in place of the defaults.

A project may name its checkpointer after it has been served for a while. Its threads' state is
then in the default one, and each would start again from nothing. So the default one stays in use
for as long as it has any.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import structlog
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from runwire.errors import StartupError
from runwire.graphs.checkpoints import custom
from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.moving.stock_tables import StockTables, open_stock_tables
from runwire.graphs.checkpoints.opening import backend_of, is_private, open_persistence
from runwire.graphs.checkpoints.sqlite import files_of
from runwire.graphs.checkpoints.switching import check_named_checkpointer, would_hide_threads
from runwire.graphs.memory_store.embedding import Embedder, embedder_of
from runwire.graphs.memory_store.sql_store import is_foreign
from runwire.graphs.serializers import cipher_from_environment, cipher_of, protect
from runwire.graphs.storage import Storage
from runwire.settings import Settings
from runwire.store import moves
from runwire.store.addresses import shown
from runwire.store.database import Database
from runwire.store.opening import open_database

log = structlog.get_logger()


@asynccontextmanager
async def open_storage(
    settings: Settings, storage: Storage, compiled_with: Iterable[BaseStore | None]
) -> AsyncIterator[tuple[Database, Persistence]]:
    """`compiled_with` has the graphs' own stores. Raises StartupError."""
    may_take_an_index = (
        not (storage.embedder or storage.store) and backend_of(settings) != "mongodb"
    )
    if may_take_an_index:
        storage = replace(storage, embedder=_common_embedder(compiled_with))

    async with AsyncExitStack() as stack:
        # These come first, because they decide whether other servers may share the database.
        saver: BaseCheckpointSaver[Any] | None = None
        store: BaseStore | None = None
        transient: tuple[type[Exception], ...] = ()
        if storage.saver:
            saver = await stack.enter_async_context(custom.open_custom_saver(storage.saver))
            protect(saver, cipher_from_environment())
        elif storage.mongodb_url:
            in_mongodb = settings.model_copy(update={"checkpointer": storage.mongodb_url})
            mongodb = await stack.enter_async_context(
                open_persistence(in_mongodb, Storage(serde=storage.serde))
            )
            saver = mongodb.saver
            transient = mongodb.transient
        if storage.store:
            store = await stack.enter_async_context(custom.open_custom_store(storage.store))
        is_local = custom.is_local(saver) or custom.is_local(store)
        if is_local and settings.role != "all":
            raise StartupError(
                f"The role {settings.role!r} shares its work with other processes, which cannot "
                "read the project's own checkpointer or store: it is in memory or in SQLite."
            )

        database = await stack.enter_async_context(
            open_database(
                settings.database,
                bus=settings.bus,
                alone=is_local or is_private(settings),
                patience=settings.lease / 2,  # A leg that is locked is not renewed.
            )
        )
        persistence = await stack.enter_async_context(open_persistence(settings, storage, database))
        # Where the project's checkpointer is not used after all, its cipher still is.
        protect(persistence.saver, cipher_of(saver), storage.serde)
        checks = dict(persistence.checks)
        beside = None if database.remote else files_of(settings.database, settings.database)[0]
        stock = await stack.enter_async_context(open_stock_tables(database, beside))
        if settings.checkpointer:
            await check_named_checkpointer(database, stock, persistence.saver)
        if saver is not None and await _may_switch(database, stock, saver):
            checks["project's checkpointer"] = partial(custom.check_saver, saver)
            persistence = replace(
                persistence,
                saver=saver,
                transient=persistence.transient + transient,
                durable=not custom.is_in_memory(saver),
            )
        if store is not None:
            await _report_hidden_items(persistence.store)
            persistence = replace(persistence, store=store)
            checks["project's store"] = partial(custom.check_store, store)
        if persistence.own:
            persistence = replace(persistence, stock_tables=stock)
        elif stock and stock.thread_ids:
            await database.write(moves.begin_again)
        persistence = replace(persistence, checks=checks)
        place = _place_of_checkpoints(settings, storage, persistence.saver is saver)
        persistence = replace(persistence, place=place, database=database)
        yield database, replace(persistence, indexed=bool(storage.embedder or storage.store))


def _place_of_checkpoints(settings: Settings, storage: Storage, is_the_projects: bool) -> str:
    if is_the_projects:
        return storage.saver.origin if storage.saver else shown(str(storage.mongodb_url))
    return shown(settings.checkpointer) if settings.checkpointer else "with the database"


def _common_embedder(stores: Iterable[BaseStore | None]) -> Embedder | None:
    """The index of the `InMemoryStore`s that Runwire's store replaces, if they agree on one."""
    indexes = [store.index_config for store in stores if type(store) is InMemoryStore]
    embedders = [embedder_of(index) for index in indexes if index]
    agree = len({embedder.signature for embedder in embedders}) == 1
    return embedders[0] if agree else None


async def _may_switch(
    database: Database, stock: StockTables | None, projects: BaseCheckpointSaver[Any]
) -> bool:
    if await would_hide_threads(database, stock, projects):
        log.warning(
            "manifest_has_no_effect",
            detail='The "checkpointer" of langgraph.json is not used, because this database\'s '
            "threads have their state in Runwire's own. To use it, serve a new --database.",
        )
        return False
    if custom.is_in_memory(projects):
        log.warning("checkpointer_is_in_memory", detail="Threads lose their state at exit.")
    return True


async def _report_hidden_items(default: BaseStore) -> None:
    if not is_foreign(default) and await default.alist_namespaces(limit=1):
        log.warning(
            "store_items_hidden",
            detail='Runwire\'s own store has items. Graphs do not see them while "store.path" is '
            "set.",
        )
