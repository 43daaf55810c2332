"""Telling from its source whether a tool always asks before it acts.

Such a tool has to begin, or nobody would see its own question. Any other guarded tool is held until
a person has decided the call. This one is let begin:

    amount = round(amount, 2)            a call that is known to do nothing else
    if amount > LIMIT:
        return "That is too much."       the tool ends without acting
    answer = interrupt(...)              on every path that is left

A tool is held if its `interrupt()` is under an `if`, a loop or a `try`, or if its source cannot be
read. So is one that makes any other call first: `order = fetch()` reads like `receipt = pay()`.
"""

import ast
import builtins
import inspect
import json
import logging
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool
from langgraph.types import interrupt

_MOST_DEPTH = 3
"""Of functions that call one another on the way to the question."""
_CONDITIONAL = (
    *(ast.IfExp, ast.BoolOp, ast.Lambda),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)
_STRAIGHT = (ast.Assign, ast.AnnAssign, ast.Expr, ast.Return)
_PLAIN = (*_STRAIGHT, ast.If, ast.Raise, ast.Assert, ast.Pass, ast.Import, ast.ImportFrom)
_LOG_METHODS = {name.lower() for name in logging.getLevelNamesMapping()}
_HARMLESS = (
    *(abs, bool, dict, float, format, int, isinstance, len, list, repr, round, str, sum, tuple),
    *(print, json.dumps, logging.getLogger),
)


class _Source(NamedTuple):
    body: list[ast.stmt]
    parameters: set[str]
    variables: dict[str, Any]
    """The values of the names that it takes from outside."""


def asks_first(tool: BaseTool) -> bool:
    functions = [getattr(tool, name, None) for name in ("func", "coroutine")]
    if not any(functions):  # It is a class, whose `_arun` by default calls `_run`.
        functions = [tool._run, type(tool)._arun is not BaseTool._arun and tool._arun]
    return all(_asks_first(each, _MOST_DEPTH, may_return=True) for each in functions if each)


def _asks_first(function: Any, depth: int, *, may_return: bool) -> bool:
    """`may_return` is false if its caller would go on to act after a return with no question."""
    if function is interrupt:
        return True
    source = _source_of(function) if depth else None
    if source is None:
        return False
    for statement in source.body:
        always_made = set(_always_made(statement))
        for node in _in_order(statement):
            if isinstance(node, ast.Call) and node in always_made:
                called = _named(node.func, source.variables)
                ends_tool = may_return and _returns(statement, node)
                if _asks_first(called, depth - 1, may_return=ends_tool):
                    return True
            if _may_act(node, source, depth) or (isinstance(node, ast.Return) and not may_return):
                return False
    return False


def _source_of(function: Any) -> _Source | None:
    plain = function.__func__ if inspect.ismethod(function) else function
    if not inspect.isfunction(plain):
        return None
    try:
        # Of the code, since a decorator's wrapper would give the source of what it wraps.
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(plain.__code__))).body
        nonlocals = inspect.getclosurevars(plain).nonlocals
    except (OSError, SyntaxError, ValueError):
        return None
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    variables = {**vars(builtins), **plain.__globals__, **nonlocals}
    variables |= dict.fromkeys(plain.__code__.co_varnames)
    if inspect.ismethod(function):
        variables["self"] = function.__self__
    parameters = {each.arg for each in definition.args.args} - {"self"}
    return _Source(definition.body, parameters, variables)


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    """Its parts as they are evaluated: a call's arguments come before the call."""
    for child in ast.iter_child_nodes(node):
        yield from _in_order(child)
    yield node


def _always_made(node: ast.AST) -> Iterator[ast.Call]:
    """The calls that a statement makes whichever way it goes."""
    if isinstance(node, ast.If | ast.IfExp):
        yield from _always_made(node.test)
    elif isinstance(node, ast.Match):
        yield from _always_made(node.subject)
    elif isinstance(node, ast.BoolOp):
        yield from _always_made(node.values[0])
    elif isinstance(node, (*_STRAIGHT, ast.expr)) and not isinstance(node, _CONDITIONAL):
        if isinstance(node, ast.Call):
            yield node
        for child in ast.iter_child_nodes(node):
            yield from _always_made(child)


def _returns(statement: ast.stmt, call: ast.Call) -> bool:
    match statement:
        case ast.Return(ast.Await(value)) | ast.Return(value):
            return value is call
    return False


def _may_act(node: ast.AST, source: _Source, depth: int) -> bool:
    """Whether it could, by itself, change more than the function's own variables."""
    match node:
        case ast.Call(ast.Attribute(attr=method)) if method in _LOG_METHODS:
            return False
        case ast.Call(ast.Attribute(ast.Constant())):
            return False
        case ast.Call(ast.Attribute(ast.Name(owner), method)) if owner in source.parameters:
            return not hasattr(str, method)
        case ast.Call(called):
            return not _is_harmless(_named(called, source.variables), depth - 1)
        case ast.Attribute() | ast.Subscript():
            return not isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.stmt) and not isinstance(node, _PLAIN)


def _is_harmless(function: Any, depth: int) -> bool:
    # A `TypedDict`, such as an Agent Inbox request, is a class of dict.
    is_plain_class = isinstance(function, type) and issubclass(function, dict | Exception)
    if is_plain_class or any(function is each for each in _HARMLESS):
        return True
    source = _source_of(function) if depth else None
    if source is None:
        return False
    nodes = (node for statement in source.body for node in ast.walk(statement))
    return not any(_may_act(node, source, depth) for node in nodes)


def _named(expression: ast.expr, variables: Mapping[str, Any]) -> Any:
    match expression:
        case ast.Name(name):
            return variables.get(name)
        case ast.Attribute(owner, name):
            holder = _named(owner, variables)
            found = inspect.getattr_static(holder, name, None)
            is_method = inspect.isfunction(found) and not inspect.ismodule(holder)
            return getattr(holder, name) if is_method else found
    return None
