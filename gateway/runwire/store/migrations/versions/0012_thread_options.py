"""A thread can have a lifetime of its own, and one of its runs can be deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "runwire_thread_lifetimes",
        sa.Column("thread_id", sa.Text(), primary_key=True),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("strategy", sa.Text(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
    )
    op.create_index("runwire_thread_lifetimes_by_time", "runwire_thread_lifetimes", ["due_at"])
    op.create_table(
        "runwire_run_erasures",
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("newest_checkpoint_id", sa.Text()),
    )
