"""Passing each tool execution and each `interrupt()` of a running graph through its leg.

Callbacks cannot do this. They can watch a tool but not give a result in its place, and they hear of
a question only when it has no answer. So three public functions are wrapped for the whole process,
and a tool's constructor, to learn its name. Outside a leg they behave as they did.
"""

import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial, update_wrapper, wraps
from types import FunctionType
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph import types

from runwire.graphs.langgraph_private import visible_arguments
from runwire.graphs.node_config import node_config


@dataclass(frozen=True)
class Invocation:
    """A tool that is about to run, with what it was given."""

    tool: BaseTool
    input: Any
    call_id: str | None
    config: RunnableConfig
    """Of the task that invokes it."""

    @property
    def arguments(self) -> dict[str, Any]:
        """As a person is shown them. An input that is no object is the tool's first argument."""
        if isinstance(self.input, dict):
            return visible_arguments(self.tool, self.input)
        return {next(iter(self.tool.args), "input"): self.input}

    def with_arguments(self, arguments: Mapping[str, Any]) -> "Invocation":
        """What was injected stays as it was."""
        given = self.input if isinstance(self.input, dict) else {}
        visible = self.arguments
        injected = {name: value for name, value in given.items() if name not in visible}
        return replace(self, input={**arguments, **injected})


class Tools(Protocol):
    """`proceed` executes the tool, with the input that it is given."""

    def run(self, invocation: Invocation, proceed: Callable[[Any], Any]) -> Any: ...

    async def arun(
        self, invocation: Invocation, proceed: Callable[[Any], Awaitable[Any]]
    ) -> Any: ...

    def refuse_if_guarded(self, name: str) -> None: ...


class Interceptor:
    """What a leg's callback handler adds, so that it can be found from any node's config."""

    tools: Tools
    ask: Callable[[Any, Callable[[Any], Any]], Any]
    """Takes a question's value, and LangGraph's own `interrupt`."""

    def tool_made(self, name: str) -> None:
        """The leg's code has made a tool of this name."""


_LEG: ContextVar[Interceptor | None] = ContextVar("leg", default=None)
_EXECUTING: dict[Interceptor, int] = {}
"""The legs of this process, each with the thread of its event loop."""


@contextmanager
def intercepting(leg: Interceptor) -> Iterator[None]:
    """Also find `leg` for code that has replaced its callbacks."""
    _install()
    token = _LEG.set(leg)
    _EXECUTING[leg] = threading.get_ident()
    try:
        yield
    finally:
        del _EXECUTING[leg]
        _LEG.reset(token)


@cache
def _install() -> None:
    run = BaseTool.run
    arun = BaseTool.arun
    init = BaseTool.__init__

    @wraps(init)
    def intercepted_init(tool: BaseTool, /, **fields: Any) -> None:
        init(tool, **fields)
        leg = _LEG.get()
        if leg:
            leg.tool_made(tool.name)

    @wraps(run)
    def intercepted_run(tool: BaseTool, tool_input: Any, *args: Any, **named: Any) -> Any:
        def proceed(given: Any) -> Any:
            return run(tool, given, *args, **named)

        invocation = _invocation(tool, tool_input, named)
        leg = _leg_that_invokes(invocation)
        return leg.tools.run(invocation, proceed) if leg else proceed(tool_input)

    @wraps(arun)
    async def intercepted_arun(tool: BaseTool, tool_input: Any, *args: Any, **named: Any) -> Any:
        def proceed(given: Any) -> Awaitable[Any]:
            return arun(tool, given, *args, **named)

        invocation = _invocation(tool, tool_input, named)
        leg = _leg_that_invokes(invocation)
        return await (leg.tools.arun(invocation, proceed) if leg else proceed(tool_input))

    BaseTool.__init__ = intercepted_init  # type: ignore[assignment]
    BaseTool.run = intercepted_run  # type: ignore[assignment]
    BaseTool.arun = intercepted_arun  # type: ignore[assignment]
    _wrap_in_place(types.interrupt, _intercepted_interrupt)


def _intercepted_interrupt(original: Callable[..., Any], value: Any, **options: Any) -> Any:
    proceed = partial(original, **options)
    config = node_config()
    leg = _leg_of(config) if config else None
    return leg.ask(value, proceed) if leg else proceed(value)


def _wrap_in_place(function: Any, wrapper: Callable[..., Any]) -> None:
    """Give a function a new body, since graphs have imported it by name before a server starts."""
    original = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(original, function)
    del original.__wrapped__  # type: ignore[attr-defined]

    def body(*args: Any, _wrapper: Callable[..., Any], **named: Any) -> Any:
        return _wrapper(*args, **named)

    function.__code__ = body.__code__
    function.__kwdefaults__ = {"_wrapper": partial(wrapper, original)}
    function.__wrapped__ = original


def _invocation(tool: BaseTool, tool_input: Any, named: Mapping[str, Any]) -> Invocation:
    # A node's own thread has only the config that was passed, and `tool.run()` is passed none.
    config = node_config() or named.get("config") or RunnableConfig()
    return Invocation(tool, tool_input, named.get("tool_call_id"), config)


def _leg_that_invokes(invocation: Invocation) -> Interceptor | None:
    """A thread that a node starts may show no leg, and could then be that of any."""
    leg = _leg_of(invocation.config)
    if leg is None:
        for each, loop_thread in list(_EXECUTING.items()):
            if loop_thread != threading.get_ident():
                each.tools.refuse_if_guarded(invocation.tool.name)
    return leg


def _leg_of(config: RunnableConfig) -> Interceptor | None:
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return next((each for each in handlers if isinstance(each, Interceptor)), None) or _LEG.get()
