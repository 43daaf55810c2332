"""Assistants that users write."""

import asyncio
from uuid import uuid4

import pytest

from runwire import JwtAuth, Policy
from runwire.access.identity import STATE_READ, STATE_WRITE
from runwire.store import assistants
from tests.langgraph_api.agent import asking, steps
from tests.recovery.databases import rows
from tests.schedules.graphs import Seen, look, refusal, spy, status_of
from tests.security.handlers import signing_in
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain


async def made(sdk, graph="spy", **fields):
    return (await sdk.assistants.create(graph, **fields))["assistant_id"]


async def test_its_settings_reach_the_graph_under_the_runs_own(database, sdk):
    config = {"configurable": {"a": 1, "b": 1}, "tags": ["its"], "recursion_limit": 7}
    assistant_id = await made(sdk, config=config, metadata={"m": 1, "k": 1})

    own = {"config": {"configurable": {"b": 2}, "tags": ["own"]}, "metadata": {"k": 2}}
    seen = (await sdk.runs.wait("t", assistant_id.upper(), input={}, **own))["seen"]

    assert seen["context"] == {"a": 1, "b": 2}
    names = {"assistant_id": assistant_id, "graph_id": "spy"}
    assert seen["configurable"].items() >= {"a": 1, "b": 2, **names}.items()
    assert seen["metadata"].items() >= {"m": 1, "k": 2, **names}.items()
    assert ("own" in seen["tags"], "its" in seen["tags"]) == (True, False)
    assert seen["recursion_limit"] == 7
    assert (await sdk.runs.list("t"))[0]["assistant_id"] == assistant_id
    assert (await sdk.threads.get_state("t"))["metadata"]["assistant_id"] == assistant_id
    assert await sdk.threads.count(metadata=names) == 1
    assert not (await sdk.runs.wait("t", "spy", input={}))["seen"]["context"]
    assert await sdk.threads.count(metadata=names) == 0


async def test_an_answer_leaves_a_run_the_settings_that_it_began_with(serve, sdk_for):
    graph = chain(("ask", asking("a")[1]), look, state=Seen).compile()
    sdk = await sdk_for(await serve({"spy": graph}))
    assistant_id = await made(sdk, context={"a": 1, "b": 1})
    await sdk.runs.wait("t", assistant_id, input={}, context={"b": 2}, if_not_exists="create")
    await sdk.assistants.update(assistant_id, context={"a": 3})

    result = await sdk.runs.wait("t", assistant_id, command={"resume": "yes"})

    assert result["seen"]["context"] == {"a": 1, "b": 2}


async def test_each_change_is_a_version_and_any_can_be_the_current(database, sdk):
    client = sdk.assistants
    first = await client.create("spy", {"tags": ["x"]}, context={"a": 1}, metadata={"m": 1})
    assistant_id = first["assistant_id"]
    assert (first["name"], first["config"]) == (
        "Untitled",
        {"tags": ["x"], "configurable": {"a": 1}},
    )

    second = await client.update(assistant_id, context={"b": 2}, metadata={"n": 2}, name="Two")
    assert (second["version"], second["context"]) == (2, {"b": 2})
    assert (second["metadata"], second["config"]["tags"]) == ({"m": 1, "n": 2}, ["x"])
    back = await client.set_latest(assistant_id, 1)
    assert back == first | {"updated_at": back["updated_at"]} == await client.get(assistant_id)
    third = await client.update(assistant_id, graph_id="agent", description="Chats")
    assert (third["version"], third["graph_id"], third["context"]) == (3, "agent", {"a": 1})

    async def numbers(**wanted):
        return [each["version"] for each in await client.get_versions(assistant_id, **wanted)]

    assert await numbers() == [3, 2, 1]
    assert await numbers(offset=1, limit=1) == await numbers(metadata={"n": 2}) == [2]
    assert await status_of(client.set_latest(assistant_id, 9)) == 404
    emptied = await sdk.http.patch(f"/assistants/{assistant_id}", json={"context": {}})
    assert emptied["context"] == {}


async def test_changes_at_once_all_count_and_only_the_newest_are_kept(database, sdk, monkeypatch):
    monkeypatch.setattr(assistants, "KEPT_VERSIONS", 7)
    assistant_id = await made(sdk)
    await asyncio.gather(
        *(sdk.assistants.update(assistant_id, metadata={k: 1}) for k in "abcdefgh")
    )
    versions = await sdk.assistants.get_versions(assistant_id)
    assert [each["version"] for each in versions] == [9, 8, 7, 6, 5, 4, 3]
    assert len(versions[0]["metadata"]) == 8

    await sdk.assistants.delete(assistant_id)

    for table in ("assistants", "assistant_versions", "record_labels"):
        assert rows(database, f"SELECT * FROM runwire_{table}") == []
    assert await status_of(sdk.runs.create("t", assistant_id, input={})) == 404


async def test_a_search_has_written_ones_among_the_graphs_own(database, sdk):
    for name, graph in (("Éric 100%", "spy"), ("bea", "agent"), ("zoe", "spy")):
        await made(sdk, graph, name=name, metadata={"team": "a", "graph": graph})

    async def names(**wanted):
        return [each["name"] for each in await sdk.assistants.search(**wanted)]

    assert await names() == ["zoe", "bea", "Éric 100%", "agent", "spy", "notes"]
    assert await names(sort_by="name", sort_order="asc", offset=1, limit=3) == [
        "bea",
        "notes",
        "spy",
    ]
    assert await names(name="éRIC") == await names(name="%") == ["Éric 100%"]
    assert await names(metadata={"team": "a", "graph": "agent"}) == ["bea"]
    assert await sdk.assistants.count(graph_id="spy") == 3
    assert (await sdk.assistants.search(limit=5, response_format="object"))["next"] == "5"
    assert (await sdk.assistants.search(limit=6, response_format="object"))["next"] is None


async def test_an_id_is_taken_once_and_a_graphs_own_assistant_is_fixed(sdk):
    chosen = str(uuid4())
    first = await sdk.assistants.create("spy", assistant_id=chosen)
    assert (
        await sdk.assistants.create("agent", assistant_id=chosen, if_exists="do_nothing") == first
    )
    own = (await sdk.assistants.get("spy"))["assistant_id"]
    for request in (
        sdk.assistants.create("spy", assistant_id=chosen),
        sdk.assistants.create("spy", assistant_id=own),
        sdk.assistants.update("spy", name="Mine"),
        sdk.assistants.delete(own),
    ):
        assert await status_of(request) == 409
    assert len(await sdk.assistants.get_versions("spy")) == 1


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"graph_id": "none"}, 404, "no graph 'none'"),
        ({"context": {"thread_id": "t"}}, 403, "the server's to set"),
        ({"context": {"prompt": "x" * 2**20}}, 422, "1,048,576 bytes"),
        ({"metadata": {"list": [*range(1000)]}}, 422, "1,000 keys and list items"),
        ({"name": "a\0"}, 422, "name"),
    ],
)
async def test_a_bad_change_is_refused_and_makes_no_version(sdk, fields, status, cause):
    assistant_id = await made(sdk)
    code, message = await refusal(sdk.assistants.update(assistant_id, **fields))
    assert (code, cause in message) == (status, True), message
    assert (await sdk.assistants.get(assistant_id))["version"] == 1


async def test_it_is_its_creators_and_holds_only_what_they_could_send(start, sdk_for):
    policy = {"spy": Policy(context_keys={"tone"})}
    server = await start(JwtAuth(SECRET), policy=policy, max_assistants=1)
    al, eve = [await sdk_for(server, mint(name, STATE_READ)) for name in ("al", "eve")]
    assert await status_of(made(al, context={"model": "large"})) == 403
    assert await status_of(made(al, config={"tags": ["nostream"]})) == 403
    assistant_id = await made(al, context={"tone": "dry"})
    assert await status_of(made(al)) == 429
    assert await status_of(al.assistants.update(assistant_id, graph_id="agent")) == 403
    assert await status_of(eve.runs.wait(None, assistant_id, input={})) == 404
    assert await status_of(made(eve, assistant_id=assistant_id, if_exists="do_nothing")) == 404


async def test_a_shared_one_lends_nobody_its_writers_rights_or_threads(start, sdk_for):
    auth = signing_in()

    @auth.on.assistants
    async def share(ctx, value):
        return True

    server = await start(auth)
    ada, al = await sdk_for(server, mint("ada", STATE_WRITE)), await sdk_for(server, mint("al"))
    hiding = await made(ada, config={"tags": ["nostream"]})
    assert await status_of(al.runs.wait(None, hiding, input={})) == 403
    plain = await made(ada)
    for client, assistant_id in ((ada, plain), (al, plain), (ada, hiding)):
        await client.runs.wait(None, assistant_id, input={}, on_completion="keep")

    await ada.http.delete(f"/assistants/{plain}", params={"delete_threads": True})

    assert [await each.threads.count() for each in (ada, al)] == [1, 1]


async def test_subgraphs_are_described_by_their_namespaces(serve, sdk_for):
    outer = steps(("middle", steps(("inner", spy))))
    client = (await sdk_for(await serve({"outer": outer}))).assistants
    assert list(await client.get_subgraphs("outer")) == ["middle"]
    found = await client.get_subgraphs("outer", recurse=True)
    assert list(found) == ["middle", "middle|inner"]
    assert "topic" in found["middle|inner"]["input_schema"]["properties"]
    assert list(await client.get_subgraphs("outer", "middle")) == ["middle"]
    assert await client.get_subgraphs("outer", "nowhere") == {}
