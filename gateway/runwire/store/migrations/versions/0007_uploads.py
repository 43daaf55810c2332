"""Files can be uploaded."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "runwire_uploads",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("about", sa.LargeBinary(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.Column("key_id", sa.Text()),
    )
    op.create_index("runwire_uploads_by_owner", "runwire_uploads", ["owner", "expires_at", "size"])
    unused = sa.text("expires_at IS NOT NULL")
    op.create_index(
        "runwire_uploads_unused",
        "runwire_uploads",
        ["expires_at"],
        sqlite_where=unused,
        postgresql_where=unused,
    )
    op.create_table(
        "runwire_upload_slices",
        sa.Column("upload_id", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":  # It would try to compress each photo.
        op.execute("ALTER TABLE runwire_upload_slices ALTER body SET STORAGE EXTERNAL")
    op.create_table(
        "runwire_thread_uploads",
        sa.Column("thread_id", sa.Text(), primary_key=True),
        sa.Column("upload_id", sa.Text(), primary_key=True),
    )
    op.create_index("runwire_thread_uploads_by_upload", "runwire_thread_uploads", ["upload_id"])
    op.add_column(
        "runwire_threads",
        sa.Column("has_uploads", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
