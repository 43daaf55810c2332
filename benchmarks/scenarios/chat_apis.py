"""The same runs through native SSE, AG-UI and the AI SDK's stream, on the same server."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
import orjson

from benchmarks.servers import Servers
from benchmarks.stage import Stage
from benchmarks.workloads import WARM_UP, WORKLOADS, Figures, drive, prefixed

LOADS = {"burst": WORKLOADS["burst"], "paced": replace(WORKLOADS["paced"], runs=100, at_once=100)}


@dataclass(frozen=True)
class _Route:
    path: str
    body: Callable[[str, str], dict[str, Any]]
    token_mark: bytes
    """Only a token's message has it."""
    text_key: str


def _native(prompt: str, thread_id: str) -> dict[str, Any]:
    return {"graph": "chat", "thread_id": thread_id, "message": prompt}


def _ag_ui(prompt: str, thread_id: str) -> dict[str, Any]:
    message = {"id": "1", "role": "user", "content": prompt}
    return {"threadId": thread_id, "runId": "1", "messages": [message]}


def _ai_sdk(prompt: str, thread_id: str) -> dict[str, Any]:
    message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": prompt}]}
    return {"id": thread_id, "messages": [message]}


_ROUTES = {
    "native": _Route("/chat", _native, b"event: token\n", "text"),
    "ag-ui": _Route("/ag-ui/chat", _ag_ui, b'"TEXT_MESSAGE_CHUNK"', "delta"),
    "ai-sdk": _Route("/ai-sdk/chat", _ai_sdk, b'"text-delta"', "delta"),
}


class _Through:
    def __init__(self, servers: Servers, http: aiohttp.ClientSession, route: _Route) -> None:
        self.cpu = servers.cpu
        self.database_cpu = servers.database_cpu
        self._url = servers.urls[0] + route.path
        self._http = http
        self._route = route

    async def stream(self, prompt: str, thread_id: str) -> AsyncIterator[str]:
        route = self._route
        async with self._http.post(self._url, json=route.body(prompt, thread_id)) as response:
            while message := await response.content.readuntil(b"\n\n"):
                if route.token_mark in message:
                    yield orjson.loads(message.partition(b"data: ")[2])[route.text_key]


async def measure(stage: Stage) -> Figures:
    servers = await stage.shared()
    figures: Figures = {}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Accept": "text/event-stream"},
        raise_for_status=True,
    ) as http:
        contenders = {name: _Through(servers, http, route) for name, route in _ROUTES.items()}
        for contender in contenders.values():
            await drive(contender, WARM_UP.scaled(stage.scale))
        for load, workload in LOADS.items():
            for name, contender in contenders.items():
                spent = await drive(contender, workload.scaled(stage.scale))
                figures |= prefixed(f"{name}.{load}", spent)
    return figures
