"""`langgraph dev` as a contender, in an environment of its own."""

import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from shutil import copy

import aiohttp
import orjson
import psutil

from benchmarks.ports import free_port
from benchmarks.processes import PYTHON, ROOT, cpu_seconds, serving

_PACKAGES = ["langgraph-cli[inmem]==0.4.40", "langgraph-api==0.16.7"]
_OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}


def install() -> Path:
    """Install the peer in the user's cache, with our LangGraph, and return its command."""
    home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "runwire-benchmark-peer")
    same = [f"{name}=={version(name)}" for name in ("langgraph", "langchain-core")]
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", PYTHON, home], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", home, *_PACKAGES, *same], check=True)
    return home / "bin" / "langgraph"


class Peer:
    def __init__(self, http: aiohttp.ClientSession, process: psutil.Process) -> None:
        self._http = http
        self._process = process

    async def stream(self, prompt: str, thread_id: str) -> AsyncIterator[str]:
        run = {
            "assistant_id": "chat",
            "input": {"messages": [{"type": "human", "content": prompt}]},
            "stream_mode": ["messages-tuple"],
            "durability": "sync",
            "if_not_exists": "create",
        }
        async with self._http.post(f"/threads/{thread_id}/runs/stream", json=run) as response:
            response.raise_for_status()
            async for line in response.content:
                if line.startswith(b"data: [") and (text := orjson.loads(line[6:])[0]["content"]):
                    yield text

    def cpu(self) -> float:
        return cpu_seconds([self._process])

    def database_cpu(self) -> float:
        return 0


@asynccontextmanager
async def peer(command: Path, folder: Path) -> AsyncIterator[Peer]:
    copy(ROOT / "benchmarks" / "graphs.py", folder)
    project = {"dependencies": ["."], "graphs": {"chat": "./graphs.py:chat"}}
    (folder / "langgraph.json").write_bytes(orjson.dumps(project))
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    # By default it executes one run at a time.
    options = ["--no-browser", "--no-reload", "--n-jobs-per-worker", "200", "--port", str(port)]
    # It closes a connection that has been idle for 5 s, perhaps just as we use it again.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with (
        serving([str(command), "dev", *options], folder, f"{url}/ok", _OFFLINE) as process,
        aiohttp.ClientSession(url, connector=connector) as http,
    ):
        yield Peer(http, process)
