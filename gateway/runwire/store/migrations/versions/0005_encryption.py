"""A conversation can be encrypted."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "runwire_keys",
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("cipher", sa.Text(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
    )
    for table in ("runwire_threads", "runwire_runs", "runwire_approvals"):
        op.add_column(table, sa.Column("key_id", sa.Text()))
