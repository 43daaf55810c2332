"""What every backend provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from runwire.graphs import serializers
from runwire.graphs.checkpoints.moving.stock_tables import StockTables
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.store.database import Check, Database


@dataclass(frozen=True)
class Persistence:
    """Where graphs keep their checkpoints and their long-term memory."""

    saver: BaseCheckpointSaver[str]
    store: BaseStore
    transient: tuple[type[Exception], ...] = ()
    """The driver's exceptions that mean that the database is away or full: try again."""
    durable: bool = True
    """Whether checkpoints outlive the process."""
    indexed: bool = False
    """Whether the store searches by meaning, or is the project's own choice."""
    place: str = ""
    """Where the checkpoints are, as the log may show it."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """For `/ready`, by the name of the part."""
    graph_savers: dict[str, BaseCheckpointSaver[str]] = field(default_factory=dict)
    """By graph, `saver` with that graph's own serializer. The catalog fills this."""
    stock_tables: StockTables | None = None
    """Where threads are moved from, if the checkpointer is Runwire's own."""
    database: Database | None = None
    """Runwire's own, which has the uploads that checkpoints name."""

    @property
    def own(self) -> bool:
        """Whether the checkpointer is Runwire's own, which nothing else writes to."""
        return isinstance(self.saver, Saver)

    def for_graph(self, own_saver: object) -> "Persistence":
        """With the cipher and the format of the checkpointer that a graph was compiled with."""
        return replace(self, saver=serializers.for_graph(self.saver, own_saver))

    def replaces(self, own: BaseStore | None) -> bool:
        """Whether a graph gets this store in place of the one that it was compiled with."""
        if type(own) is InMemoryStore:
            return self.indexed or not own.index_config
        return own is None
