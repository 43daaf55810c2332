"""Threads whose state is in LangGraph's SQLite checkpointer. It goes into Runwire's own."""

from sqlalchemy import Connection, inspect

from runwire.errors import StartupError
from runwire.graphs.checkpoints.moving.copying import Copy
from runwire.graphs.checkpoints.moving.outer_layer import OuterLayer
from runwire.graphs.checkpoints.moving.stock_reading import FileReader
from runwire.graphs.checkpoints.own.parts import Parts
from runwire.moving.copying.source import Files
from runwire.moving.progress import Progress
from runwire.store import checkpoints, moves, states
from runwire.store.keyring import Keyring


def require_state(files: Files) -> None:
    """Refuse to leave threads without their state unasked. Raises StartupError."""
    newest = checkpoints.newest(files.database)
    if newest is None or states.has_any(files.database):
        return
    reader = _reader(files)
    if not (reader and reader.has(files.database, newest.thread_id, newest.id)):
        raise StartupError(
            "The threads have their state in another checkpointer. If that is a SQLite file, name "
            "it with --checkpointer. If the server is to keep it, pass --leave-checkpoints."
        )


def copy_checkpoints(files: Files, target: Connection, progress: Progress) -> int:
    """Return how many. No key is at hand, so one that is encrypted is copied whole."""
    reader = _reader(files)
    if files.stock is None or reader is None:
        return 0
    with files.stock.begin():
        found = files.stock.exec_driver_sql("SELECT DISTINCT thread_id FROM checkpoints")
        in_file = found.scalars().all()
    # A move passes over a thread with an import's record, and needs that row for its own progress.
    imports = moves.imported_elsewhere(target)
    for record in imports:
        moves.remove(target, record.thread_id)
    thread_ids = sorted(moves.due(target, in_file))
    layer = OuterLayer(None, is_langgraphs=True)
    copied = 0
    for done, thread_id in enumerate(thread_ids):
        copy = Copy(reader, layer, Parts(thread_id, layer, Keyring(), None))
        while copy.some(target):
            progress.now_and_then(f"Copying checkpoints: {done} of {len(thread_ids)} threads")
        moves.remove(target, thread_id)
        copied += copy.copied
    for record in imports:
        moves.save(target, record)
    return copied


def _reader(files: Files) -> FileReader | None:
    if files.stock is None:
        return None
    reader = FileReader(files.stock)
    with files.stock.begin():
        if not inspect(files.stock).has_table(reader.writes_table):
            return None
        reader.learn_format(files.stock)
    return reader
