"""Watches, lists and transcripts."""

from typing import TypedDict

import pytest
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from runwire.access.identity import STATE_WRITE
from tests.security.tokens import mint
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.turns import turn
from tests.uploads.conftest import JWT


class Topic(TypedDict):
    topic: str


class Joke(TypedDict):
    joke: str


class Draft(Topic, Joke):
    notes: str


@pytest.fixture
async def server(serve):
    write = ("write", lambda state: {"joke": "Meow."})
    graphs = {
        "chat": chat_graph(ScriptedModel(echo)),
        "ask": chain(("ask", lambda state: {"messages": [("ai", interrupt("Well?"))]})),
        "joke": chain(write, state=Draft, input_schema=Topic, output_schema=Joke),
    }
    return await serve(graphs, default_graph="chat")


async def pages(wire, command, key, **filters):
    found, cursor = [], {}
    while True:
        page = await wire.ask(command, **filters, **cursor)
        found.append([item[key] for item in page["runs" if command == "get_thread" else "items"]])
        if "cursor" not in page:
            return found
        cursor = {"cursor": page["cursor"]}


async def test_a_watch_gives_the_unfinished_runs_and_then_each_change(server, connect, database):
    wire, dashboard = await connect(server), await connect(server)
    await turn(wire)
    old = await wire.start(graph="ask", message="Hi")
    [approval] = await old.waiting()

    watch = await dashboard.watch()
    assert list(watch.runs) == [old.id]
    assert watch.runs[old.id]["approvals"][0]["approval_id"] == approval["approval_id"]

    new = await wire.start(graph="ask", message="Hi")
    assert (await watch.sees(new.id, "waiting"))["approvals"][0]["value"] == "Well?"
    await wire.ask("resume", answers={approval["approval_id"]: "Fine."})
    summary = await watch.sees(old.id, "completed")

    assert (summary["approvals"], summary["seq"]) == ([], (await old.completed())["seq"])
    assert [envelope for envelope in dashboard.received if "seq" in envelope] == []


async def test_a_watch_keeps_to_its_filters(server, connect):
    wire = await connect(server)
    by_thread, by_graph = await wire.watch(thread_id="t"), await wire.watch(graph="joke")

    await turn(wire, thread_id="other")
    chat = await turn(wire, thread_id="t")
    joke = await turn(wire, graph="joke", input={"topic": "cats"})

    for watch, run in ((by_thread, chat), (by_graph, joke)):
        await watch.sees(run.id, "completed")
        assert list(watch.runs) == [run.id]


async def test_a_watch_since_a_time_also_gives_the_runs_that_ended_after_it(
    server, connect, database
):
    wire = await connect(server)
    run = await turn(wire)

    assert list((await wire.watch(since=run.snapshot["created_at"])).runs) == [run.id]
    assert list((await wire.watch(since="2999-01-01T00:00:00+02:00")).runs) == []


async def test_unwatch_ends_that_watch_and_no_other(server, connect):
    wire = await connect(server)
    ended, kept = await wire.watch(), await wire.watch()

    await wire.unwatch(ended)
    await kept.sees((await turn(wire)).id, "completed")

    assert ended.runs == {}


async def test_lists_and_transcripts_are_paged_from_the_newest(server, connect, database):
    wire = await connect(server)
    for run_id, thread_id in zip("zaybx", "tutvt", strict=True):
        await turn(wire, f"Question {run_id}", run_id=run_id, thread_id=thread_id)

    assert await pages(wire, "list_runs", "run_id", limit=2) == [["x", "b"], ["y", "a"], ["z"]]
    assert await pages(wire, "list_runs", "run_id", limit=3, thread_id="t") == [["x", "y", "z"]]
    assert await pages(wire, "list_threads", "thread_id", limit=2) == [["t", "v"], ["u"]]
    assert await pages(wire, "get_thread", "run_id", limit=2, thread_id="t") == [["y", "x"], ["z"]]
    assert (await wire.ask("list_threads"))["items"][0]["title"] == "Question z"


async def test_a_run_that_starts_between_two_pages_shifts_nothing(server, open_wire, database):
    wire = await open_wire(server)
    for run_id in "abc":
        await turn(wire, run_id=run_id)

    cursor = (await wire.ask("list_runs", limit=2))["cursor"]
    await turn(wire)

    rest = await wire.ask("list_runs", cursor=cursor)
    assert [run["run_id"] for run in rest["items"]] == ["a"]


async def test_runs_are_listed_by_status_and_by_graph(server, connect):
    wire = await connect(server)
    done, waiting = await turn(wire), await wire.start(graph="ask", message="Hi")
    await waiting.waiting()

    assert await pages(wire, "list_runs", "run_id", status="waiting") == [[waiting.id]]
    assert await pages(wire, "list_runs", "run_id", graph="chat") == [[done.id]]
    assert await pages(wire, "list_threads", "thread_id", graph="ask") == [[waiting.thread_id]]


async def test_graphs_are_listed_with_their_open_keys(server, connect):
    wire = await connect(server)

    chat, _, joke = (await wire.ask("list_graphs"))["items"]

    assert (chat["default"], chat["chat"], joke["default"], joke["chat"]) == (1, 1, 0, 0)
    assert list(joke["input_schema"]["properties"]) == ["topic"]
    assert list(joke["output_schema"]["properties"]) == ["joke"]
    assert await pages(wire, "list_graphs", "name", limit=2) == [["chat", "ask"], ["joke"]]


@pytest.mark.parametrize(("scope", "keys"), [("", []), (STATE_WRITE, ["topic", "joke", "notes"])])
async def test_a_plain_states_keys_are_listed_for_those_who_may_set_them(
    serve, open_wire, scope, keys
):
    graph = StateGraph(Draft).add_node("write", lambda state: {}).set_entry_point("write")
    server = await serve({"plain": graph.compile()}, JWT)
    wire = await open_wire(server, token=mint("ada", scope))

    [plain] = (await wire.ask("list_graphs"))["items"]

    assert list(plain["input_schema"]["properties"]) == keys
    assert plain["input_schema"]["required"] == []


async def test_a_thread_remembers_its_graph(server, connect):
    wire = await connect(server)
    await turn(wire, graph="joke", input={"topic": "cats"}, thread_id="t")

    assert (await turn(wire, input={"topic": "dogs"}, thread_id="t")).snapshot["graph"] == "joke"
    refusal = await wire.refused("start", graph="chat", message="Hi", thread_id="t")
    assert "joke" in refusal["message"]


@pytest.mark.parametrize("listing", ["list_runs", "list_threads", "list_approvals", "list_graphs"])
async def test_a_cursor_that_the_server_never_gave_is_invalid(server, open_wire, listing):
    refusal = await (await open_wire(server)).refused(listing, cursor="nonsense\0")

    assert refusal["code"] == "invalid"
    assert "cursor" in refusal["message"]
