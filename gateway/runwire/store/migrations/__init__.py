"""Alembic migrations, applied at every start."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from runwire.errors import StartupError

# Not Alembic's default, because the database may also hold an application that uses Alembic.
VERSION_TABLE = "runwire_version"


def migrate(sql: Connection) -> None:
    """Bring the schema up to date in the caller's transaction, or refuse a newer one."""
    if not is_current(sql):
        command.upgrade(_config(sql), "head")


def is_current(sql: Connection) -> bool:
    """Raises StartupError for a schema that is newer."""
    scripts = ScriptDirectory.from_config(_config(sql))
    known = {script.revision for script in scripts.walk_revisions()}
    context = MigrationContext.configure(sql, opts={"version_table": VERSION_TABLE})
    current = context.get_current_revision()
    if current is not None and current not in known:
        raise StartupError(
            f"This database was written by a newer Runwire (format {current}; this one knows up "
            f"to {max(known)}). Upgrade Runwire, or restore a backup from before the upgrade."
        )
    return current == max(known)


def _config(sql: Connection) -> Config:
    config = Config(attributes={"connection": sql})
    config.set_main_option("script_location", "runwire.store:migrations")
    return config
