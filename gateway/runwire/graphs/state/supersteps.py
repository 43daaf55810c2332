"""Writing a step as if some nodes had run in it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import structlog
from langgraph.constants import END
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command, Send, StateUpdate

from runwire.graphs.langgraph_private import AS_COPY, AS_INPUT
from runwire.graphs.loading import inputs
from runwire.graphs.state.thread_state import ThreadState
from runwire_protocol import Refusal

log = structlog.get_logger()


class NodeResult(NamedTuple):
    node: str
    """Or `__input__`, `__end__` or `__copy__`, which LangGraph takes in a node's place."""
    values: Mapping[str, Any] | None
    goto: Sequence[tuple[str, Any]]
    """Each node with the input that it is sent, or None."""


async def apply_superstep(state: ThreadState, results: Sequence[NodeResult], field: str) -> None:
    nodes = state.graph.nodes
    for result in results:
        unknown = {node for node, _ in result.goto} - {END, *nodes}
        unknown |= {result.node} - {AS_INPUT, AS_COPY, END, *nodes}
        if unknown:
            raise Refusal("invalid", f"{field}: there is no node {min(unknown)!r}.")
        if result.values:
            await state.check_update(result.values, field)
    updates = [StateUpdate(await _returned(state, each), each.node) for each in results]
    try:
        await state.graph.abulk_update_state(state.at(""), [updates])
    except Refusal:
        raise
    except InvalidUpdateError as error:
        raise Refusal("invalid", f"{field}: {str(error).partition(chr(10))[0]}") from None
    except Exception as error:  # The graph's own routing runs on the new state.
        log.warning("update_refused", exc_info=error)
        raise Refusal("invalid", f"{field}: the graph cannot go on from these.") from None


async def _returned(state: ThreadState, result: NodeResult) -> Any:
    values = await inputs.revived(await state.saver.whole(result.values))
    if not result.goto:
        return values
    targets = [node if given is None else Send(node, given) for node, given in result.goto]
    return Command(update=values, goto=targets)
