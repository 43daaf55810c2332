"""Runwire keeps checkpoints itself, and a run knows whether another waits behind it."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "runwire_states",
        sa.Column("thread_id", _ID, primary_key=True),
        sa.Column("ns", _ID, primary_key=True),
        sa.Column("id", _ID, primary_key=True),
        sa.Column("parent_id", _ID),
        sa.Column("refs", sa.Text()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "runwire_state_writes",
        sa.Column("thread_id", _ID, primary_key=True),
        sa.Column("ns", _ID, primary_key=True),
        sa.Column("checkpoint_id", _ID, primary_key=True),
        sa.Column("task_id", _ID, primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("task_path", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("refs", sa.Text()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "runwire_state_parts",
        sa.Column("thread_id", _ID, primary_key=True),
        sa.Column("digest", _ID, primary_key=True),
        sa.Column("refs", sa.Text()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "runwire_moves",
        sa.Column("thread_id", sa.Text(), primary_key=True),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("ns", sa.Text(), nullable=False),
        sa.Column("checkpoint_id", sa.Text(), nullable=False),
    )
    op.add_column(
        "runwire_runs",
        sa.Column("has_next", sa.Boolean(), nullable=False, server_default=sa.true()),
    )
