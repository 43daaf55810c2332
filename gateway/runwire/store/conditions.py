"""Sets of threads. Each can test one thread in memory, or select its rows from a table."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, and_, exists, false, or_, select, true

from runwire.store.keyring import keyring_of
from runwire.store.tables import approvals, thread_labels, threads


@dataclass(frozen=True)
class OwnedBy:
    identity: str

    def holds(self, owner: str, labels: Collection[str]) -> bool:
        return owner == self.identity

    def clause(self, sql: Connection, table: Table) -> ColumnElement[bool]:
        return table.c.owner == self.identity


@dataclass(frozen=True)
class Labelled:
    label: str

    def holds(self, owner: str, labels: Collection[str]) -> bool:
        return self.label in labels

    def clause(self, sql: Connection, table: Table) -> ColumnElement[bool]:
        thread_id = table.c.id if table is threads else table.c.thread_id
        forms = keyring_of(sql.dialect).forms_of(self.label)
        labelled = select(thread_labels.c.thread_id).where(thread_labels.c.label.in_(forms))
        if table is not approvals:
            return thread_id.in_(labelled)
        # An approval outlives its thread, whose id someone else may then take.
        taken = exists().where(threads.c.id == thread_id, threads.c.created_at > table.c.created_at)
        return thread_id.in_(labelled) & ~taken


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Condition", ...]

    def holds(self, owner: str, labels: Collection[str]) -> bool:
        return all(part.holds(owner, labels) for part in self.parts)

    def clause(self, sql: Connection, table: Table) -> ColumnElement[bool]:
        return and_(true(), *(part.clause(sql, table) for part in self.parts))


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Condition", ...]

    def holds(self, owner: str, labels: Collection[str]) -> bool:
        return any(part.holds(owner, labels) for part in self.parts)

    def clause(self, sql: Connection, table: Table) -> ColumnElement[bool]:
        return or_(false(), *(part.clause(sql, table) for part in self.parts))


Condition = OwnedBy | Labelled | AllOf | AnyOf

EVERY_THREAD = AllOf(())
NO_THREAD = AnyOf(())
