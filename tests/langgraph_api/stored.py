"""What the tests of copying, pruning and deleting share: graphs, and a look at the database."""

import operator
from itertools import chain as flattened
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from sqlalchemy import func, select

from runwire.store import tables
from runwire.transports.requests import SERVER
from tests.support.graphs import chain

OWN_TABLES = (tables.states, tables.state_writes, tables.state_parts)


def _extend(had, writes):
    return [*had, *flattened.from_iterable(writes)]


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(_extend, snapshot_frequency=7)]


def with_deltas():
    return chain(("a", lambda state: {"log": ["a"]}), state=Deltas).compile()


class _Outer(TypedDict):
    say: str
    heard: list


class _Inner(_Outer):
    memory: Annotated[list, operator.add]


def with_memory():
    """A subgraph that remembers what it was told, and is passed over for `skip`."""

    def listen(state):
        return {"memory": [state["say"]], "heard": [*state["memory"], state["say"]]}

    inner = chain(listen, state=_Inner).compile(checkpointer=True)

    async def outer(state):
        if state["say"] == "skip":
            return {"heard": []}
        return {"heard": (await inner.ainvoke({"say": state["say"]}))["heard"]}

    return chain(outer, state=_Outer).compile()


async def read(server, query):
    return await server.app[SERVER].database.read(lambda sql: sql.execute(query).all())


async def row_counts(server):
    """Of each table that has any, once the search index is up to date."""
    await server.app[SERVER].indexer.catch_up()
    counts = {}
    for table in set(tables.metadata.sorted_tables) - {tables.terms_version}:
        [(counts[table.name],)] = await read(server, select(func.count()).select_from(table))
    return {name: count for name, count in counts.items() if count}


async def state_bytes(server):
    sizes = [await read(server, select(func.sum(func.length(t.c.body)))) for t in OWN_TABLES]
    return sum(size or 0 for [(size,)] in sizes)


def in_files(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.glob("runwire*"))
