"""A large list is streamed whole, since this API's clients take a short page for the last."""

import aiohttp
import pytest

from runwire.langgraph_api.routes import threads
from runwire.store.paging import PAGE_BYTES
from tests.langgraph_api.agent import say
from tests.support.graphs import chain

LARGE = "x" * 60_000
MANY = PAGE_BYTES // len(LARGE) + 4


@pytest.fixture
async def server(serve):
    return await serve({"g": chain(("nothing", lambda state: {}))})


@pytest.fixture
async def large_threads(sdk):
    names = [f"t{number}" for number in range(MANY)]
    for name in names:
        await sdk.threads.create(
            thread_id=name, metadata={"note": LARGE, "last": name == names[-1]}
        )
    return names


async def test_a_search_gives_every_large_thread(database, sdk, large_threads):
    async def search(**wanted):
        return [each["thread_id"] for each in await sdk.threads.search(limit=100, **wanted)]

    assert await search() == large_threads[::-1]
    in_order = {"sort_by": "created_at", "sort_order": "asc"}
    assert await search(metadata={"last": False}, offset=1, **in_order) == large_threads[1:-1]
    assert await search(metadata={"last": True}, **in_order) == large_threads[-1:]


async def test_large_histories_runs_and_items_come_whole(sdk, thread):
    for number in range(MANY):
        await sdk.runs.wait(thread, "g", input=say("hi"), metadata={"note": LARGE})
        await sdk.store.put_item(["notes"], str(number), {"note": LARGE})
    runs = await sdk.runs.list(thread, limit=100)
    assert [run["metadata"]["note"] for run in runs] == [LARGE] * MANY
    history = await sdk.threads.get_history(thread, limit=MANY)
    assert [state["metadata"]["note"] for state in history] == [LARGE] * MANY
    found = await sdk.store.search_items(["notes"], limit=100)
    assert [item["value"]["note"] for item in found["items"]] == [LARGE] * MANY


async def test_a_list_is_read_as_it_is_sent_and_a_fault_cuts_it_visibly(
    server, http, large_threads, monkeypatch
):
    describe = threads._describe

    async def failing(call, thread_id, **options):
        if thread_id == "t0":
            raise OSError("The checkpointer is broken.")
        return await describe(call, thread_id, **options)

    monkeypatch.setattr(threads, "_describe", failing)
    async with http.post(f"{server.url}/langgraph/threads/search", json={"limit": 100}) as response:
        assert response.status == 200
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
