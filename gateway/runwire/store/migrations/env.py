"""What Alembic runs for `migrate`."""

from alembic import context

from runwire.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
