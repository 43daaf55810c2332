"""Notices for runs and threads that were read from the database."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from runwire.delivery import topics
from runwire.delivery.hub import Hub, Notice, ThreadNotice
from runwire.store import approvals, runs, thread_edits, threads
from runwire.store.rows import Run


def recently_changed(sql: Connection, among: Collection[str], *, since: float) -> list[Run]:
    """The runs of these topics that have changed since a time, and perhaps others."""
    if not among:
        return []
    if topics.EVERY_RUN in among:
        return runs.changed_since(sql, since)
    names = defaultdict(list)
    for kind, name in map(topics.parts, among):
        names[kind].append(name)
    return runs.some_changed_since(
        sql, since, ids=names["run"], owners=names["owner"], guarded="scope" in names
    )


def recently_edited(sql: Connection, among: Collection[str], *, since: float) -> dict[str, float]:
    """When the threads of these topics were edited, by id, if that was since a time."""
    if topics.EVERY_RUN in among:
        return thread_edits.since(sql, since, None)
    owners = [name for kind, name in map(topics.parts, among) if kind == "owner"]
    return thread_edits.since(sql, since, owners) if owners else {}


def read_thread_notices(sql: Connection, thread_ids: Collection[str]) -> list[ThreadNotice]:
    found = thread_edits.get_many(sql, thread_ids)
    return [ThreadNotice(thread, thread.edited_at) for thread in found if thread.edited_at]


def read_notices(sql: Connection, hub: Hub, found: Sequence[Run]) -> list[Notice]:
    thread_ids = {run.thread_id for run in found} if hub.wants_metadata else ()
    metadata = threads.metadata_of(sql, thread_ids)
    return [
        Notice(run, approvals.of_run(sql, run), metadata.get(run.thread_id, {})) for run in found
    ]
