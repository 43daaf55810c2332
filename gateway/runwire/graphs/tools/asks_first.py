"""Telling from its source whether a tool always asks before it acts.

Such a tool has to begin, or nobody would see its own question. Any other guarded tool is held until
a person has decided the call. This one is let begin:

    order = await fetch(order_id)        a call whose result is kept counts as a look-up
    if not order:
        return "No such order."          a branch that calls nothing
    answer = interrupt(...)              on every path that is left

A tool is held if its `interrupt()` is under an `if`, a loop or a `try`, if a call comes before it
in a branch or for no result, as `bank.pay(amount)` does, or if its source cannot be read.
"""

import ast
import inspect
import logging
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.types import interrupt

_MOST_DEPTH = 3
"""Of functions that call one another on the way to the question."""
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp)
_STRAIGHT = (ast.Assign, ast.AnnAssign, ast.Expr, ast.Return)
_LOG_METHODS = {name.lower() for name in logging.getLevelNamesMapping()}


def asks_first(tool: BaseTool) -> bool:
    functions = [getattr(tool, name, None) for name in ("func", "coroutine")]
    if not any(functions):  # It is a class, whose `_arun` by default calls `_run`.
        functions = [tool._run, type(tool)._arun is not BaseTool._arun and tool._arun]
    return all(_asks_first(each, _MOST_DEPTH) for each in functions if each)


def _asks_first(function: Any, depth: int) -> bool:
    if function is interrupt:
        return True
    plain = function.__func__ if inspect.ismethod(function) else function
    if depth == 0 or not inspect.isfunction(plain):
        return False
    try:
        # Of the code, since a decorator's wrapper would give the source of what it wraps.
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(plain.__code__))).body
        variables = {**plain.__globals__, **inspect.getclosurevars(plain).nonlocals}
    except (OSError, SyntaxError, ValueError):
        return False
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    if inspect.ismethod(function):
        variables["self"] = function.__self__
    for statement in definition.body:
        called = (_named(call.func, variables) for call in _always_made(statement))
        if any(_asks_first(each, depth - 1) for each in called):
            return True
        if _may_act(statement):
            return False
    return False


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


def _may_act(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(body=body, orelse=otherwise):
            branches = [each for each in (*body, *otherwise) if not isinstance(each, ast.Raise)]
            return any(_may_act(each) or _calls(each) for each in branches)
        case ast.Assign(targets=targets):
            return not all(isinstance(each, ast.Name | ast.Tuple) for each in targets)
        case ast.Expr() | ast.Return():
            return _calls(statement)
    return not isinstance(statement, ast.AnnAssign | ast.Assert | ast.Import | ast.ImportFrom)


def _calls(statement: ast.stmt) -> bool:
    """Whether it calls anything but `print` or a logger."""
    match statement:
        case ast.Expr(ast.Call(ast.Name("print"))):
            return False
        case ast.Expr(ast.Call(ast.Attribute(attr=method))) if method in _LOG_METHODS:
            return False
    return any(isinstance(each, ast.Call) for each in ast.walk(statement))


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
