"""Pausing and deleting crons. Only the LangGraph API writes them."""

from typing import Any

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import as_id
from runwire.commands.context import Server
from runwire.commands.record_access import access_to
from runwire.json_values import timestamp
from runwire.runs.timetable import due_after
from runwire.runs.transaction import Transaction
from runwire.store import crons
from runwire.store.rows import Cron, ListedCron
from runwire_protocol import commands, results


async def update_cron(
    server: Server, user: User, command: commands.UpdateCron
) -> results.CronSummary:
    permissions.require_state_read(user, "Changing a cron")
    value: dict[str, Any] = {"payload": {"metadata": {}}, "schedule": None, "metadata": {}}
    access = await access_to(server, user, "cron", as_id(command.cron_id), "update", value)

    def save(transaction: Transaction) -> Cron:
        cron = access.require(crons.get(transaction.sql, command.cron_id, lock=True))
        transaction.keyring.require(cron.key_id)
        if cron.enabled != command.enabled:
            cron.enabled = command.enabled
            cron.updated_at = transaction.now
            cron.due_at = due_after(cron, transaction.now)
            crons.save(transaction.sql, cron)
        return cron

    cron = await server.journal.change(save)
    server.rescheduled.set()
    return cron_summary(cron)


async def delete_cron(server: Server, user: User, command: commands.DeleteCron) -> results.Empty:
    permissions.require_state_read(user, "Deleting a cron")
    access = await access_to(server, user, "cron", as_id(command.cron_id), "delete")

    def remove(sql: Connection) -> None:
        crons.remove(sql, access.require(crons.get(sql, command.cron_id, lock=True)).id)

    await server.database.write(remove)
    server.database.erased()
    await server.database.flush()
    return results.Empty()


def cron_summary(cron: Cron | ListedCron) -> results.CronSummary:
    summary = results.CronSummary(
        cron_id=cron.id,
        owner=cron.owner,
        graph=cron.graph,
        thread_id=cron.thread_id,
        schedule=cron.schedule,
        timezone=cron.timezone or "UTC",
        enabled=cron.enabled,
    )
    if cron.due_at is not None:
        summary["due_at"] = timestamp(cron.due_at)
    return summary
