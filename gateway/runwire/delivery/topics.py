"""Names for the sets of runs that someone may want to hear of, in this server or in another."""

from runwire.store.conditions import AllOf, AnyOf, Condition, Labelled, OwnedBy

EVERY_RUN = "all"
QUEUE = "queue"
"""The runs whose legs wait for a server."""


def of_run(run_id: str) -> str:
    return f"run:{run_id}"


def of_owner(owner: str) -> str:
    return f"owner:{owner}"


def of_scope(scope: str) -> str:
    """The runs with an approval that this scope guards."""
    return f"scope:{scope}"


def of_label(label: str) -> str:
    return f"label:{label}"


def of_server(server_id: str) -> str:
    """The runs whose legs it holds."""
    return f"server:{server_id}"


def of_threads(condition: Condition) -> list[str]:
    """Topics that between them have all these threads' runs, and perhaps others."""
    match condition:
        case OwnedBy(identity):
            return [of_owner(identity)]
        case Labelled(label):
            return [of_label(label)]
        case AnyOf(parts):
            return [topic for part in parts for topic in of_threads(part)]
        case AllOf(parts):
            narrow = (each for each in map(of_threads, parts) if EVERY_RUN not in each)
            return next(narrow, [EVERY_RUN])


def parts(topic: str) -> tuple[str, str]:
    """Its kind, such as `owner`, and the name within that."""
    kind, _, name = topic.partition(":")
    return kind, name


def between_servers(topic: str) -> str:
    """A thread may have a thousand labels, which are too many to notify one by one."""
    return EVERY_RUN if topic.startswith("label:") else topic
