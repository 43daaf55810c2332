"""Threads can be renamed and searched. Those that are already stored are queued for the index."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_Key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_QUEUE = "INSERT INTO runwire_unindexed ({}) VALUES ({})"
_QUEUE_NEW_RUN = _QUEUE.format("run_key", "new.run_key")
_QUEUE_OLD_RUN = _QUEUE.format("run_key", "old.run_key")
_QUEUE_TITLE = _QUEUE.format("thread_id", "new.id")
_TRIGGERS = {
    "runwire_run_added": ("INSERT ON runwire_run_bodies", "true", _QUEUE_NEW_RUN),
    "runwire_run_changed": ("UPDATE OF snapshot ON runwire_run_bodies", "true", _QUEUE_NEW_RUN),
    "runwire_run_erased": ("DELETE ON runwire_run_bodies", "true", _QUEUE_OLD_RUN),
    "runwire_title_added": ("INSERT ON runwire_threads", "true", _QUEUE_TITLE),
    "runwire_title_changed": (
        "UPDATE OF title ON runwire_threads",
        "new.title <> old.title",
        _QUEUE_TITLE,
    ),
}


def upgrade() -> None:
    on_postgres = op.get_bind().dialect.name == "postgresql"
    op.add_column("runwire_threads", sa.Column("edited_at", sa.Double()))
    is_edited = sa.text("edited_at IS NOT NULL")
    op.create_index(
        "runwire_threads_edited",
        "runwire_threads",
        ["edited_at", "id"],
        sqlite_where=is_edited,
        postgresql_where=is_edited,
    )

    op.create_table(
        "runwire_terms",
        sa.Column("key", _Key, primary_key=True),
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("run_key", sa.BigInteger(), nullable=False),
        sa.Column("terms", sa.Text(), nullable=False),
    )
    op.create_index("runwire_terms_by_thread", "runwire_terms", ["thread_id", "run_key"])
    if on_postgres:
        op.execute(
            "CREATE INDEX runwire_terms_by_term ON runwire_terms "
            "USING gin (array_to_tsvector(string_to_array(ltrim(terms), ' ')))"
        )
    op.create_table(
        "runwire_terms_version",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
    )

    op.create_table(
        "runwire_unindexed",
        sa.Column("key", _Key, primary_key=True),
        sa.Column("run_key", sa.BigInteger()),
        sa.Column("thread_id", sa.Text()),
    )
    for name, (event, condition, statement) in _TRIGGERS.items():
        action = f"BEGIN {statement}; END"
        if on_postgres:
            body = f"$$ BEGIN {statement}; RETURN NULL; END $$"
            op.execute(
                f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body}"
            )
            action = f"EXECUTE FUNCTION {name}()"
        op.execute(f"CREATE TRIGGER {name} AFTER {event} FOR EACH ROW WHEN ({condition}) {action}")
    op.execute("INSERT INTO runwire_unindexed (thread_id) SELECT id FROM runwire_threads")
    op.execute(
        "INSERT INTO runwire_unindexed (run_key) "
        "SELECT run_key FROM runwire_run_bodies ORDER BY run_key"
    )
