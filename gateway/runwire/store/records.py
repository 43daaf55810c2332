"""What assistants and crons share: each has an owner and metadata, and is found by either."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    delete,
    false,
    func,
    or_,
    select,
    true,
)

from runwire.store import labels
from runwire.store.bulk import Insert
from runwire.store.conditions import AllOf, AnyOf, Condition, Labelled, OwnedBy
from runwire.store.keyring import keyring_of
from runwire.store.rows import Assistant, Cron
from runwire.store.tables import record_labels

Record = Assistant | Cron

_ADD_LABELS = Insert(record_labels)


def index(sql: Connection, table: Table, record: Record) -> None:
    """Make the index say what the record's metadata now does."""
    unindex(sql, table, record.id)
    keyring = keyring_of(sql.dialect)
    about = {"kind": table.name, "record_id": record.id}
    keyed = (keyring.keyed(record.key_id, label) for label in labels.labels_of(record.metadata))
    _ADD_LABELS(sql, [{**about, "label": label} for label in keyed])


def unindex(sql: Connection, table: Table, record_id: str) -> None:
    sql.execute(delete(record_labels).filter_by(kind=table.name, record_id=record_id))


def count_owned(sql: Connection, table: Table, owner: str) -> int:
    """For a limit. Until the transaction ends, nobody else counts the same rows."""
    if sql.dialect.name == "postgresql":
        lock = func.pg_advisory_xact_lock(func.hashtext(table.name), func.hashtext(owner))
        sql.execute(select(lock))
    return sql.execute(select(func.count()).where(table.c.owner == owner)).scalar_one()


def matching(
    sql: Connection, table: Table, among: Condition, metadata: Mapping[str, Any]
) -> ColumnElement[bool]:
    """Selects the records of `among` whose metadata has each of these keys, with its value."""
    admitted = _clause(sql, table, among)
    if not metadata:
        return admitted
    wanted = [labels.equals(key, value) for key, value in metadata.items()]
    with_all = _labelled(sql, table, wanted).group_by(record_labels.c.record_id)
    return admitted & table.c.id.in_(with_all.having(func.count() == len(wanted)))


def _clause(sql: Connection, table: Table, condition: Condition) -> ColumnElement[bool]:
    match condition:
        case OwnedBy():
            return condition.clause(sql, table)
        case Labelled(label):
            return table.c.id.in_(_labelled(sql, table, [label]))
        case AllOf(parts):
            return and_(true(), *(_clause(sql, table, part) for part in parts))
        case AnyOf(parts):
            return or_(false(), *(_clause(sql, table, part) for part in parts))


def _labelled(sql: Connection, table: Table, any_of: list[str]) -> Select[str]:
    keyring = keyring_of(sql.dialect)
    forms = [form for label in any_of for form in keyring.forms_of(label)]
    of_kind = record_labels.c.kind == table.name
    return select(record_labels.c.record_id).where(of_kind, record_labels.c.label.in_(forms))
