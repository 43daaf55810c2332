"""Going on from any branch, and what a transcript says of retries and replays."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from runwire.access.identity import STATE_READ, STATE_WRITE
from runwire.demo import GRAPHS, POLICIES
from runwire.store.paging import PAGE_BYTES
from tests.security.tokens import mint
from tests.steering.graphs import notes, steps
from tests.steering.test_branches import before, branch, line
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.turns import turn
from tests.support.waiting import Gate
from tests.uploads.conftest import JWT


async def test_a_turn_follows_the_run_that_it_names_on_any_branch(serve, open_wire, database):
    model = ScriptedModel(echo)
    wire = await open_wire(await serve({"chat": chat_graph(model)}))
    old = await turn(wire, "Old", thread_id="t")
    await branch(wire, "fork", from_run_id=old.id, message="New")

    fields = {"thread_id": "t", "after_run_id": old.id, "run_id": "next", "message": "Next"}
    await branch(wire, "start", **fields)
    await wire.ask("start", **fields)

    assert [each.text for each in model.histories[-1]] == ["Old", "You said: Old", "Next"]
    assert await line(wire) == [old.id, "next"]


async def test_only_a_turn_after_the_latest_run_can_wait_in_the_queue(serve, open_wire, database):
    gate = Gate()
    wire = await open_wire(await serve({"chat": chat_graph(ScriptedModel("A", "B", [gate], "C"))}))
    elsewhere = await turn(wire, "Elsewhere")
    old = await turn(wire, "Old", thread_id="t")
    busy = await wire.start("fork", from_run_id=old.id)
    await gate.reached()
    fields = {"thread_id": "t", "message": "Next", "if_busy": "enqueue"}

    queued = await wire.start(**fields, after_run_id=busy.id)

    for after, code in [(old, "thread_busy"), (busy, "conflict"), (elsewhere, "not_found")]:
        assert (await wire.refused("start", **fields, after_run_id=after.id))["code"] == code
    assert await line(wire) == [busy.id, queued.id]


async def test_a_failed_turn_names_its_retry_on_another_branch(serve, open_wire, database):
    wire = await open_wire(await serve({"chat": chat_graph(ScriptedModel(OSError(), "A", "B"))}))
    failed = await wire.start(thread_id="t", message="One")
    await failed.ended()
    later = await turn(wire, "Two", thread_id="t")

    async def retries():
        runs = (await wire.ask("get_thread", thread_id="t", branch=later.id))["runs"]
        return [run.get("retried_as") for run in runs]

    assert await retries() == [None, None]
    retry = await branch(wire, "retry", from_run_id=failed.id)
    assert await retries() == [retry.id, None]


async def test_a_fork_of_an_edited_replay_repeats_the_edit(serve, open_wire, database):
    server = await serve(GRAPHS, JWT, policy=POLICIES)
    wire = await open_wire(server, token=mint("ada", STATE_READ, STATE_WRITE))
    await branch(wire, "start", thread_id="t", graph="joke", input={"topic": "cats"})
    point = await before(wire, "generate_joke")
    replayed = await branch(wire, "replay", **point, update={"topic": "tax"})

    again = await branch(wire, "fork", from_run_id=replayed.id)

    assert "a joke about tax," in again.snapshot["answer"]
    [shown] = (await wire.ask("get_thread", thread_id="t"))["runs"]
    assert (shown["edits"], len(shown["siblings"])) == ({"topic": "tax"}, 3)
    plain = await open_wire(server, token=mint("ada"))
    assert (await plain.ask("get_thread", thread_id="t"))["runs"][0]["edits"] == {}
    assert (await plain.refused("fork", from_run_id=again.id))["code"] == "forbidden"


async def test_an_edits_large_integer_is_shown_as_a_string(wire_to):
    wire = await wire_to(steps(notes("note")))
    await branch(wire, "start", thread_id="t", input={"notes": []})
    await branch(wire, "replay", **await before(wire, "note"), update={"notes": [2**60 + 1]})

    [shown] = (await wire.ask("get_thread", thread_id="t"))["runs"]
    assert shown["edits"] == {"notes": [str(2**60 + 1)]}


async def test_large_edits_fill_a_page_of_a_transcript(wire_to):
    class State(TypedDict):
        draft: str

    def discard(state):
        return {"draft": ""}

    wire = await wire_to(StateGraph(State).add_node(discard).add_edge(START, "discard").compile())
    replays, edit = [], {"draft": "x" * (PAGE_BYTES // 2)}
    for _ in range(3):
        await branch(wire, "start", thread_id="t", input={"draft": ""})
        [_, due] = (await wire.ask("get_history", thread_id="t", limit=2))["checkpoints"]
        point = {"thread_id": "t", "checkpoint_id": due["checkpoint_id"]}
        replays.append(await branch(wire, "replay", **point, update=edit))

    page = await wire.ask("get_thread", thread_id="t")
    assert [run["run_id"] for run in page["runs"]] == [run.id for run in replays[1:]]
    [first] = (await wire.ask("get_thread", thread_id="t", cursor=page["cursor"]))["runs"]
    assert (first["run_id"], first["edits"]) == (replays[0].id, edit)
