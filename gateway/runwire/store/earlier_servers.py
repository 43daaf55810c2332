"""Refusing to share PostgreSQL with a server from before Runwire had its own checkpointer.

It would go on writing checkpoints to LangGraph's tables, and queue runs without `has_next`. Every
server holds one advisory lock. Later ones take a second before that, which tells them apart.
"""

import time

from sqlalchemy import Connection

from runwire.errors import StartupError

SERVER_LOCK = 0x72756E02
LATER_SERVER_LOCK = 0x72756E03

_HOLDERS = """
    SELECT pid FROM locks WHERE locktype = 'advisory' AND classid = 0 AND objid = {}
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_EARLIER = f"""
    WITH locks AS (SELECT * FROM pg_locks)
    {_HOLDERS.format(SERVER_LOCK)} EXCEPT {_HOLDERS.format(LATER_SERVER_LOCK)}
"""
_LOOKS = 4
"""A connection that is closing gives up its locks one by one."""


def refuse_earlier_servers(sql: Connection) -> None:
    """Call it in a thread, with the lock for migrating, for which a newcomer will wait."""
    for _ in range(_LOOKS):
        pids = sql.exec_driver_sql(_EARLIER).scalars().all()
        if not pids:
            return
        time.sleep(0.1)
    raise StartupError(
        "A server of an earlier Runwire is using this database, and the two cannot share it. Stop "
        "every earlier server, and start this one again. Their PostgreSQL process ids are "
        f"{', '.join(map(str, pids))}."
    )
