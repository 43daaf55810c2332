"""Real MongoDB, PgBouncer and Redis servers, on loopback, in temporary folders."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from benchmarks.ports import free_port
from tests.support.waiting import eventually


@asynccontextmanager
async def mongodb():
    """Gives the server's URL."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)]
        async with _listening("mongod", [*arguments, "--nounixsocket"], port):
            yield f"mongodb://127.0.0.1:{port}"


@asynccontextmanager
async def pgbouncer(postgres, url):
    """Gives `url` as it is through a transaction pooler."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        ini = Path(folder) / "pgbouncer.ini"
        ini.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )
        account = ["--user", "nobody"] if os.geteuid() == 0 else []
        async with _listening("pgbouncer", [*account, ini], port):
            yield url.replace(f":{postgres.port}/", f":{port}/")


@asynccontextmanager
async def redis(*options, port=None):
    """Gives the URL of a Redis, or else of a Valkey."""
    port = port or free_port()
    name = "valkey-server" if shutil.which("valkey-server") else "redis-server"
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["--dir", folder, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        async with _listening(name, [*arguments, *options], port):
            yield f"redis://127.0.0.1:{port}"


@asynccontextmanager
async def _listening(name, arguments, port):
    if not (program := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        pytest.skip(f"{name} is not installed")

    def listens():
        assert process.poll() is None, f"{name} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, *arguments], stdout=subprocess.DEVNULL) as process:  # noqa: ASYNC220
        try:
            await eventually(listens, f"{name} to listen")
            yield
        finally:
            process.kill()
