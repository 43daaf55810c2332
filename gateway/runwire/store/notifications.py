"""Waking other servers when a transaction on PostgreSQL commits."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from runwire.store.bulk import as_json

CHANNEL = "runwire"
NOTIFY = """
    SELECT count(pg_notify(channel, payload))
    FROM json_to_recordset(%(notifications)s::json) AS notification (channel text, payload text)
"""


@dataclass(frozen=True, slots=True)
class Notification:
    channel: str
    payload: str


def notify(sql: Connection, notifications: Sequence[Notification]) -> None:
    if notifications:
        sql.exec_driver_sql(NOTIFY, {"notifications": as_json(notifications)}).close()
