"""Queries on how far each thread has been moved out of LangGraph's stock checkpointer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, exists, insert, select, update

from runwire.store.batches import BATCH_ROWS
from runwire.store.tables import moves, states, threads


class Move(NamedTuple):
    """There is none before a move begins, or once the thread has gone from the old place."""

    thread_id: str
    stage: Literal["copying", "copied", "kept", "imported"]
    """`kept` outlives the thread, so that a later one of that id is not given its checkpoints.

    So does `imported`, for which `Import` says what the next two columns hold.
    """
    ns: str = ""
    checkpoint_id: str = ""
    """While `copying`, the last that is done."""


class Import(NamedTuple):
    """Says that `runwire import` made a thread. It has two texts that change when a thread does."""

    there: str
    here: str


_STAYS = moves.c.stage.in_(["kept", "imported"])


def get_import(sql: Connection, thread_id: str) -> Import | None:
    move = get(sql, thread_id)
    return Import(move.ns, move.checkpoint_id) if move and move.stage == "imported" else None


def imported_elsewhere(sql: Connection) -> list[Move]:
    """Of the threads that were imported into a checkpointer other than Runwire's own."""
    has_state = exists().where(states.c.thread_id == moves.c.thread_id)
    query = select(moves).filter_by(stage="imported").where(~has_state)
    return [Move(*row) for row in sql.execute(query)]


def get(sql: Connection, thread_id: str) -> Move | None:
    row = sql.execute(select(moves).filter_by(thread_id=thread_id)).first()
    return Move(*row) if row else None


def save(sql: Connection, move: Move) -> None:
    """The caller has locked the thread."""
    remove(sql, move.thread_id)
    sql.execute(insert(moves), move._asdict())


def remove(sql: Connection, thread_id: str) -> None:
    sql.execute(delete(moves).filter_by(thread_id=thread_id))


def begin_again(sql: Connection) -> None:
    """For when the old place may be written to once more."""
    unfinished = update(moves).where(~_STAYS)
    sql.execute(unfinished.values(stage="copying", ns="", checkpoint_id=""))


def due(sql: Connection, found: Sequence[str]) -> set[str]:
    """Of the ids found in the old place, the threads to move. And any whose move is unfinished."""
    kept = select(moves.c.thread_id).where(_STAYS)
    query = select(threads.c.id).where(threads.c.id.not_in(kept))
    ids = set(sql.scalars(select(moves.c.thread_id).where(~_STAYS)))
    for at in range(0, len(found), BATCH_ROWS):
        ids.update(sql.scalars(query.where(threads.c.id.in_(found[at : at + BATCH_ROWS]))))
    return ids
