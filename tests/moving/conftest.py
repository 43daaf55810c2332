import shutil
from collections import Counter
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from runwire import Settings
from runwire.graphs.loading.factories import source_of
from runwire.graphs.storage import Storage
from runwire.moving.importing.job import import_threads
from runwire.moving.importing.options import Options
from tests.moving.graphs import Old


@dataclass
class Imported:
    threads: Counter
    questions: int
    said: str


@pytest.fixture
async def old(tmp_path, stack):
    """An application on LangGraph's SQLite checkpointer."""
    path = tmp_path / "old" / "checkpoints.db"
    path.parent.mkdir()
    saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(path)))
    return Old(saver, f"sqlite:///{path}")


@pytest.fixture
def bring(database_url, sqlite_url, sqlite_template):
    """`await bring(url, graph, **options)` imports as the graph `name`, to where `serve` looks."""
    shutil.copy(sqlite_template, sqlite_url.removeprefix("sqlite:///"))

    async def bring(url, graph, /, policy=None, settings=None, name="chat", **options):
        policies = {name: policy} if policy else {}
        given = Settings(**{"database": database_url, "policy": policies, **(settings or {})})
        graphs = {name: source_of(graph, "the test")}
        said = []
        options = Options(url, **{"owner": "local", **options})
        summary = await import_threads(graphs, given, Storage(), options, said.append)
        return Imported(summary.threads, summary.questions, "\n".join(said))

    return bring
