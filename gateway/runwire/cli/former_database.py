"""Telling those whose threads are in the database of a project's `DATABASE_URL`.

The first release took that variable from `.env` too. Now it is the project's, so an upgrade would
show an empty server. Every start looks, because the database may have been down at the last one.
"""

import structlog

from runwire.errors import StartupError
from runwire.settings import Settings
from runwire.store.looking import has_runwire_tables
from runwire.transports.origins import is_loopback

log = structlog.get_logger()

_CHOOSE = (
    "To keep Runwire's threads there, set RUNWIRE_DATABASE to the same URL: in .env, add "
    "RUNWIRE_DATABASE=${DATABASE_URL}. To keep them apart, set it to another, such as "
    "sqlite:///.runwire/runwire.db."
)


def choose_database(settings: Settings, projects_url: str, *, is_exported: bool) -> str:
    """The database to serve, where the operator has named none. Raises StartupError.

    `is_exported` says that the process has the same `DATABASE_URL`. Then either a platform set it
    for the server, or a tool such as direnv loaded `.env`, and only the tables tell which.
    """
    if projects_url == settings.database:
        return projects_url
    has_tables = has_runwire_tables(projects_url)
    if has_tables and is_exported:
        return projects_url
    if has_tables:
        raise StartupError(
            "The project's DATABASE_URL has Runwire's tables, but Runwire no longer takes its "
            f"database from that variable of the project's. {_CHOOSE}"
        )
    is_unknown = has_tables is None
    is_deployed = is_exported and (not is_loopback(settings.host) or settings.role != "all")
    if is_unknown and is_deployed:  # A container may well start before its database does.
        raise StartupError(
            f"The database of DATABASE_URL does not answer, and may hold the threads. {_CHOOSE}"
        )
    if is_unknown:
        detail = f"It does not answer. Any threads that Runwire has there are not shown. {_CHOOSE}"
        log.warning("database_url_not_used", detail=detail)
    else:
        log.info("database_url_not_used", detail=f"It is the project's. {_CHOOSE}")
    return settings.database
