"""The graphs that a server serves."""

import asyncio
import copy
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue, LastValue
from langgraph.store.memory import InMemoryStore
from langgraph_sdk.runtime import AccessContext

from runwire.access.identity import LocalUser
from runwire.access.visibility import Exposure
from runwire.errors import StartupError
from runwire.graphs.attachments.loaded import Attachments
from runwire.graphs.backports import apply_backports
from runwire.graphs.checkpoints import Persistence
from runwire.graphs.checkpoints.branch_saver import BranchHead, BranchSaver
from runwire.graphs.langgraph_private import annotated_classes
from runwire.graphs.loading import policy_check
from runwire.graphs.loading.contents import contents_of
from runwire.graphs.loading.factories import Graph, GraphSource
from runwire.graphs.loading.in_use import using_graph
from runwire.graphs.loading.policy_check import Missing, PolicyMismatch
from runwire.graphs.loading.run_config import FactoryContext, server_runtime, thread_config
from runwire.graphs.loading.schemas import GraphSchema, schema_of
from runwire.graphs.revival.classes import declare
from runwire.graphs.serializers import AES_KEY, cipher_of, protect_caches
from runwire.policy import Policy
from runwire.settings import Settings
from runwire.thread_pool import charged_to
from runwire_protocol import Refusal

log = structlog.get_logger()

_NOTHING = Exposure(Policy(), frozenset())


@dataclass(frozen=True)
class Served:
    """A user's graph, with what Runwire knows of it."""

    name: str
    source: GraphSource
    policy: Policy
    schema: GraphSchema
    persistence: Persistence
    load_id: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells this server's copy of the graph from that of another server, or of another deploy."""
    missing: Missing = field(default_factory=Missing)
    """What start-up could not find of the policy's names."""

    @cached_property
    def open_inputs(self) -> frozenset[str]:
        return self.schema.declared_inputs | self.policy.input_keys

    @cached_property
    def exposure(self) -> Exposure:
        return Exposure(self.policy, self.schema.declared_outputs | self.policy.output_keys)

    async def missing_from(self, graph: Graph) -> Missing:
        """Check the policy against a run's graph, if that is not the one that start-up saw."""
        if self.source.factory is None or not policy_check.has_names(self.policy):
            return self.missing
        return await asyncio.to_thread(lambda: policy_check.check(self.policy, contents_of(graph)))

    @asynccontextmanager
    async def open(
        self,
        config: RunnableConfig,
        branch_head: BranchHead,
        attachments: Attachments,
        purpose: AccessContext,
        context: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[Graph]:
        """The graph with Runwire's checkpointer and store. The user's own object is not changed."""
        typed = FactoryContext(self.schema.context_schema, context)
        runtime = server_runtime(purpose, config, self.persistence.store, typed)
        account = _account(config)
        async with AsyncExitStack() as stack:
            stack.enter_context(using_graph())
            # Apart from the nodes, so that a thread whose nodes hang can be repaired and read.
            stack.enter_context(charged_to(f"factories of {account}"))
            graph = copy.copy(await stack.enter_async_context(self.source.open(config, runtime)))
            stack.enter_context(charged_to(account))
            single = [
                k for k, c in graph.channels.items() if type(c) in (LastValue, EphemeralValue)
            ]
            graph.checkpointer = BranchSaver(
                self._persistence_for(graph), self.name, branch_head, single, attachments
            )
            if self.persistence.replaces(graph.store):
                graph.store = self.persistence.store
            protect_caches(graph)
            yield graph

    def _persistence_for(self, graph: Graph) -> Persistence:
        """A factory may give each run another serializer."""
        persistence = self.persistence.for_graph(graph.checkpointer)
        if cipher_of(persistence.saver) and not cipher_of(self.persistence.saver):
            raise StartupError(
                f"{self.source.origin} encrypts this run's checkpoints, but gave no cipher at "
                f"start-up, so the run's log would be in the clear. Set {AES_KEY} for the log."
            )
        return persistence


class Catalog:
    def __init__(self, graphs: dict[str, Served], default: str | None) -> None:
        self.graphs = graphs
        self._withdrawn: dict[str | None, str] = {}
        self.default = default or None
        if not default and len(graphs) == 1:
            [self.default] = graphs

    @classmethod
    def of(
        cls, sources: Mapping[str, GraphSource], settings: Settings, persistence: Persistence
    ) -> "Catalog":
        """No factory is called yet, so no graph's schema is known until `inspect`."""
        apply_backports()
        named: dict[str, list[str | None]] = {
            "policy": [*settings.policy],
            "default_graph": [settings.default_graph],
        }
        for setting, names in named.items():
            for name in names:
                if name is not None and name not in sources:
                    raise StartupError(
                        f"`{setting}` names the graph {name!r}, which is not served. "
                        f"The graphs are: {', '.join(sources)}."
                    )
        graphs = {
            name: Served(
                name,
                source,
                settings.policy.get(name, Policy()),
                GraphSchema(),
                persistence.for_graph(source.own_saver),
            )
            for name, source in sources.items()
        }
        return cls(graphs, settings.default_graph)

    async def inspect(self) -> None:
        """Open each graph once, so that one which cannot be served stops the start."""
        for name, served in self.graphs.items():
            inspected, own_saver = await _inspect(served)
            persistence = served.persistence.for_graph(own_saver)
            persistence.graph_savers[name] = persistence.saver
            self.graphs[name] = replace(inspected, persistence=persistence)

    def withdraw(self, name: str, cause: str) -> None:
        """Stop serving a graph, and tell those who ask for it why."""
        del self.graphs[name]
        self._withdrawn[name] = cause

    def get(self, name: str | None) -> Served:
        """Find a graph, or the default one, or refuse with the names that there are."""
        served = self.graphs.get(name or self.default or "")
        if served:
            return served
        if (name or self.default) in self._withdrawn:
            raise Refusal("internal", self._withdrawn[name or self.default])
        choice = f"The graphs are: {', '.join(self.graphs)}."
        if name is None:
            raise Refusal("invalid", f"graph: name one. {choice}")
        raise Refusal("not_found", f"There is no graph {name!r}. {choice}")

    def get_or_stand_in(self, name: str) -> Served:
        """A graph that is no longer served cannot be opened, but its runs can still be ended."""

        def refuse(config: RunnableConfig, runtime: object) -> NoReturn:
            raise LookupError(f"the graph {name!r} is not served")

        if name in self.graphs:
            return self.graphs[name]
        persistence = next(iter(self.graphs.values())).persistence
        return Served(name, GraphSource(name, refuse), Policy(), GraphSchema(), persistence)

    def exposure(self, name: str) -> Exposure:
        """What a graph opens. The runs of one that is no longer served can still be read."""
        served = self.graphs.get(name)
        return served.exposure if served else _NOTHING


def _account(config: RunnableConfig) -> str:
    """Whose share of the thread pool a graph uses. With no auth, each conversation has one."""
    user = config["configurable"].get("langgraph_auth_user")
    if user is None or isinstance(user, LocalUser):
        return f"thread {config['configurable']['thread_id']}"
    return f"user {user.identity}"


async def _inspect(served: Served) -> tuple[Served, object]:
    """With what it shows of itself, and the checkpointer that it was compiled with."""
    name = served.name
    source = served.source
    config = thread_config(name, "", None)
    del config["configurable"]["thread_id"], config["metadata"]["thread_id"]
    runtime = server_runtime("assistants.read", config, served.persistence.store)
    policy = policy_check.with_question_scopes(served.policy, contents_of(source.factory))
    try:
        async with source.open(config, runtime) as graph:
            if type(graph.store) is InMemoryStore and not served.persistence.replaces(graph.store):
                remedy = 'Move its index to "store.index" in langgraph.json to keep its items.'
                log.warning("store_is_in_memory", graph=name, detail=remedy)
            declare(annotated_classes(graph))
            contents = contents_of(graph)
            policy = policy_check.with_question_scopes(policy, contents)
            served = replace(served, policy=policy, schema=schema_of(graph))
            if not source.takes_config:  # Or it may give a run another graph than this one.
                policy_check.check_keys(policy, graph, served.schema.input_keys)
                served = replace(served, missing=policy_check.check(policy, contents))
            return served, graph.checkpointer
    except PolicyMismatch as error:
        raise StartupError(f"policy.{name}: {error}") from None
    except Exception as error:
        cause = str(error) if isinstance(error, StartupError) else f"{source.origin}: {error!r}"
        if not source.takes_config:
            raise StartupError(cause) from error
        log.warning("graph_needs_a_runs_config", graph=name, cause=cause)
        return replace(served, policy=policy), None
