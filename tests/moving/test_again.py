"""An import can be killed and run again, and never takes what is somebody else's."""

import asyncio
import subprocess

import pytest
from langgraph.types import Command

from runwire.moving.importing.hold import Hold
from tests.moving.graphs import APPROVE, answer, recalling, shop, transcript
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.process import RUNWIRE
from tests.support.turns import answers, turn

GRAPH = chat_graph(ScriptedModel(recalling))


async def test_a_second_import_brings_only_what_has_changed(old, bring, serve, open_wire, database):
    done = []
    graph = shop(done)
    for thread_id in ("same", "grown", "both", "used", "deleted"):
        await old.say(graph, "Hello", thread_id=thread_id)
    await old.say(graph, "Refund", thread_id="answered")
    await bring(old.url, graph)

    server = await serve({"chat": graph})
    wire = await open_wire(server)
    await wire.ask("delete_thread", thread_id="deleted")
    for thread_id in ("both", "used", "taken"):
        await turn(wire, "Here", thread_id=thread_id)
    await server.stop()
    for thread_id in ("grown", "both", "taken", "new"):
        await old.say(graph, "There", thread_id=thread_id)
    await old.say(graph, Command(resume=APPROVE), thread_id="answered")

    again = await bring(old.url, graph)
    assert again.threads == {"unchanged": 2, "updated": 2, "deleted": 1, "left": 2, "imported": 1}
    assert "'both': Not imported. It has changed both there and here" in again.said
    assert "'taken': Not imported. Runwire has another thread with this id" in again.said
    await server.start()
    wire = await open_wire(server)
    said = {
        id_: [texts[0] for texts in await transcript(wire, id_)]
        for id_ in ("grown", "both", "taken")
    }
    assert said == {"grown": ["Hello", "There"], "both": ["Hello", "Here"], "taken": ["Here"]}
    assert (await wire.refused("get_thread", thread_id="deleted"))["code"] == "not_found"
    assert (await wire.ask("list_approvals"))["items"] == []
    assert done == ["refund A1"]


async def test_an_import_for_another_graph_does_not_replace_a_thread(old, bring, wire_to):
    await old.say(GRAPH, "Hello")
    await bring(old.url, GRAPH)
    await old.say(GRAPH, "There")
    assert (await bring(old.url, shop([]), name="shop")).threads == {"other graph": 1}
    assert await transcript(await wire_to(GRAPH)) == [["Hello", "Heard Hello"]]


@pytest.mark.parametrize("served_between", [False, True])
async def test_a_thread_that_was_cut_off_is_unseen_and_comes_whole_next_time(
    served_between, old, bring, serve, open_wire, monkeypatch, database
):
    async def store_and_die(hold, rows):
        await store(hold, rows)
        raise asyncio.CancelledError

    store = Hold.store
    await old.say(GRAPH, *"abcdefgh")
    with monkeypatch.context() as patch:
        patch.setattr(Hold, "store", store_and_die)
        with pytest.raises(asyncio.CancelledError):
            await bring(old.url, GRAPH)
    if served_between:
        server = await serve({"chat": GRAPH})
        assert (await (await open_wire(server)).ask("list_threads"))["items"] == []
        await server.stop()

    assert (await bring(old.url, GRAPH)).threads == {"imported": 1}
    wire = await open_wire(await serve({"chat": GRAPH}))
    assert [texts[0] for texts in await transcript(wire)] == [*"abcdefgh"]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["migrated_postgres_url"], indirect=True)
async def test_a_server_on_postgres_goes_on_meanwhile(old, bring, wire_to, database):
    done = []
    wire = await wire_to(shop(done))
    await old.say(shop(done), "Zebra", "Refund")
    await bring(old.url, shop(done))
    assert len((await wire.ask("list_threads", query="zebra"))["items"]) == 1
    await answer(wire, APPROVE)
    assert done == ["refund A1"]


@pytest.mark.slow
async def test_the_command_finds_the_project_as_serve_does(old, tmp_path, wire_to, sqlite_url):
    def run(*arguments):
        command = [RUNWIRE, "import", "--from", old.url, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "agent.py").write_text(
        "from langgraph.graph import MessagesState, StateGraph\n"
        "graph = StateGraph(MessagesState).add_node('chat', lambda _: {})\n"
        "graph.set_entry_point('chat')\n"
    )
    (tmp_path / "langgraph.json").write_text('{"graphs": {"chat": "./agent.py:graph"}}')
    (tmp_path / ".env").write_text(f"RUNWIRE_DATABASE={sqlite_url}\n")
    await old.say(GRAPH, "Hello")
    await old.say(GRAPH, "Hello", thread_id="x" * 300)
    assert "Give --owner or --owner-key" in run().stderr
    result = run("--graph", "chat", "--owner", "local")
    assert (result.returncode, "No client could name it" in result.stderr) == (1, True)
    assert "Imported and checked. threads: 1, runs: 1, waiting questions: 0" in result.stdout
    assert answers(await turn(await wire_to(GRAPH), "More", thread_id="t")) == ["Heard Hello, More"]
