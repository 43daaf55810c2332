"""A whole import: opening both sides, going through the threads, and saying how that went."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from runwire.delivery.bus import Bus
from runwire.delivery.hub import Hub
from runwire.errors import StartupError
from runwire.graphs.checkpoints import open_storage
from runwire.graphs.encryption import open_keys
from runwire.graphs.importing.hidden import node_names_in, untraceable
from runwire.graphs.importing.sources.opening import cause_of, open_source
from runwire.graphs.importing.sources.source import Source, Unfit
from runwire.graphs.loading.catalog import Catalog, Served
from runwire.graphs.loading.context import check_context
from runwire.graphs.loading.factories import GraphSource
from runwire.graphs.state.thread_state import thread_state
from runwire.graphs.storage import Storage
from runwire.monitoring.metrics import Metrics
from runwire.moving.importing.importer import Importer, Outcome, Result
from runwire.moving.importing.options import Options
from runwire.moving.progress import Progress, Say
from runwire.runs.journal import Journal
from runwire.settings import Settings
from runwire.store.addresses import shown
from runwire.store.database import Database, Unavailable
from runwire_protocol import Refusal


@dataclass
class Summary:
    threads: Counter[Result] = field(default_factory=Counter)
    runs: int = 0
    questions: int = 0
    other_graphs: set[str | None] = field(default_factory=set)

    def add(self, outcome: Outcome) -> None:
        self.threads[outcome.result] += 1
        self.other_graphs |= {outcome.graph} - {None}
        self.runs += outcome.runs
        self.questions += outcome.questions


async def import_threads(
    graphs: Mapping[str, GraphSource],
    settings: Settings,
    storage: Storage,
    options: Options,
    say: Say,
) -> Summary:
    """One thread's trouble is said, and holds up no other. Raises StartupError."""
    if settings.checkpointer and shown(settings.checkpointer) == shown(options.url):
        raise StartupError(
            "The source is also Runwire's --checkpointer, which Runwire would write to. Leave that "
            "setting out, and Runwire keeps the checkpoints in its own."
        )
    own_stores = [graph.own_store for graph in graphs.values()]
    try:
        async with open_storage(settings, storage, own_stores) as (database, persistence):
            if not persistence.durable:
                raise StartupError("The checkpointer is in memory, and would lose all at exit.")
            catalog = Catalog.of(graphs, settings, persistence)
            served = await _served(database, catalog, options)
            hub = Hub()
            journal = Journal(database, hub, Bus(database, hub, settings.poll_interval), Metrics())
            async with open_source(options.url, served.persistence.saver.serde) as source:
                summary = await _each(source, Importer(database, journal, served, options), say)
            await database.flush()
            return summary
    except Refusal as refusal:
        raise StartupError(refusal.message) from None


async def _served(database: Database, catalog: Catalog, options: Options) -> Served:
    await open_keys(database, catalog)
    await catalog.inspect()
    served = catalog.get(options.graph)
    if fault := (await open_keys(database, catalog)).get(served.name):
        raise StartupError(fault)
    check_context(served.schema.context_schema, options.context)
    policy = served.policy
    if options.hide or policy.hidden_nodes or policy.hidden_tags:
        request = options.request_for(options.owner or "import")
        async with thread_state(served, "", None, request) as state:
            unknown = sorted({*options.hide} - node_names_in(state.graph))
            unseen = untraceable(policy, state.graph)
        if unknown:
            raise StartupError(f"--hide: checkpoints of this graph show no node {unknown[0]!r}.")
        if unseen and not (options.hide or options.hide_nothing):
            raise StartupError(
                f"The policy hides {' and '.join(unseen)}, which no checkpoint records. Name the "
                "nodes that write those messages to the state with --hide, or pass --hide-nothing."
            )
    hidden = policy.hidden_nodes.union(options.hide)
    return replace(served, policy=policy.model_copy(update={"hidden_nodes": hidden}))


async def _each(source: Source, importer: Importer, say: Say) -> Summary:
    options = importer.options
    thread_ids = [*dict.fromkeys(options.thread_ids or source.thread_ids)]
    if missing := sorted({*thread_ids}.difference(source.thread_ids)):
        raise StartupError(f"--thread: the source has no thread {missing[0]!r}.")
    say(f"Threads in {shown(options.url)}: {len(source.thread_ids)}")
    progress = Progress(say)
    summary = Summary()
    for done, thread_id in enumerate(thread_ids):
        report = partial(progress.now_and_then, f"Importing thread {done + 1} of {len(thread_ids)}")
        report()
        try:
            async with source.open(thread_id) as thread:
                outcome = await importer.bring(thread_id, thread, report)
        except Unavailable:
            raise
        except source.away as error:
            raise StartupError(
                f"The source went away after {done} threads: {cause_of(error, options.url)}. "
                "Import again to go on."
            ) from None
        except Unfit as error:
            outcome = Outcome("left", notes=[f"Not imported. {error}"])
        except Exception as error:
            cause = f"{type(error).__name__}: {cause_of(error, options.url)}"
            outcome = Outcome("left", notes=[f"Not imported. {cause}"])
        summary.add(outcome)
        for note in dict.fromkeys(outcome.notes):
            say(f"Thread {thread_id!r}: {_printable(note)}")
    return summary


def _printable(text: str) -> str:
    """An error may quote what a user or a server wrote."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
