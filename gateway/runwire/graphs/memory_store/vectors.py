"""Search by meaning, in SQLite or PostgreSQL.

LangGraph's SQL stores rank well, but they call the model while they hold a connection, keep the
vector of a field that an item has lost, and never find an item that has no vector. So a note that
was saved before `store.index` was set would vanish from every search. Here Runwire writes the
vectors, and LangGraph only ranks them.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import structlog
from langgraph.store.base import GetOp, PutOp, SearchItem, SearchOp

from runwire.graphs.memory_store.embedding import Embedder, Vector
from runwire.graphs.memory_store.tables import StoreTables, sweep

log = structlog.get_logger()

_NO_LIMIT = 2**31
_PAGE = 50
_TOLERATED_FAILURES = 5

CREATE_RECORD = """
    CREATE TABLE IF NOT EXISTS runwire_store_index (signature text NOT NULL, done integer NOT NULL)
"""
_WITHOUT_VECTORS = f"""
    SELECT prefix, key, CAST(value AS text) FROM store s
    WHERE (prefix, key) > (?, ?)
      AND NOT EXISTS (SELECT 1 FROM store_vectors v WHERE v.prefix = s.prefix AND v.key = s.key)
    ORDER BY prefix, key LIMIT {_PAGE}
"""
# It adds nothing if another server has deleted the item meanwhile.
_ADD_VECTOR = """
    INSERT INTO store_vectors (prefix, key, field_name, embedding)
    SELECT prefix, key, ?, {vector} FROM store WHERE prefix = ? AND key = ?
    ON CONFLICT (prefix, key, field_name) DO UPDATE SET embedding = excluded.embedding
"""


class VectorIndex:
    def __init__(self, tables: StoreTables, embedder: Embedder) -> None:
        self._tables = tables
        self._embedder = embedder
        self._writing = asyncio.Lock()

    async def embed(self, puts: Sequence[PutOp]) -> list[list[Vector]]:
        texts = [
            []
            if put.value is None or put.index is False
            else self._embedder.texts(put.value, put.index)
            for put in puts
        ]
        return await self._embedder.embed_items(texts)

    async def write(self, put: PutOp, vectors: Sequence[Vector]) -> None:
        prefix = ".".join(put.namespace)
        async with self._writing:
            await self._tables.batch([put._replace(index=False)])
            await self._tables.execute(
                "DELETE FROM store_vectors WHERE prefix = ? AND key = ?", prefix, put.key
            )
            await self._add(prefix, put.key, vectors)

    async def search(self, search: SearchOp) -> list[SearchItem]:
        """The nearest items first, and then those that have no vector, with no score."""
        assert search.query
        vector = await self._embedder.embed_query(search.query)
        wanted = search.offset + search.limit
        unranked = search._replace(query=None, offset=0, limit=wanted, refresh_ttl=False)
        ranked = unranked._replace(query=json.dumps(vector))

        await sweep(self._tables)
        found = await self._find(ranked) if any(vector) else []
        if 0 < len(found) < wanted:
            # LangGraph limits the vectors that it looks at, and one item may have many.
            found = (await self._find(ranked._replace(limit=_NO_LIMIT)))[:wanted]
        if len(found) < wanted:
            seen = {(item.namespace, item.key) for item in found}
            found += [i for i in await self._find(unranked) if (i.namespace, i.key) not in seen]

        page = found[search.offset : wanted]
        if search.refresh_ttl and page:
            await self._tables.batch([GetOp(item.namespace, item.key) for item in page])
        return page

    async def catch_up(self) -> None:
        """Embed the items that were saved with no index, or with another one."""
        execute = self._tables.execute
        signature = self._embedder.signature
        await execute(CREATE_RECORD)
        record = await execute("SELECT signature, done FROM runwire_store_index")
        if not record:
            await execute("INSERT INTO runwire_store_index VALUES (?, 0)", signature)
        elif record[0][0] != signature:
            await execute("DELETE FROM store_vectors")
            await execute("UPDATE runwire_store_index SET signature = ?, done = 0", signature)
        elif record[0][1]:
            return

        await sweep(self._tables)
        after = ("", "")
        failures = 0
        while failures < _TOLERATED_FAILURES:
            rows = await execute(_WITHOUT_VECTORS, *after)
            if not rows:
                break
            log.info("store_indexing", items=len(rows))
            failures += await self._embed_page(rows)
            after = rows[-1][:2]
        if not failures:
            await execute("UPDATE runwire_store_index SET done = 1")

    async def _embed_page(self, rows: Sequence[tuple[Any, ...]]) -> int:
        """Return how many failed. An item that the model refuses must not hold back the rest."""
        with suppress(Exception):
            await self._embed_rows(rows)
            return 0
        failures = 0
        for row in rows:
            try:
                await self._embed_rows([row])
            except Exception as error:
                log.warning("store_item_not_indexed", prefix=row[0], key=row[1], cause=repr(error))
                failures += 1
            if failures == _TOLERATED_FAILURES:
                break
        return failures

    async def _embed_rows(self, rows: Sequence[tuple[Any, ...]]) -> None:
        texts = [self._embedder.texts(json.loads(value)) for _, _, value in rows]
        embedded = await self._embedder.embed_items(texts)
        for (prefix, key, _), vectors in zip(rows, embedded, strict=True):
            await self._add(prefix, key, vectors)

    async def _add(self, prefix: str, key: str, vectors: Sequence[Vector]) -> None:
        statement = _ADD_VECTOR.format(vector=self._tables.vector)
        for number, vector in enumerate(vectors):
            await self._tables.execute(statement, str(number), json.dumps(vector), prefix, key)

    async def _find(self, search: SearchOp) -> list[SearchItem]:
        [found] = await self._tables.batch([search])
        return cast(list[SearchItem], found)


async def outdate_vectors(tables: StoreTables) -> None:
    """Items are about to change with no index, so the next server that has one must start anew."""
    await tables.execute(CREATE_RECORD)
    await tables.execute("UPDATE runwire_store_index SET signature = ''")
