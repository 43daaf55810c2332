"""A run records how soon its first token came, and the id that its failure quotes."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("runwire_runs", sa.Column("first_token_ms", sa.BigInteger()))
    op.add_column("runwire_runs", sa.Column("trace_id", sa.Text()))
    has_one = sa.text("trace_id IS NOT NULL")
    op.create_index(
        "runwire_runs_by_trace",
        "runwire_runs",
        ["trace_id"],
        sqlite_where=has_one,
        postgresql_where=has_one,
    )
