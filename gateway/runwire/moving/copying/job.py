"""A whole copy. It is one transaction, so a kill or a failed check leaves the target as it was."""

import re
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import cast

import psycopg
from sqlalchemy import Connection, NullPool, create_engine, exc, inspect, make_url

from runwire.errors import StartupError
from runwire.json_values import digest
from runwire.moving.copying import stock, store_items, target
from runwire.moving.copying.source import Files, open_files
from runwire.moving.copying.tables import (
    Transfer,
    continue_sequences,
    counted,
    of_runwire,
    without_triggers,
)
from runwire.moving.copying.target import Record
from runwire.moving.progress import Progress, Say
from runwire.store import log, tables
from runwire.store.addresses import shown, without_password
from runwire.store.database import Unavailable
from runwire.store.hosts import with_hosts_in_query
from runwire.store.opening import open_database
from runwire.store.postgres import Postgres

_Digests = Mapping[str, tuple[int, int]]
_STOCK = [
    Transfer("checkpoints", ["thread_id", "checkpoint_ns", "checkpoint_id"], list),
    Transfer("writes", ["thread_id", "checkpoint_id", "task_id", "idx", "value"], list),
]
"""Enough of LangGraph's tables to tell whether they have changed."""


async def copy_database(
    source: str,
    to: str,
    say: Say,
    checkpointer: str | None = None,
    *,
    leave_checkpoints: bool = False,
) -> str:
    """Return what was done. Raises StartupError."""
    for option, url in (("--from", source), ("--checkpointer", checkpointer or source)):
        if not re.match(r"sqlite(\+\w+)?:///.", url):
            raise StartupError(
                f"{option} must be a SQLite URL, as in sqlite:///.runwire/runwire.db."
            )
    if not re.match(r"postgres(ql)?(\+\w+)?://", to):
        raise StartupError("--to must be a PostgreSQL URL, as in postgresql://user@host/name.")
    try:
        with open_files(source, checkpointer, say) as files:
            if not leave_checkpoints:
                stock.require_state(files)
            return await _copy(files, to, Progress(say))
    except Unavailable as error:
        raise StartupError(error.message) from None
    except (exc.SQLAlchemyError, psycopg.Error, sqlite3.Error, OSError, ValueError) as error:
        cause = without_password(str(getattr(error, "orig", error)).partition("\n")[0], to)
        where = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        raise StartupError(f"Nothing was copied to {shown(to)}.{where} {cause}") from None


async def _copy(files: Files, to: str, progress: Progress) -> str:
    url = make_url(with_hosts_in_query(to)).set(drivername="postgresql+psycopg")
    engine = create_engine(url, poolclass=NullPool, hide_parameters=True)
    of_store = store_items.worth_copying(files.store) if files.store else []
    sources = [(each, files.database) for each in of_runwire()]
    sources += [(each, files.store) for each in of_store if files.store]
    with engine.connect() as sql:
        target.look_first(sql, needs_store=bool(of_store))
    async with open_database(to, alone=True) as database:  # No server can start meanwhile.
        if of_store:
            await store_items.set_up(cast(Postgres, database), of_store)
        with engine.begin() as sql:
            return _Copying(files, sources, sql, progress).run()


@dataclass(frozen=True)
class _Copying:
    files: Files
    sources: list[tuple[Transfer, Connection]]
    sql: Connection
    progress: Progress

    @property
    def _driver(self) -> psycopg.Connection:
        return cast(psycopg.Connection, self.sql.connection.driver_connection)

    def run(self) -> str:
        self.sql.exec_driver_sql("SET LOCAL statement_timeout = 0")
        self.sql.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        wanted = self._in_source(self.sources)
        source_digest = _one([wanted, self._of_stock()])
        own = target.own_tables(self.sql)
        if already := self._as_already_copied(own, source_digest):
            return already
        self.sql.exec_driver_sql(f"TRUNCATE {', '.join(each.name for each in own)}")

        with without_triggers(self.sql):
            for transfer, sqlite in self.sources:
                self._copy_table(transfer, sqlite, wanted[transfer.name])
        continue_sequences(self.sql)
        moved = stock.copy_checkpoints(self.files, self.sql, self.progress)
        if self.files.may_have_lost_writes:
            log.leave_gaps(self.sql)
        self.sql.exec_driver_sql(f"ANALYZE {', '.join(each.name for each in own)}")
        copied = _one([self._in_target(own)])
        target.save_record(self.sql, Record(str(self.files.path), source_digest, copied))
        rows = sum(count for count, _ in wanted.values())
        counts = f"threads: {wanted[tables.threads.name][0]}, runs: {wanted[tables.runs.name][0]}"
        next_step = "Serve it with --database"
        if moved:
            next_step += ", and with no --checkpointer: the state is now in Runwire's own"
        return f"Copied and checked. {counts}, rows in all: {rows + moved}\n{next_step}."

    def _as_already_copied(self, own: list[Transfer], source_digest: str) -> str | None:
        """What to say if there is nothing to do. Refuse a target that may not be emptied."""
        used = target.first_used(self.sql, own)
        if used is None:
            return None
        record = target.read_record(self.sql)
        is_as_copied = record and record.target_digest == _one([self._in_target(own)])
        if record and record.source_digest == source_digest:
            since = "checked again" if is_as_copied else "has changed in the target since"
            return f"This was already copied, and {since}. Nothing was written."
        if not (record and is_as_copied and target.is_copy_of(self.files, record, self.sql)):
            raise StartupError(target.IN_USE.format(used))
        self.progress.say("The source has changed, so its earlier copy is replaced.")
        return None

    def _copy_table(self, transfer: Transfer, sqlite: Connection, wanted: tuple[int, int]) -> None:
        rows = counted(transfer.in_sqlite(sqlite), self.progress, f"Copying {transfer.name}")
        try:
            transfer.write(rows, self._driver)
        except psycopg.Error as error:
            error.add_note(f"In {transfer.name}:")
            raise
        if self._in_target([transfer])[transfer.name] != wanted:
            raise StartupError(f"Nothing was copied: {transfer.name} differs when it is read back.")
        if wanted[0]:
            self.progress.say(f"{transfer.name}: {wanted[0]:,} rows")

    def _in_source(self, sources: Iterable[tuple[Transfer, Connection]]) -> _Digests:
        return {
            each.name: each.digest(
                counted(each.in_sqlite(sqlite), self.progress, f"Reading {each.name}")
            )
            for each, sqlite in sources
        }

    def _in_target(self, transfers: Iterable[Transfer]) -> _Digests:
        return {
            each.name: each.digest(
                counted(each.in_postgres(self._driver), self.progress, f"Checking {each.name}")
            )
            for each in transfers
        }

    def _of_stock(self) -> _Digests:
        file = self.files.stock
        if file is None:
            return {}
        with file.begin():
            return self._in_source((e, file) for e in _STOCK if inspect(file).has_table(e.name))


def _one(digests: list[_Digests]) -> str:
    """An empty table counts for nothing, so that a start, which may make one, changes nothing."""
    return digest(
        [{name: hex(total) for name, (_, total) in each.items() if total} for each in digests]
    )
