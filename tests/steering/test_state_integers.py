"""`get_state` tells a large integer from a string of digits."""

from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from tests.support.turns import turn


class State(TypedDict):
    value: Any


async def test_a_state_has_the_path_to_each_integer_that_is_written_as_a_string(wire_to):
    graph = StateGraph(State).add_node("keep", lambda state: None).add_edge(START, "keep")
    wire = await wire_to(graph.compile())
    least, digits = 2**53 + 1, "1234567890123456789"

    for value, paths in [
        ([digits, {"id": least}], [["value", 1, "id"]]),
        (-least, [["value"]]),
        (2**64 - 1, [["value"]]),
        ([digits, least - 1], None),
    ]:
        run = await turn(wire, input={"value": value})
        assert (await wire.ask("get_state", thread_id=run.thread_id)).get("integers") == paths
