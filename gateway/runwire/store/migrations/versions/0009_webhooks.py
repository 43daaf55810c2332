"""Webhooks wait in a queue."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "runwire_webhooks",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("receiver", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("queued_at", sa.Double()),
        sa.Column("due_at", sa.Double()),
        sa.Column("attempts", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("facts", sa.LargeBinary()),
        sa.Column("owner", sa.Text()),
        sa.Column("seq", sa.BigInteger()),
        sa.Column("watched_over", sa.Text()),
        sa.Column("thread_id", sa.Text()),
        sa.Column("callback", sa.LargeBinary()),
        sa.Column("kept_body", sa.LargeBinary()),
        sa.Column("key_id", sa.Text()),
    )
    op.create_index("runwire_webhooks_due", "runwire_webhooks", ["receiver", "due_at"])
    op.create_index("runwire_webhooks_by_age", "runwire_webhooks", ["queued_at"])
    op.create_index("runwire_webhooks_by_run", "runwire_webhooks", ["run_id"])
    of_a_thread = sa.text("thread_id IS NOT NULL")
    op.create_index(
        "runwire_webhooks_by_thread",
        "runwire_webhooks",
        ["thread_id"],
        sqlite_where=of_a_thread,
        postgresql_where=of_a_thread,
    )
