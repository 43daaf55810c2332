"""A running LangGraph server, read through the official SDK."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

import httpx
from langgraph.graph.state import CompiledStateGraph
from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from runwire.errors import StartupError
from runwire.graphs.importing.sources.rebuilding import Json, Rebuilding
from runwire.graphs.importing.sources.source import Saved, Source, SourceThread, Unfit
from runwire.graphs.loading.factories import Graph
from runwire.json_values import digest

TOKEN = "RUNWIRE_IMPORT_TOKEN"
API_KEY = "RUNWIRE_IMPORT_API_KEY"

_THREADS_IN_A_PAGE = 500
_STATES_IN_A_PAGE = 20


class _Server:
    away: tuple[type[Exception], ...] = (httpx.ConnectError, httpx.ConnectTimeout)

    def __init__(self, client: LangGraphClient) -> None:
        self.thread_ids: list[str] = []
        self._client = client
        self._is_runwire = False

    async def look(self) -> None:
        while page := await self._client.threads.search(
            select=["thread_id"],
            sort_by="created_at",
            sort_order="asc",
            limit=_THREADS_IN_A_PAGE,
            offset=len(self.thread_ids),
        ):
            self.thread_ids += [thread["thread_id"] for thread in page]
        with suppress(httpx.HTTPStatusError):  # A project can turn this route off.
            about = await self._client.http.get("/info")
            self._is_runwire = (about.get("metadata") or {}).get("server") == "runwire"

    @asynccontextmanager
    async def open(self, thread_id: str) -> AsyncIterator[SourceThread]:
        found = await self._idle_thread(thread_id)
        first = await self._client.threads.get_history(thread_id, limit=1, metadata={"step": -1})
        thread = SourceThread(
            _version(found),
            lambda graph: self._checkpoints(thread_id, thread, graph),
            (first[0]["metadata"] or {}) if first else {},
            dict(found["metadata"] or {}),
            datetime.fromisoformat(found["created_at"]).timestamp(),
            datetime.fromisoformat(found["updated_at"]).timestamp(),
        )
        yield thread

    async def _idle_thread(self, thread_id: str) -> Json:
        found = await self._client.threads.get(thread_id)
        if found["status"] == "busy":
            raise Unfit("It has a run under way. Import again when that has ended.")
        return found

    async def _checkpoints(
        self, thread_id: str, thread: SourceThread, graph: Graph
    ) -> AsyncIterator[Saved]:
        if not isinstance(graph, CompiledStateGraph):
            raise Unfit("A server does not give out what an @entrypoint remembers.")
        history = partial(self._history, thread_id)
        rebuilding = Rebuilding(thread, history, has_own_ids=self._is_runwire)
        async for saved in rebuilding.of(graph, ""):
            yield saved
        if _version(await self._idle_thread(thread_id)) != thread.version:
            raise Unfit("It changed while it was read. Import again.")

    async def _history(self, thread_id: str, ns: str) -> AsyncIterator[Json]:
        """Newest first."""
        within: Any = {"checkpoint_ns": ns} if ns else None
        before: Any = None
        while page := await self._client.threads.get_history(
            thread_id, limit=_STATES_IN_A_PAGE, before=before, checkpoint=within
        ):
            for state in page:
                yield state
            # LangGraph's server refuses both of the forms that the SDK's types describe.
            after_it = {"configurable": {"checkpoint_id": page[-1]["checkpoint"]["checkpoint_id"]}}
            if after_it == before:
                raise Unfit("The server gives the same page of its history again and again.")
            before = after_it


def _version(thread: Mapping[str, Any]) -> str:
    return digest([thread[key] for key in ("updated_at", "status", "interrupts", "values")])


@asynccontextmanager
async def open_server(url: str) -> AsyncIterator[Source]:
    """The project's LangSmith key is not sent unasked, as the SDK would send it."""
    if httpx.URL(url).userinfo:
        raise StartupError(f"Give the server's credential in {TOKEN}, and not in its URL.")
    token, api_key = (_credential(name) for name in (TOKEN, API_KEY))
    headers = {"Authorization": f"Bearer {token.removeprefix('Bearer ')}"} if token else {}
    async with get_client(url=url, api_key=api_key, headers=headers) as client:
        server = _Server(client)
        try:
            await server.look()
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            if status not in (401, 403):
                raise
            raise StartupError(
                f"The server answered {status}. Set {TOKEN} to a bearer token, or {API_KEY} to an "
                "API key, that may read the threads."
            ) from None
        yield server


def _credential(name: str) -> str | None:
    """One that cannot be a header would be quoted by the error that says so."""
    given = os.environ.get(name, "").strip()
    if not re.fullmatch(r"[ -~]*", given):
        raise StartupError(f"{name} must be one line of ASCII.")
    return given or None
