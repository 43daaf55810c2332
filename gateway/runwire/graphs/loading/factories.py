"""Where a served graph comes from."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from runwire.errors import StartupError
from runwire.graphs.loading.current_user import in_factory

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class GraphSource:
    """A user's graph in any form, behind one way to get it compiled.

    `open` is entered for each leg and each read of state, so a factory sees every run's config
    and `ServerRuntime`. It raises StartupError if the factory fails. `origin` names the file and
    the attribute.
    """

    origin: str
    open: Callable[[RunnableConfig, Any], AbstractAsyncContextManager[Graph]]
    description: str = ""
    takes_config: bool = False
    own_store: BaseStore | None = None
    """The store that it was compiled with, unless a factory makes it."""
    own_saver: object = None
    """Likewise its checkpointer."""
    factory: Callable[..., object] | None = None


def source_of(target: object, origin: str, description: str = "") -> GraphSource:
    """Accept a builder, a compiled graph, an `@entrypoint`, or a function that makes one.

    The function may be sync or async, may be a context manager, and may take the run's config,
    a `ServerRuntime` or both. Raises StartupError for anything else.
    """
    if isinstance(target, GraphSource):
        return target
    if isinstance(target, StateGraph | Pregel):
        with _blaming(origin):
            graph = _compiled(target)
        return GraphSource(
            origin,
            lambda config, runtime: nullcontext(graph),
            description,
            own_store=graph.store,
            own_saver=graph.checkpointer,
        )
    if isinstance(target, AbstractContextManager | AbstractAsyncContextManager):
        raise StartupError(
            f"{origin} is a context manager, which can be entered only once. "
            "Name the function that returns it."
        )
    if not callable(target):
        raise StartupError(
            f"{origin} is of type {type(target).__name__}. "
            "Name a StateGraph, a compiled graph, an @entrypoint or a function that returns one."
        )
    return _factory_source(target, origin, description)


def _factory_source(factory: Callable[..., object], origin: str, description: str) -> GraphSource:
    with _blaming(origin):
        wanted = _parameters(factory)
    unwrapped = inspect.unwrap(factory)
    is_async = inspect.iscoroutinefunction(unwrapped) or inspect.isasyncgenfunction(unwrapped)

    @asynccontextmanager
    async def open_graph(config: RunnableConfig, runtime: Any) -> AsyncIterator[Graph]:
        async with AsyncExitStack() as stack:
            stack.enter_context(in_factory(config))
            with _blaming(origin):
                call = _bound(factory, wanted, {"config": config, "runtime": runtime})
                made = call() if is_async else await asyncio.to_thread(call)
                if inspect.isawaitable(made):
                    made = await made
                if isinstance(made, AbstractAsyncContextManager):
                    made = await stack.enter_async_context(made)
                elif isinstance(made, AbstractContextManager):
                    made = await stack.enter_async_context(_in_thread(made))
                graph = _compiled(made)
            yield graph

    return GraphSource(origin, open_graph, description, takes_config=bool(wanted), factory=factory)


def _parameters(factory: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """The parameters that take the "config" and the "runtime", in the signature's order."""
    wanted: dict[str, inspect.Parameter] = {}
    named = [
        each
        for each in inspect.signature(factory).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    required = [each.name for each in named if each.default is each.empty]
    for parameter in named:
        role = _role(parameter)
        if role is not None and role not in wanted:
            wanted[role] = parameter
        elif parameter.name in required:
            raise TypeError(
                "a factory may require the run's config, a ServerRuntime and nothing else, "
                f"not ({', '.join(required)})"
            )
    return wanted


def _role(parameter: inspect.Parameter) -> str | None:
    annotation = str(parameter.annotation)
    if "ServerRuntime" in annotation:
        return "runtime"
    if "RunnableConfig" in annotation or parameter.name == "config":
        return "config"
    if parameter.default is not parameter.empty:
        return None
    return "runtime" if parameter.name == "runtime" else "config"


def _bound(
    factory: Callable[..., object], wanted: dict[str, inspect.Parameter], values: dict[str, Any]
) -> Callable[[], object]:
    by_position = [values[role] for role, p in wanted.items() if p.kind is p.POSITIONAL_ONLY]
    by_name = {
        p.name: values[role] for role, p in wanted.items() if p.kind is not p.POSITIONAL_ONLY
    }
    return partial(factory, *by_position, **by_name)


def _compiled(made: object) -> Graph:
    if isinstance(made, StateGraph):
        return made.compile()
    if isinstance(made, Pregel):
        return made
    raise TypeError(f"the factory gave a value of type {type(made).__name__}, not a graph")


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise StartupError(f"{origin} gave no graph: {type(error).__name__}: {error}") from error


@asynccontextmanager
async def _in_thread(manager: AbstractContextManager[object]) -> AsyncIterator[object]:
    """Enter and leave a sync context manager off the loop, as if by one `with` statement.

    Both ends share a thread and a context, as SQLite connections and context variables require.
    The exit happens even if the leg is cancelled during the entry, which is then not waited for.
    """
    entered: Future[tuple[object, Context]] = Future()
    entered.set_running_or_notify_cancel()
    leaving: Future[Any] = Future()

    def hold() -> None:
        stack = ExitStack()
        entered.set_result((stack.enter_context(manager), copy_context()))
        stack.__exit__(*leaving.result())

    holding = asyncio.create_task(asyncio.to_thread(hold))
    try:
        await asyncio.wait(
            (asyncio.wrap_future(entered), holding), return_when=asyncio.FIRST_COMPLETED
        )
        if entered.done():
            made, context = entered.result()
            with ExitStack() as lent:
                # A tracing context is entered for the graph's sake, so the graph must see it.
                for variable, value in context.items():
                    lent.callback(variable.reset, variable.set(value))
                yield made
    finally:
        leaving.set_result(sys.exc_info())
        if entered.done() or holding.done():
            await holding
        else:
            holding.cancel()
