"""Runs can be scheduled, and assistants written."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("runwire_threads", sa.Column("assistant_id", sa.Text()))
    op.add_column("runwire_runs", sa.Column("due_at", sa.Double()))
    op.add_column("runwire_runs", sa.Column("behind_key", sa.BigInteger()))
    op.add_column(
        "runwire_runs", sa.Column("aside", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    _partial_index(
        "runwire_runs_delayed",
        "runwire_runs",
        "due_at",
        where="due_at IS NOT NULL AND behind_key IS NULL AND ended_at IS NULL",
    )
    _partial_index(
        "runwire_threads_by_assistant",
        "runwire_threads",
        "assistant_id",
        where="assistant_id IS NOT NULL",
    )
    for table, by_version in (("runwire_assistants", False), ("runwire_assistant_versions", True)):
        op.create_table(
            table,
            sa.Column("id", _Id, primary_key=True),
            sa.Column(
                "version", sa.Integer(), nullable=False, primary_key=by_version, autoincrement=False
            ),
            sa.Column("owner", sa.Text(), nullable=False),
            sa.Column("graph", _Id, nullable=False),
            sa.Column("name", _Id, nullable=False),
            sa.Column("folded_name", sa.Text(), nullable=False),
            sa.Column("metadata", sa.LargeBinary(), nullable=False),
            sa.Column("definition", sa.LargeBinary(), nullable=False),
            sa.Column("created_at", sa.Double(), nullable=False),
            sa.Column("updated_at", sa.Double(), nullable=False),
            sa.Column("key_id", sa.Text()),
        )
    op.create_index("runwire_assistants_by_owner", "runwire_assistants", ["owner"])
    op.create_table(
        "runwire_crons",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("graph", sa.Text(), nullable=False),
        sa.Column("assistant_id", sa.Text(), nullable=False),
        sa.Column("thread_id", sa.Text()),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text()),
        sa.Column("end_time", sa.Double()),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("keeps_threads", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("key_id", sa.Text()),
        sa.Column("metadata", sa.LargeBinary(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("caller", sa.LargeBinary(), nullable=False),
        sa.Column("headers", sa.LargeBinary()),
    )
    for name, column in (
        ("owner", "owner"),
        ("assistant", "assistant_id"),
        ("thread", "thread_id"),
        ("time", "due_at"),
    ):
        op.create_index(f"runwire_crons_by_{name}", "runwire_crons", [column])
    op.create_table("runwire_cron_threads", sa.Column("run_id", sa.Text(), primary_key=True))
    op.create_table(
        "runwire_record_labels",
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("record_id", _Id, primary_key=True),
    )
    op.create_index("runwire_record_labels_by_record", "runwire_record_labels", ["record_id"])


def _partial_index(name: str, table: str, column: str, *, where: str) -> None:
    op.create_index(
        name, table, [column], sqlite_where=sa.text(where), postgresql_where=sa.text(where)
    )
