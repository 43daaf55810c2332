import time

import pytest

from runwire.transports.requests import SERVER
from tests.langgraph_api.agent import Agent
from tests.langgraph_api.conftest import packages, sdk_for  # noqa: F401
from tests.recovery.databases import rows
from tests.schedules.graphs import Notebook, spy


@pytest.fixture
def agent():
    return Agent()


@pytest.fixture
def notebook():
    return Notebook()


@pytest.fixture
def start(serve, agent, notebook):
    """`await start(auth=None, **settings)` serves this folder's graphs."""
    graphs = {"agent": agent.graph, "spy": spy, "notes": notebook.graph}
    return lambda auth=None, **settings: serve(graphs, auth, **{"poll_interval": 0.05} | settings)


@pytest.fixture
async def server(start):
    return await start()


@pytest.fixture
async def sdk(sdk_for, server):  # noqa: F811
    sdk = await sdk_for(server)
    await sdk.threads.create(thread_id="t")
    return sdk


@pytest.fixture
def time_comes(database_url):
    """`time_comes(*servers)` makes whatever is scheduled due, as of `ago` seconds."""

    def time_comes(*servers, ago=0):
        due = f"SET due_at = {time.time() - ago} WHERE due_at IS NOT NULL"
        rows(database_url, f"UPDATE runwire_crons {due}")
        rows(database_url, f"UPDATE runwire_runs {due} AND behind_key IS NULL")
        for server in servers:
            server.app[SERVER].rescheduled.set()

    return time_comes
