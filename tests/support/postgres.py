"""A real PostgreSQL server, on loopback, in a temporary folder."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from benchmarks.ports import free_port


def _binaries():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if found[-1] is None:
        pytest.skip("PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql")
    return Path(found[-1]).resolve().parent


def _binaries_with_pgvector():
    """`initdb-pgvector` is a link to the `initdb` of another installation, which has it."""
    if linked := shutil.which("initdb-pgvector"):
        return Path(linked).resolve().parent
    usual = _binaries()
    if not Path("/usr/share/postgresql", usual.parent.name, "extension/vector.control").exists():
        pytest.skip("pgvector is not installed, and there is no initdb-pgvector on PATH")
    return usual


def _account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    names = {user.pw_name for user in pwd.getpwall()}
    user = pwd.getpwnam("postgres" if "postgres" in names else "nobody")
    return {"user": user.pw_uid, "group": user.pw_gid}


def _name(url):
    return url.rpartition("/")[2]


class Postgres:
    """A context manager. Its methods block: beside a live server, use `asyncio.to_thread`."""

    def __init__(self, fsync=False, pgvector=False):
        self._fsync = fsync
        self.port = free_port()
        self._binaries = _binaries_with_pgvector() if pgvector else _binaries()
        self._account = _account()
        self._numbers = itertools.count(1)
        self._discarded = []
        self._running = False

    def __enter__(self):
        # Not under pytest's own folder, which another account may not enter.
        self._folder = Path(tempfile.mkdtemp(prefix="runwire-postgres-"))
        if self._account:
            shutil.chown(self._folder, **self._account)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        with (self._folder / "data" / "postgresql.conf").open("a") as configuration:
            configuration.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                f"unix_socket_directories = ''\nfsync = {self._fsync}\nmax_connections = 300\n"
            )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", "log")
        self._running = True

    def stop(self, mode="fast"):
        """Stop the server and keep its data. The mode `immediate` is a crash."""
        if self._running:
            self._run("pg_ctl", "stop", "--wait", "--mode", mode)
            self._running = False

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def url(self, name):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def create_database(self, copy_of=None):
        """Return the URL of a new database: an empty one, or a copy of the one at that URL."""
        while self._discarded:
            self._execute(f"DROP DATABASE IF EXISTS {self._discarded.pop()} WITH (FORCE)")
        name = f"test_{next(self._numbers)}"
        template = _name(copy_of) if copy_of else "template1"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def discard(self, url):
        """Drop a database when the next is made, by which time its servers have stopped."""
        self._discarded.append(_name(url))

    def program(self, name):
        """The path of `pg_dump`, say, of the server's own version."""
        return self._binaries / name

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._binaries / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, **self._account
        )
        assert done.returncode == 0, f"{program} failed:\n{done.stdout}{done.stderr}"
