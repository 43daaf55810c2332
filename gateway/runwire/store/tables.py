"""The schema. `rows.py` says what each column means.

A change here needs a migration; a test compares the two. Times are seconds since the epoch.
"""

from collections.abc import Mapping
from typing import Any

import orjson
from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    event,
    false,
    text,
    true,
)

from runwire.store.keyring import KeyMissing, keyring_of


class Json(TypeDecorator[Any]):
    """JSON kept as bytes, because PostgreSQL's text and JSON types refuse NUL."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else orjson.dumps(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return None if value is None else orjson.loads(value)


class Private(Json):
    """JSON that is part of a conversation. Pass what is to be written through `encrypted`.

    Reading it without its key raises `KeyMissing`, unless there is JSON to give `in_its_place`.
    """

    cache_ok = True

    def __init__(self, in_its_place: str | None = None) -> None:
        super().__init__()
        self.in_its_place = in_its_place

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return value if isinstance(value, bytes) else super().process_bind_param(value, dialect)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        try:
            return None if value is None else orjson.loads(keyring_of(dialect).decrypt(value))
        except KeyMissing:
            if self.in_its_place is None:
                raise
            return orjson.loads(self.in_its_place)


def encrypted(
    sql: Connection, table: Table, key_id: str | None, values: Mapping[str, Any]
) -> dict[str, Any]:
    """Values for some of a table's columns, with the private ones encrypted if there is a key."""
    stored = dict(values)
    if key_id is not None:
        for name, value in values.items():
            if value is not None and isinstance(table.c[name].type, Private):
                stored[name] = keyring_of(sql.dialect).encrypt(key_id, orjson.dumps(value))
    return stored


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


# Only an INTEGER key counts by itself in SQLite.
_Key = BigInteger().with_variant(Integer(), "sqlite")

# Compared byte by byte, which is quicker than by a language's rules.
_Id = Text().with_variant(Text(collation="C"), "postgresql")

metadata = MetaData()

threads = Table(
    "runwire_threads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("graph", Text),
    # A thread whose key is lost can still be listed, and deleted.
    Column("title", Private(in_its_place='"(encrypted)"'), nullable=False),
    Column("metadata", Private(in_its_place="{}"), nullable=False),
    Column("head_run_id", Text),
    Column("checkpoint_id", Text),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("deleted_at", Double),
    Column("contributors", Json),
    Column("key_id", Text),
    Column("has_uploads", Boolean, nullable=False, server_default=false()),
    Column("assistant_id", Text),
    Column("edited_at", Double),
    Index("runwire_threads_by_owner", "owner", "updated_at", "id"),
    Index("runwire_threads_by_use", "updated_at", "id"),
    _partial("runwire_threads_by_assistant", "assistant_id", where="assistant_id IS NOT NULL"),
    _partial("runwire_threads_edited", "edited_at", "id", where="edited_at IS NOT NULL"),
    _partial("runwire_threads_deleted", "deleted_at", where="deleted_at IS NOT NULL"),
)

# What each thread's metadata says, as `labels.py` writes it.
thread_labels = Table(
    "runwire_thread_labels",
    metadata,
    Column("label", Text, primary_key=True),
    Column("thread_id", Text, primary_key=True),
    Index("runwire_thread_labels_by_thread", "thread_id"),
)

# The index of threads' words, which `search/` describes.
terms = Table(
    "runwire_terms",
    metadata,
    Column("key", _Key, primary_key=True),
    Column("thread_id", Text, nullable=False),
    Column("run_key", BigInteger, nullable=False),
    Column("terms", Text, nullable=False),
    Index("runwire_terms_by_thread", "thread_id", "run_key"),
)
TERMS_AS_TSVECTOR = "array_to_tsvector(string_to_array(ltrim(terms), ' '))"
_BY_TERM = f"CREATE INDEX runwire_terms_by_term ON runwire_terms USING gin ({TERMS_AS_TSVECTOR})"
event.listen(terms, "after_create", DDL(_BY_TERM).execute_if(dialect="postgresql"))  # type: ignore[no-untyped-call]

# One row, which counts the changes to `terms`.
terms_version = Table(
    "runwire_terms_version",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("number", BigInteger, nullable=False),
)

# Triggers add a row for each run, or thread's title, that is written.
unindexed = Table(
    "runwire_unindexed",
    metadata,
    Column("key", _Key, primary_key=True),
    Column("run_key", BigInteger),
    Column("thread_id", Text),
)

# Every group of events updates this row, so it stays narrow: what is large is in `run_bodies`.
runs = Table(
    "runwire_runs",
    metadata,
    Column("key", _Key, primary_key=True),
    Column("id", Text, nullable=False),
    Column("thread_id", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("graph", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("turn_run_id", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("status", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("placed", Boolean, nullable=False),
    Column("parent_run_id", Text),
    Column("base_checkpoint_id", Text),
    Column("checkpoint_id", Text),
    Column("cut_checkpoint_id", Text),
    Column("lease", Text),
    Column("batch", BigInteger, nullable=False),
    Column("asked", Boolean, nullable=False),
    Column("cancel", Json),
    Column("usage", Json),
    Column("expired", Boolean, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("key_id", Text),
    Column("has_next", Boolean, nullable=False, server_default=true()),
    Column("due_at", Double),
    Column("behind_key", BigInteger),
    Column("aside", Boolean, nullable=False, server_default=false()),
    Column("first_token_ms", BigInteger),
    Column("trace_id", Text),
    Index("runwire_runs_by_id", "id", unique=True),
    Index("runwire_runs_by_parent", "thread_id", "parent_run_id"),
    Index("runwire_runs_by_owner", "owner", "key"),
    Index("runwire_runs_by_change", "updated_at"),
    _partial("runwire_runs_in_queue", "thread_id", "key", where="ended_at IS NULL"),
    _partial(
        "runwire_runs_delayed",
        "due_at",
        where="due_at IS NOT NULL AND behind_key IS NULL AND ended_at IS NULL",
    ),
    _partial("runwire_runs_unfinished", "owner", where="ended_at IS NULL"),
    _partial("runwire_runs_by_trace", "trace_id", where="trace_id IS NOT NULL"),
)

run_bodies = Table(
    "runwire_run_bodies",
    metadata,
    Column("run_key", _Key, primary_key=True, autoincrement=False),
    Column("request", Private, nullable=False),
    Column("snapshot", Private),
    # Set at the run's end, and cleared when the last of its events has been deleted.
    Column("kept_since", Double),
    _partial("runwire_run_bodies_kept", "kept_since", where="kept_since IS NOT NULL"),
)

legs = Table(
    "runwire_legs",
    metadata,
    Column("run_key", _Key, primary_key=True, autoincrement=False),
    Column("queued_at", Double, nullable=False),
    Column("repair", Boolean, nullable=False),
    Column("crashes", Integer, nullable=False),
    Column("crashed", Boolean, nullable=False),
    Column("lease", Text),
    Column("expires_at", Double),
    _partial("runwire_legs_queued", "repair", "queued_at", where="lease IS NULL"),
)

chunks = Table(
    "runwire_chunks",
    metadata,
    Column("run_key", BigInteger, primary_key=True),
    Column("last_seq", BigInteger, primary_key=True),
    Column("first_seq", BigInteger, nullable=False),
    Column("public", Boolean, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

approvals = Table(
    "runwire_approvals",
    metadata,
    Column("key", _Key, primary_key=True),
    Column("id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("thread_id", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("graph", Text, nullable=False),
    Column("card", Private, nullable=False),
    Column("place", Private, nullable=False),
    Column("required_scope", Text),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("decision", Private),
    Column("answer", Private),
    Column("delivery", Text),
    Column("key_id", Text),
    Index("runwire_approvals_by_id", "id", unique=True),
    Index("runwire_approvals_by_run", "run_id"),
    Index("runwire_approvals_by_thread", "thread_id"),
    Index("runwire_approvals_by_owner", "owner", "key"),
    _partial("runwire_approvals_guarded", "required_scope", where="required_scope IS NOT NULL"),
    _partial("runwire_approvals_open", "expires_at", where="decision IS NULL"),
)

tool_executions = Table(
    "runwire_tool_executions",
    metadata,
    Column("run_key", BigInteger, primary_key=True),
    # A digest, since a provider's id for a call may be any text.
    Column("id", Text, primary_key=True),
    Column("stored_at", Double, nullable=False),
    Column("record", Private, nullable=False),
    Column("result", LargeBinary),
)

# LangGraph's checkpointers can neither count nor list oldest first, so history has this index.
checkpoints = Table(
    "runwire_checkpoints",
    metadata,
    Column("thread_id", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("run_id", Text),
)

# Runwire's own checkpointer. `states.py` says what `refs` and `body` are.
states = Table(
    "runwire_states",
    metadata,
    Column("thread_id", _Id, primary_key=True),
    Column("ns", _Id, primary_key=True),
    Column("id", _Id, primary_key=True),
    Column("parent_id", _Id),
    Column("refs", Text),
    Column("body", LargeBinary, nullable=False),
)

state_writes = Table(
    "runwire_state_writes",
    metadata,
    Column("thread_id", _Id, primary_key=True),
    Column("ns", _Id, primary_key=True),
    Column("checkpoint_id", _Id, primary_key=True),
    Column("task_id", _Id, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("task_path", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("refs", Text),
    Column("body", LargeBinary, nullable=False),
)

state_parts = Table(
    "runwire_state_parts",
    metadata,
    Column("thread_id", _Id, primary_key=True),
    Column("digest", _Id, primary_key=True),
    Column("refs", Text),
    Column("body", LargeBinary, nullable=False),
)

# `moves.py` says what these columns are.
moves = Table(
    "runwire_moves",
    metadata,
    Column("thread_id", Text, primary_key=True),
    Column("stage", Text, nullable=False),
    Column("ns", Text, nullable=False),
    Column("checkpoint_id", Text, nullable=False),
)

# `uploads.py` says what these columns are.
uploads = Table(
    "runwire_uploads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("about", Private, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("complete", Boolean, nullable=False),
    Column("expires_at", Double),
    Column("key_id", Text),
    Index("runwire_uploads_by_owner", "owner", "expires_at", "size"),
    _partial("runwire_uploads_unused", "expires_at", where="expires_at IS NOT NULL"),
)

upload_slices = Table(
    "runwire_upload_slices",
    metadata,
    Column("upload_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
)

thread_uploads = Table(
    "runwire_thread_uploads",
    metadata,
    Column("thread_id", Text, primary_key=True),
    Column("upload_id", Text, primary_key=True),
    Index("runwire_thread_uploads_by_upload", "upload_id"),
)

# `webhooks.py` says what these columns are.
webhooks = Table(
    "runwire_webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("receiver", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("queued_at", Double),
    Column("due_at", Double),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("facts", Json),
    # Only the back end's have these.
    Column("owner", Text),
    Column("seq", BigInteger),
    Column("watched_over", Text),
    # Only callbacks have these.
    Column("thread_id", Text),
    Column("callback", Private),
    Column("kept_body", Private),
    Column("key_id", Text),
    Index("runwire_webhooks_due", "receiver", "due_at"),
    Index("runwire_webhooks_by_age", "queued_at"),
    Index("runwire_webhooks_by_run", "run_id"),
    _partial("runwire_webhooks_by_thread", "thread_id", where="thread_id IS NOT NULL"),
)

keys = Table(
    "runwire_keys",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    Column("cipher", Text, nullable=False),
    Column("secret", LargeBinary, nullable=False),
)

tickets = Table(
    "runwire_tickets",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("claims", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("runwire_tickets_by_expiry", "expires_at"),
)

_USAGE_HEADING = ("identity", "day", "graph", "model")
USAGE_COUNTS = (
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "cached_tokens",
    "reasoning_tokens",
)

# `usage/charges.py` says how these two work together.
charges = Table(
    "runwire_charges",
    metadata,
    Column("id", _Id, primary_key=True),
    *(Column(name, _Id, nullable=False) for name in _USAGE_HEADING),
    *(Column(name, BigInteger, nullable=False) for name in USAGE_COUNTS),
    Column("summed_at", Double),
    _partial("runwire_charges_to_sum", "identity", "day", where="summed_at IS NULL"),
    _partial("runwire_charges_summed", "summed_at", where="summed_at IS NOT NULL"),
)

usage = Table(
    "runwire_usage",
    metadata,
    *(Column(name, _Id, primary_key=True) for name in _USAGE_HEADING),
    *(Column(name, BigInteger, nullable=False) for name in USAGE_COUNTS),
    sqlite_with_rowid=False,
)

# `lifetimes.py` says what these columns are.
thread_lifetimes = Table(
    "runwire_thread_lifetimes",
    metadata,
    Column("thread_id", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
    Column("strategy", Text, nullable=False),
    Column("due_at", Double, nullable=False),
    Index("runwire_thread_lifetimes_by_time", "due_at"),
)

# `erasures.py` says what these columns are. It is empty nearly always, and so needs no index.
run_erasures = Table(
    "runwire_run_erasures",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("thread_id", Text, nullable=False),
    Column("newest_checkpoint_id", Text),
)

# When a server first had a `checkpointer.ttl`. Servers that start at once may each add a row.
thread_ttl = Table("runwire_thread_ttl", metadata, Column("since", Double, nullable=False))


def _of_assistants(name: str, *, by_version: bool) -> Table:
    return Table(
        name,
        metadata,
        Column("id", _Id, primary_key=True),
        Column("version", Integer, nullable=False, primary_key=by_version, autoincrement=False),
        Column("owner", Text, nullable=False),
        Column("graph", _Id, nullable=False),
        Column("name", _Id, nullable=False),
        # For searches, since the databases ignore the case of ASCII letters only.
        Column("folded_name", Text, nullable=False),
        Column("metadata", Private(in_its_place="{}"), nullable=False),
        Column("definition", Private(in_its_place="{}"), nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("key_id", Text),
    )


assistants = _of_assistants("runwire_assistants", by_version=False)
assistant_versions = _of_assistants("runwire_assistant_versions", by_version=True)
Index("runwire_assistants_by_owner", assistants.c.owner)

crons = Table(
    "runwire_crons",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("graph", Text, nullable=False),
    Column("assistant_id", Text, nullable=False),
    Column("thread_id", Text),
    Column("schedule", Text, nullable=False),
    Column("timezone", Text),
    Column("end_time", Double),
    Column("enabled", Boolean, nullable=False),
    Column("keeps_threads", Boolean, nullable=False),
    Column("due_at", Double),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("key_id", Text),
    Column("metadata", Private(in_its_place="{}"), nullable=False),
    Column("payload", Private(in_its_place="{}"), nullable=False),
    Column("caller", Private(in_its_place="{}"), nullable=False),
    Column("headers", Private(in_its_place="{}")),
    Index("runwire_crons_by_owner", "owner"),
    Index("runwire_crons_by_assistant", "assistant_id"),
    Index("runwire_crons_by_thread", "thread_id"),
    Index("runwire_crons_by_time", "due_at"),
)

# The runs of crons whose threads are deleted once they have ended.
cron_threads = Table("runwire_cron_threads", metadata, Column("run_id", Text, primary_key=True))

# As `thread_labels`, for assistants and crons. `kind` is the name of the record's table.
record_labels = Table(
    "runwire_record_labels",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("record_id", _Id, primary_key=True),
    Index("runwire_record_labels_by_record", "record_id"),
)
