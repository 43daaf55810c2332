"""What a graph has, as far as that can be seen without running it.

LangGraph lists a graph's nodes and some of its subgraphs. A policy also names what their code uses:

    async def pay(state):
        await refund.ainvoke(...)      a tool that is in no `ToolNode`
        await audit.ainvoke(...)       a graph with nodes and tools of its own

So this follows what the graph's objects hold, and the variables that its functions read. It runs
none of their code. What it misses is refused later, and never let through: see `policy_check.py`.
"""

import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.types import interrupt
from pydantic import BaseModel

from runwire.graphs.langgraph_private import AGENT_MODEL_NODE, task_name, wraps_tool_calls
from runwire.policy import NodePolicy, Policy

_MOST_OBJECTS = 50_000
_MOST_ITEMS = 2_000
"""Of one collection. A longer one is data."""

_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_FRAMEWORKS = {"langchain", "langchain_core", "langgraph", "langsmith", "pydantic", "runwire"}
_NOT_THE_GRAPHS = (ModuleType, BaseCheckpointSaver, BaseStore, Policy, NodePolicy)

_MAKES_NODES = {"add_node", "add_sequence", "task"}
_MAKES_AGENTS = {"create_agent", "create_react_agent"}
_MAKES_TOOLS = {"tool", "from_function", "ToolNode", "get_tools", "load_mcp_tools", *_MAKES_AGENTS}


@dataclass
class Contents:
    nodes: dict[str, list[tuple[Pregel[Any, Any, Any, Any] | None, object]]] = field(
        default_factory=dict
    )
    """By name: the graph of each such node, if it has been built, and the node's code."""
    tools: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    """The strings that its code and its objects hold, which include its tags."""
    asks: bool = False
    """Whether any of it calls `interrupt()`."""
    has_tool_node: bool = False
    makes_tools: bool = False
    """Whether its code or its middleware may come up with tools as it runs."""


def contents_of(*roots: object) -> Contents:
    found = Contents()
    for each in _Walk().reachable(roots):
        kind = type(each)  # A proxy's `__class__` would run its code.
        if kind is str:
            found.texts.add(str(each))
        elif kind is CodeType:
            _note_code(found, each)
        elif issubclass(kind, BaseTool):
            found.tools.add(each.name)
        elif issubclass(kind, ToolNode):
            found.has_tool_node = True
            found.makes_tools |= wraps_tool_calls(each)
        elif issubclass(kind, Pregel):
            for name, node in each.nodes.items():
                found.nodes.setdefault(name, []).append((each, node.bound))
        elif each is interrupt:
            found.asks = True
        elif name := task_name(each):
            found.nodes.setdefault(name, []).append((None, each))
    return found


def _note_code(found: Contents, code: CodeType) -> None:
    found.functions.add(code.co_name)
    used = set(code.co_names)
    found.asks |= "interrupt" in used
    found.makes_tools |= bool(used & _MAKES_TOOLS)
    built: set[str] = set()
    if used & _MAKES_AGENTS:
        built |= {AGENT_MODEL_NODE, "tools"}
    if used & _MAKES_NODES:  # A node is named by a string, or after its function.
        inner = (each.co_name for each in code.co_consts if isinstance(each, CodeType))
        built |= {*used, *inner, *(each for each in code.co_consts if isinstance(each, str))}
    for name in built:
        found.nodes.setdefault(name, [])


class _Walk:
    """Nearest first. A library's code is left out, unless the graph holds a function of it."""

    def __init__(self) -> None:
        self._packages: set[str] = set()

    def reachable(self, roots: Iterable[object]) -> Iterator[Any]:
        queue = deque(roots)
        seen = {id(each): each for each in queue}
        while queue:
            each = queue.popleft()
            yield each
            if len(seen) < _MOST_OBJECTS and type(each) is not str:
                with suppress(Exception):  # A proxy may refuse to be looked at.
                    new = {id(part): part for part in self._parts(each) if id(part) not in seen}
                    seen |= new
                    queue += new.values()

    def _parts(self, whole: Any) -> Iterable[object]:
        kind = type(whole)
        if whole is interrupt or issubclass(kind, _NOT_THE_GRAPHS):
            return ()
        if kind is FunctionType:
            return self._of_function(whole)
        if kind is CodeType:
            return list(whole.co_consts)
        if kind is MethodType:
            return whole.__func__, whole.__self__
        if kind is partial:
            return whole.func, whole.args, whole.keywords
        if kind in (staticmethod, classmethod):
            return (whole.__func__,)
        if issubclass(kind, type):
            return self._of_class(whole)
        if issubclass(kind, dict):
            return [part for item in list(islice(dict.items(whole), _MOST_ITEMS)) for part in item]
        if kind in (list, tuple, set, frozenset):
            return list(islice(whole, _MOST_ITEMS))
        return [kind, *_attributes(whole)]

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It has no value yet.
                yield cell.cell_contents
        package = _package_of(function.__globals__.get("__name__"))
        if _is_framework(package):
            if "interrupt" in function.__code__.co_names:  # As in the approval middleware.
                yield interrupt
            return
        self._packages.add(package)
        yield function.__code__
        yield from self._read_by(function)

    def _read_by(self, function: FunctionType) -> Iterator[object]:
        """The global variables that it names, in its own module and in those that it uses."""
        names = set(_names_in(function.__code__))
        modules = [function.__globals__]
        imported_inside = [sys.modules[name] for name in names if name in sys.modules]
        modules += [vars(each) for each in imported_inside if self._is_own(each.__name__)]
        for variables in modules:
            for value in [variables[name] for name in names if name in variables]:
                if type(value) is ModuleType:
                    is_new = all(vars(value) is not each for each in modules)
                    if is_new and self._is_own(value.__name__):
                        modules.append(vars(value))
                elif not self._is_of_a_library(value):
                    yield value

    def _of_class(self, kind: type) -> Iterator[object]:
        is_middleware = hasattr(kind, "wrap_tool_call")
        for each in kind.__mro__:
            if is_middleware or self._is_own(each.__module__):
                members = dict(vars(each))
                members.pop("__init__", None)  # What that made is in the object.
                yield from members.values()

    def _is_of_a_library(self, value: Any) -> bool:
        is_function = type(value) is FunctionType and value is not interrupt
        return is_function and not self._is_own(value.__module__)

    def _is_own(self, module: str | None) -> bool:
        package = _package_of(module)
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        is_installed = file.startswith(_INSTALLED)
        return not _is_framework(package) and (package in self._packages or not is_installed)


def _attributes(whole: object) -> list[object]:
    try:
        values = list(object.__getattribute__(whole, "__dict__").values())
    except AttributeError:
        values = []
    slots = [slot for each in type(whole).__mro__ for slot in vars(each).get("__slots__", ())]
    if issubclass(type(whole), BaseModel):
        slots = ["__pydantic_private__"]
    for slot in slots:
        with suppress(AttributeError):
            values.append(object.__getattribute__(whole, slot))
    return values


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


def _is_framework(package: str) -> bool:
    return package in _FRAMEWORKS or package in sys.stdlib_module_names
