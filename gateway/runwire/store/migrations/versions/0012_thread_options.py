"""A thread can have a lifetime of its own."""

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    pass
