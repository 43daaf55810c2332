"""A graph's nodes and edges, for a picture.

LangGraph's own `xray` dissolves each subgraph into its parent, fails as a whole if one of them
cannot be drawn, and asks a remote graph's server. So each graph is drawn by itself here.
"""

from contextlib import suppress
from typing import Any

from langgraph.pregel import Pregel

from runwire.graphs.langgraph_private import is_error_handler
from runwire_protocol.results import Drawing, DrawnEdge, DrawnNode

MAX_NODES = 1000
"""Once so many are drawn, no further subgraph is looked into."""


def drawing_of(graph: Pregel[Any, Any, Any, Any]) -> Drawing:
    """LangGraph finds edges by a dry run of the graph's reducers, which may raise anything."""
    room = MAX_NODES

    def draw(graph: Pregel[Any, Any, Any, Any]) -> Drawing:
        nonlocal room
        found = graph.get_graph()
        names = [name for name in found.nodes if not is_error_handler(name)]
        nodes = {name: DrawnNode(name=name) for name in names}
        room -= len(nodes)
        for name, subgraph in graph.get_subgraphs():
            if room > 0 and isinstance(subgraph, Pregel):
                with suppress(Exception):
                    nodes[name]["subgraph"] = draw(subgraph)
        edges = [
            DrawnEdge(source=edge.source, target=edge.target, conditional=edge.conditional)
            for edge in found.edges
            if edge.source in nodes and edge.target in nodes
        ]
        return Drawing(nodes=[*nodes.values()], edges=edges)

    return draw(graph)
