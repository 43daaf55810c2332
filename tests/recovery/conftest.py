import pytest

from tests.recovery.fault_cases import ARGUMENTS, Play, environment
from tests.recovery.hold_points import HoldPoints
from tests.support.postgres import Postgres


@pytest.fixture
def migrated_postgres_url(postgres_url):
    """Here a `database` has no tables yet, because these tests also cover making them."""
    return postgres_url


@pytest.fixture
def own_postgres():
    """A server that the test may stop."""
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def points(tmp_path):
    return HoldPoints(tmp_path)


@pytest.fixture
def start_server(spawn, database_url):
    """`await start_server(*arguments, **settings)` runs a process with this folder's graphs."""

    async def start_server(*arguments, database=database_url, wait=True, **settings):
        env = environment(database, **settings)
        server = await spawn(
            *ARGUMENTS, *arguments, env=env, database=database, wait=wait, forked=True
        )
        server.database = database
        return server

    return start_server


@pytest.fixture
def stock(database_url):
    """The arguments for LangGraph's own checkpointer, beside the database."""
    return ["--checkpointer", database_url.replace("runwire.db", "stock.db")]


@pytest.fixture
def play(open_wire, points, subtests):
    """`await play(cases, server, interlude)` runs many cases through the same fault."""
    return Play(open_wire, points, subtests)
