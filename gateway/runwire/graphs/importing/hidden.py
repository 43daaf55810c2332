"""What a policy hides that no checkpoint could show to be hidden."""

from runwire.graphs.loading.factories import Graph
from runwire.policy import Policy


def node_names_in(graph: Graph) -> set[str]:
    """Those whose steps can be read back. A `@task`'s cannot, nor an unseen subgraph's."""
    graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
    return {name for each in graphs for name in getattr(each, "nodes", ())}


def untraceable(policy: Policy, graph: Graph) -> list[str]:
    return [
        *(f"the tag {tag!r}" for tag in sorted(policy.hidden_tags)),
        *(f"the node {name!r}" for name in sorted(policy.hidden_nodes - node_names_in(graph))),
    ]
