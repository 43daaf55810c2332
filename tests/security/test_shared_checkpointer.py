"""Another application keeps its threads in the checkpointer that Runwire uses."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestServer
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_sdk import get_client
from langgraph_sdk.errors import ConflictError, NotFoundError

from runwire import Settings, create_app
from runwire.commands.context import Server
from runwire.graphs.checkpoints import branch_saver
from runwire.graphs.storage import Imported, Storage
from runwire.transports.requests import SERVER
from tests.support.graphs import chain
from tests.support.services import mongodb
from tests.support.turns import turn

HI = {"messages": [{"role": "user", "content": "Hi"}]}


async def reply(state):
    return {"messages": [("assistant", "Hello")]}


def builder():
    return chain(("inner", chain(reply).compile(checkpointer=True)))


@pytest.fixture(
    params=[
        "sqlite",
        "own",
        pytest.param("postgres", marks=pytest.mark.slow),
        pytest.param("mongodb", marks=pytest.mark.slow),
    ]
)
async def shared(request, sqlite_url, stack, open_wire):
    """A server, its clients, and an application that uses the same checkpointer directly."""
    settings = Settings(database=sqlite_url, checkpointer=sqlite_url)
    storage = Storage()
    if request.param == "postgres":
        settings.database = settings.checkpointer = request.getfixturevalue("postgres_url")
    elif request.param == "mongodb":
        settings.checkpointer = await stack.enter_async_context(mongodb())
    elif request.param == "own":
        settings.checkpointer = None
        storage = Storage(saver=Imported("own.py:saver", InMemorySaver()))
    app = create_app({"chat": builder()}, auth=None, settings=settings, storage=storage)
    running = await stack.enter_async_context(TestServer(app))
    server = SimpleNamespace(url=str(running.make_url("")))
    saver = app[SERVER].persistence.saver
    application = builder().compile(checkpointer=saver)
    config = {"configurable": {"thread_id": "t"}}

    async def stored():
        return {saved.checkpoint["id"] async for saved in saver.alist(config)}

    return SimpleNamespace(
        server=server,
        wire=await open_wire(server),
        sdk=await stack.enter_async_context(get_client(url=f"{server.url}/langgraph")),
        application_writes=lambda: application.ainvoke({"messages": ["Private"]}, config),
        stored=stored,
    )


@pytest.fixture
def unmarked(monkeypatch):
    """`with unmarked():` Runwire writes as its first release did."""

    @contextmanager
    def unmarked():
        async def unchecked(self, thread_id):
            pass

        with monkeypatch.context() as patch:
            patch.setattr(branch_saver, "MARK", "unrelated")
            patch.setattr(Server, "require_usable_id", unchecked)
            yield

    return unmarked


async def test_no_route_makes_a_thread_under_the_applications_id(shared, http):
    await shared.application_writes()
    before = await shared.stored()

    nack = await shared.wire.refused("start", thread_id="t", message="Hi")
    assert (nack["code"], "another application" in nack["message"]) == ("conflict", True)
    body = {"thread_id": "t", "message": "Hi"}
    async with http.post(f"{shared.server.url}/chat", json=body) as response:
        assert response.status == 409
    with pytest.raises(ConflictError):
        await shared.sdk.threads.create(thread_id="t", if_exists="do_nothing")
    with pytest.raises(ConflictError):
        await shared.sdk.runs.create("t", "chat", input=HI, if_not_exists="create")
    assert (await shared.wire.refused("delete_thread", thread_id="t"))["code"] == "not_found"
    assert await shared.stored() == before


async def test_an_empty_thread_that_took_the_id_first_can_write_and_delete_nothing(shared):
    await shared.sdk.threads.create(thread_id="t", graph_id="chat")
    await shared.application_writes()
    before = await shared.stored()

    assert (await shared.wire.refused("start", thread_id="t", message="Hi"))["code"] == "conflict"
    with pytest.raises(ConflictError):
        await shared.sdk.runs.create("t", "chat", input=HI)
    with pytest.raises(ConflictError):
        await shared.sdk.threads.update_state("t", HI)
    with pytest.raises(NotFoundError):
        await shared.sdk.threads.get_state("t", {"checkpoint_ns": "inner"})
    await shared.sdk.threads.delete("t")
    assert await shared.stored() == before


async def test_what_the_application_adds_to_a_thread_is_neither_shown_nor_deleted(shared):
    await turn(shared.wire, thread_id="t")
    await shared.application_writes()
    for _ in range(6):  # More than a page of checkpoints.
        await turn(shared.wire, thread_id="t")
    before = await shared.stored()

    inner = await shared.sdk.threads.get_history(
        "t", checkpoint={"checkpoint_ns": "inner"}, limit=100
    )
    assert inner
    assert "Private" not in str([inner, await shared.sdk.threads.get_history("t", limit=100)])
    await shared.wire.ask("delete_thread", thread_id="t")
    assert await shared.stored() == before
    assert (await shared.wire.refused("start", thread_id="t", message="Hi"))["code"] == "conflict"


async def test_a_collision_from_the_first_release_takes_no_turn_and_deletes_nothing(
    shared, unmarked
):
    await shared.application_writes()
    with unmarked():
        await turn(shared.wire, thread_id="t")
    before = await shared.stored()

    assert (await shared.wire.refused("start", thread_id="t", message="Hi"))["code"] == "conflict"
    await shared.wire.ask("delete_thread", thread_id="t")
    assert await shared.stored() == before


async def test_a_thread_of_runwires_own_goes_whole_whichever_release_wrote_it(shared, unmarked):
    with unmarked():
        await shared.sdk.threads.create(thread_id="t", graph_id="chat")
        await shared.sdk.threads.update_state("t", HI)
        await turn(shared.wire, thread_id="t")
    await turn(shared.wire, thread_id="t")
    assert "written_by_runwire" not in (await shared.sdk.threads.get_state("t"))["metadata"]

    await shared.wire.ask("delete_thread", thread_id="t")
    assert await shared.stored() == set()
    await turn(shared.wire, thread_id="t")
