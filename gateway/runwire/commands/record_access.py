"""Who may do what to an assistant or a cron. The rules are those for a thread."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import orjson
from sqlalchemy import Connection, Table

from runwire.access import permissions
from runwire.access.filters import EVERYTHING, Rule, read_filter
from runwire.access.grants import Edits
from runwire.access.identity import ADMIN, LocalUser, User
from runwire.commands.authorization import record_rule
from runwire.commands.context import Server
from runwire.store import labels, records
from runwire.store.conditions import AllOf, AnyOf, Condition
from runwire.store.rows import Assistant, Cron
from runwire_protocol import Refusal
from runwire_protocol.limits import MAX_RECORD_BYTES, require_few_keys, require_small

Kind = Literal["assistant", "cron"]

_Record = TypeVar("_Record", Assistant, Cron)


@dataclass(frozen=True)
class Access:
    """What a caller may do to one record, which a transaction can check without waiting."""

    kind: Kind
    reads: Condition
    acts: Condition

    def require(self, found: _Record | None) -> _Record:
        if found is None or not _holds(self.reads, found):
            raise Refusal("not_found", f"There is no such {self.kind}.")
        if not _holds(self.acts, found):
            raise Refusal("forbidden", f"Only its owner can do that to this {self.kind}.")
        return found


async def access_to(
    server: Server,
    user: User,
    kind: Kind,
    record_id: object,
    action: str = "read",
    value: dict[str, Any] | None = None,
) -> Access:
    """Ask a project's handlers, if there are any. They may change `value`."""
    naming = {f"{kind}_id": record_id}
    reading = await record_rule(server, user, f"{kind}s", "read", dict(naming))
    reads = permissions.readable_under(user, reading)
    if action == "read":
        return Access(kind, reads, reads)
    value = {} if value is None else value
    value.update(naming)
    acting = await record_rule(server, user, f"{kind}s", action, value)
    return Access(kind, reads, _acts(user, action, reading, acting))


def reach(user: User, rule: Rule, asked: dict[str, Any], value: dict[str, Any]) -> Condition:
    """The records that the caller may list, by what a handler said of a search's `value`.

    One that gave no filter may have narrowed the search instead, from the metadata `asked` for.
    """
    if rule == EVERYTHING:
        rule = read_filter(Edits.between(asked, value.get("metadata") or {}).added, user.identity)
    return permissions.readable_under(user, rule)


def require_room(sql: Connection, table: Table, user: User, kind: Kind, limit: int) -> None:
    if not isinstance(user, LocalUser) and records.count_owned(sql, table, user.identity) >= limit:
        raise Refusal("limit_exceeded", f"You have {limit} {kind}s, which is the most.")


def require_within_limits(kind: Kind, metadata: dict[str, Any], rest: dict[str, Any]) -> None:
    """For a record as it is to be stored, since updates add to it."""
    try:
        require_few_keys(metadata)
        require_small(metadata)
        if labels.count(metadata) > labels.MAX_LABELS:
            raise ValueError(f"may have at most {labels.MAX_LABELS:,} keys and list items")
    except ValueError as error:
        raise Refusal("invalid", f"metadata: {error}") from None
    if len(orjson.dumps(rest)) > MAX_RECORD_BYTES:
        raise Refusal("invalid", f"This {kind} would hold over {MAX_RECORD_BYTES:,} bytes of JSON.")


def _acts(user: User, action: str, reading: Rule, acting: Rule) -> Condition:
    as_own = AllOf((reading.as_own, acting.as_own))
    if action == "delete" and user.has(ADMIN):
        return AnyOf((as_own, AllOf((reading.by_scope, acting.by_scope))))
    return as_own


def _holds(condition: Condition, record: Assistant | Cron) -> bool:
    return condition.holds(record.owner, labels.labels_of(record.metadata))
