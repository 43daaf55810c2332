"""The `store` and `checkpointer` keys of a manifest, with the code that they name imported."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from langgraph.checkpoint.serde.base import SerializerProtocol

from runwire.errors import StartupError
from runwire.graphs.loading.imports import load_attribute
from runwire.graphs.loading.manifest import (
    CheckpointerConfig,
    SerdeConfig,
    StoreConfig,
    StoreTtl,
    ThreadTtl,
)
from runwire.graphs.loading.project import Project, project_with
from runwire.graphs.memory_store.embedding import Embedder, load_embedder
from runwire.graphs.serializers import ProjectsFormat, made_safe
from runwire.settings import Settings


@dataclass(frozen=True)
class Imported:
    """An object of the project's, or a function or context manager that gives it."""

    origin: str
    target: object


@dataclass(frozen=True)
class Storage:
    """How a project wants its checkpoints and its store to be kept."""

    embedder: Embedder | None = None
    store_ttl: StoreTtl | None = None
    store: Imported | None = None
    saver: Imported | None = None
    mongodb_url: str | None = None
    """Where the checkpoints go, but not the store."""
    serde: SerializerProtocol | None = None
    thread_ttl: ThreadTtl | None = None


def load_storage(projects: Sequence[Project], settings: Settings) -> Storage:
    """Raises StartupError."""
    embedder = own_store = own_saver = mongodb_url = None

    store = StoreConfig()
    project = project_with("store", projects)
    if project and project.store:
        store = project.store
        if store.path:
            own_store = Imported(store.path, load_attribute(store.path, project))
        elif store.index:
            embedder = load_embedder(store.index, project)

    checkpointer = CheckpointerConfig()
    project = project_with("checkpointer", projects)
    if project and project.checkpointer:
        checkpointer = project.checkpointer
        chosen_by_operator = settings.checkpointer is not None
        if checkpointer.path and not chosen_by_operator:
            own_saver = Imported(checkpointer.path, load_attribute(checkpointer.path, project))
        elif checkpointer.backend == "mongo" and not chosen_by_operator:
            mongodb_url = _mongodb_url(checkpointer)

    ttl = checkpointer.ttl or ThreadTtl()
    deletes_threads = ttl.strategy == "delete" and ttl.default_ttl is not None
    return Storage(
        embedder=embedder,
        store_ttl=None if own_store else store.ttl,
        store=own_store,
        saver=own_saver,
        mongodb_url=mongodb_url,
        serde=_serializer(checkpointer.serde) if checkpointer.serde else None,
        thread_ttl=ttl if deletes_threads else None,
    )


def _mongodb_url(checkpointer: CheckpointerConfig) -> str:
    url = checkpointer.uri or os.environ.get("LS_MONGODB_URI") or os.environ.get("MONGODB_URI")
    if not url or not url.startswith("mongodb"):
        raise StartupError(
            '"checkpointer.backend" is "mongo", but no mongodb:// URL is given. Set MONGODB_URI, '
            "or choose another place with --checkpointer."
        )
    return url


def _serializer(serde: SerdeConfig) -> SerializerProtocol:
    """A list of modules that is set to null allows none, so only a missing key has the default."""
    given = serde.model_fields_set & {"allowed_json_modules", "allowed_msgpack_modules"}
    allowed = {key: getattr(serde, key) or None for key in given}
    chosen = ProjectsFormat(pickle_fallback=bool(serde.pickle_fallback), **allowed)
    return chosen if "allowed_msgpack_modules" in given else made_safe(chosen)
