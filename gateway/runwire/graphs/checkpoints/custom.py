"""A checkpointer or a store that the project makes itself."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Collection
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from typing import Any, Self, TypeVar

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

from runwire.errors import StartupError
from runwire.graphs.storage import Imported

log = structlog.get_logger()

_T = TypeVar("_T")
_NO_THREAD: RunnableConfig = {
    "configurable": {"thread_id": "00000000-0000-0000-0000-000000000000", "checkpoint_ns": ""}
}


class ThreadedSaver(BaseCheckpointSaver[Any]):
    """Gives async methods to a checkpointer that has only sync ones."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=saver.serde)
        self.saver = saver

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        return type(self)(self.saver.with_allowlist(extra_allowlist))

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.saver.get_tuple, config)

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for saved in await asyncio.to_thread(lambda: [*self.saver.list(config, **query)]):
            yield saved

    async def aput(self, *checkpoint: Any, **named: Any) -> RunnableConfig:
        return await asyncio.to_thread(self.saver.put, *checkpoint, **named)

    async def aput_writes(self, *writes: Any, **named: Any) -> None:
        await asyncio.to_thread(self.saver.put_writes, *writes, **named)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.saver.delete_thread, thread_id)


async def check_saver(saver: BaseCheckpointSaver[Any]) -> None:
    await saver.aget_tuple(_NO_THREAD)


async def check_store(store: BaseStore) -> None:
    await store.aget(("runwire",), "probe")


def is_in_memory(made: object) -> bool:
    inner = made.saver if isinstance(made, ThreadedSaver) else made
    return isinstance(inner, InMemorySaver | InMemoryStore)


def is_local(made: object) -> bool:
    """Whether no other machine can read it. A kind that is unknown is taken to be shared."""
    inner = made.saver if isinstance(made, ThreadedSaver) else made
    in_a_file = isinstance(inner, SqliteSaver | AsyncSqliteSaver | AsyncSqliteStore)
    return in_a_file or is_in_memory(inner)


@asynccontextmanager
async def open_custom_saver(imported: Imported) -> AsyncIterator[BaseCheckpointSaver[Any]]:
    """Raises StartupError, also if it cannot be read from."""
    async with AsyncExitStack() as stack:
        try:
            saver = made = await _make(imported.target, BaseCheckpointSaver, stack)
            try:
                await saver.aget_tuple(_NO_THREAD)
            except NotImplementedError:
                saver = ThreadedSaver(made)
                await saver.aget_tuple(_NO_THREAD)
        except (Exception, SystemExit) as error:
            raise _gave_none("checkpointer", imported, error) from error
        deleters = ("adelete_thread", "delete_thread")
        if all(getattr(type(made), n) is getattr(BaseCheckpointSaver, n) for n in deleters):
            log.warning("checkpointer_cannot_delete_threads", checkpointer=imported.origin)
        yield saver


@asynccontextmanager
async def open_custom_store(imported: Imported) -> AsyncIterator[BaseStore]:
    """Raises StartupError, also if it cannot be read from."""
    async with AsyncExitStack() as stack:
        try:
            store = await _make(imported.target, BaseStore, stack)  # type: ignore[type-abstract]
            await check_store(store)
        except (Exception, SystemExit) as error:
            raise _gave_none("store", imported, error) from error
        yield store


async def _make(target: object, kind: type[_T], stack: AsyncExitStack) -> _T:
    made = target
    # What a `@contextmanager` function returns is callable too, as a decorator.
    is_ready = isinstance(made, (kind, AbstractAsyncContextManager, AbstractContextManager))
    if callable(made) and not is_ready:
        made = made()
    if inspect.isawaitable(made):
        made = await made
    # An InMemorySaver is a context manager too, but entering it need not give the saver.
    if isinstance(made, kind):
        return made
    if isinstance(made, AbstractAsyncContextManager):
        made = await stack.enter_async_context(made)
    elif isinstance(made, AbstractContextManager):
        made = stack.enter_context(made)
    if not isinstance(made, kind):
        raise TypeError(f"a value of type {type(made).__name__} is no {kind.__name__}")
    return made


def _gave_none(what: str, imported: Imported, error: BaseException) -> StartupError:
    return StartupError(
        f"{imported.origin} gave no {what} that works: {type(error).__name__}: {error}"
    )
