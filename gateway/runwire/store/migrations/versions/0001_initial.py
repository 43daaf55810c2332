"""Threads, runs, legs, events, approvals, the index of checkpoints, and tickets."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "runwire_approvals",
        sa.Column("key", _KEY, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("graph", sa.Text(), nullable=False),
        sa.Column("card", sa.LargeBinary(), nullable=False),
        sa.Column("place", sa.LargeBinary(), nullable=False),
        sa.Column("required_scope", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("decision", sa.LargeBinary(), nullable=True),
        sa.Column("answer", sa.LargeBinary(), nullable=True),
        sa.Column("delivery", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("runwire_approvals_by_id", "runwire_approvals", ["id"], unique=True)
    op.create_index("runwire_approvals_by_owner", "runwire_approvals", ["owner", "key"])
    op.create_index("runwire_approvals_by_run", "runwire_approvals", ["run_id"])
    op.create_index("runwire_approvals_by_thread", "runwire_approvals", ["thread_id"])
    op.create_index(
        "runwire_approvals_guarded",
        "runwire_approvals",
        ["required_scope"],
        **_where("required_scope IS NOT NULL"),
    )
    op.create_index(
        "runwire_approvals_open", "runwire_approvals", ["expires_at"], **_where("decision IS NULL")
    )
    op.create_table(
        "runwire_checkpoints",
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("thread_id", "id"),
    )
    op.create_table(
        "runwire_chunks",
        sa.Column("run_key", sa.BigInteger(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("first_seq", sa.BigInteger(), nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("run_key", "last_seq"),
    )
    op.create_table(
        "runwire_legs",
        sa.Column("run_key", _KEY, autoincrement=False, nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=False),
        sa.Column("repair", sa.Boolean(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("crashed", sa.Boolean(), nullable=False),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("run_key"),
    )
    op.create_index(
        "runwire_legs_queued", "runwire_legs", ["repair", "queued_at"], **_where("lease IS NULL")
    )
    op.create_table(
        "runwire_run_bodies",
        sa.Column("run_key", _KEY, autoincrement=False, nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("snapshot", sa.LargeBinary(), nullable=True),
        sa.Column("kept_since", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("run_key"),
    )
    op.create_index(
        "runwire_run_bodies_kept",
        "runwire_run_bodies",
        ["kept_since"],
        **_where("kept_since IS NOT NULL"),
    )
    op.create_table(
        "runwire_runs",
        sa.Column("key", _KEY, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("graph", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("turn_run_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("placed", sa.Boolean(), nullable=False),
        sa.Column("parent_run_id", sa.Text(), nullable=True),
        sa.Column("base_checkpoint_id", sa.Text(), nullable=True),
        sa.Column("checkpoint_id", sa.Text(), nullable=True),
        sa.Column("cut_checkpoint_id", sa.Text(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("asked", sa.Boolean(), nullable=False),
        sa.Column("cancel", sa.LargeBinary(), nullable=True),
        sa.Column("usage", sa.LargeBinary(), nullable=True),
        sa.Column("expired", sa.Boolean(), nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("runwire_runs_by_change", "runwire_runs", ["updated_at"])
    op.create_index("runwire_runs_by_id", "runwire_runs", ["id"], unique=True)
    op.create_index("runwire_runs_by_owner", "runwire_runs", ["owner", "key"])
    op.create_index("runwire_runs_by_parent", "runwire_runs", ["thread_id", "parent_run_id"])
    op.create_index(
        "runwire_runs_in_queue", "runwire_runs", ["thread_id", "key"], **_where("ended_at IS NULL")
    )
    op.create_index(
        "runwire_runs_unfinished", "runwire_runs", ["owner"], **_where("ended_at IS NULL")
    )
    op.create_table(
        "runwire_threads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("graph", sa.Text(), nullable=True),
        sa.Column("title", sa.LargeBinary(), nullable=False),
        sa.Column("metadata", sa.LargeBinary(), nullable=False),
        sa.Column("head_run_id", sa.Text(), nullable=True),
        sa.Column("checkpoint_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("runwire_threads_by_owner", "runwire_threads", ["owner", "updated_at", "id"])
    op.create_index("runwire_threads_by_use", "runwire_threads", ["updated_at", "id"])
    op.create_index(
        "runwire_threads_deleted",
        "runwire_threads",
        ["deleted_at"],
        **_where("deleted_at IS NOT NULL"),
    )
    op.create_table(
        "runwire_tickets",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("claims", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("runwire_tickets_by_expiry", "runwire_tickets", ["expires_at"])
