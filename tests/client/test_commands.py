"""A method for every command."""

import asyncio
import inspect
import re

import pytest
from typing_extensions import TypedDict

from runwire.client import Client, Refusal, Run, Watch
from runwire_protocol.commands import COMMANDS
from tests.client.graphs import asking, echoing, read
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel


class Joke(TypedDict, total=False):
    topic: str
    joke: str


def joking():
    async def refine(state):
        return {"topic": f"old {state['topic']}"}

    async def tell(state):
        return {"joke": f"A joke on {state['topic']}"}

    return chain(refine, tell, state=Joke).compile()


@pytest.fixture
async def client(serve, client_of):
    graphs = {"chat": echoing(), "ask": asking(), "joke": joking()}
    return await client_of(await serve(graphs, default_graph="chat"))


async def finished(starting):
    run = await starting
    await run.wait()
    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_method_that_takes_all_its_fields(name):
    holder = {"unsubscribe": Run, "unwatch": Watch}.get(name)
    parameters = set(inspect.signature(getattr(holder or Client, name)).parameters)
    if "page" in parameters:
        parameters |= {"limit", "cursor"}

    assert holder or set(COMMANDS[name].model_fields) <= parameters


async def test_start_carries_its_options(client):
    run = await client.start(
        input={"topic": "cats"},
        graph="joke",
        thread_id="jokes",
        metadata={"tab": 2},
        modes=("updates",),
        interrupt_before=["tell"],
    )
    envelopes = await read(run, until="interrupt")

    assert (run.thread_id, run.snapshot["metadata"]) == ("jokes", {"tab": 2})
    updates = [e["data"]["value"] for e in envelopes if e["event"] == "updates"]
    assert updates[0] == {"refine": {"topic": "old cats"}}
    assert envelopes[-1]["data"]["kind"] == "breakpoint"


async def test_run_ids_are_unguessable_and_your_own_gives_the_same_run_again(client):
    picked = await client.start("Hello")
    first = await finished(client.start("Hello", run_id="mine"))
    again = await client.start("Hello", run_id="mine")

    assert re.fullmatch("[0-9a-f]{32}", picked.run_id)
    assert await read(again) == await read(first)
    with pytest.raises(Refusal, match="conflict"):
        await client.start("Something else", run_id="mine")


async def test_a_busy_thread_refuses_a_message_unless_it_is_told_what_to_do(client):
    first = await finished(client.start("One", graph="ask"))

    with pytest.raises(Refusal) as refused:
        await client.start("Two", thread_id=first.thread_id)
    await client.start("Two", thread_id=first.thread_id, if_busy="interrupt")

    assert refused.value.code == "thread_busy"
    assert (await first.wait())["cancelled"]["reason"] == "superseded"


async def test_a_bad_answer_raises_with_the_fields_at_fault(serve, client_of):
    form = {"form_type": "pay", "title": "Pay", "fields": [{"name": "sum", "type": "currency"}]}
    client = await client_of(await serve({"ask": asking(form)}))
    run = await finished(client.start("Hello"))

    with pytest.raises(Refusal) as refused:
        await client.resume({run.approvals[0]["approval_id"]: {"approved": True, "sum": -1}})

    assert (refused.value.code, list(refused.value.fields)) == ("invalid_answer", ["sum"])


async def test_an_update_goes_in_with_the_answer(client):
    run = await finished(
        client.start(input={"topic": "a"}, graph="joke", interrupt_before=["tell"])
    )

    await client.resume({run.approvals[0]["approval_id"]: None}, update={"topic": "dogs"})

    assert (await run.wait())["output"]["joke"] == "A joke on dogs"


async def test_retry_continues_a_failed_run(serve, client_of):
    model = ScriptedModel(RuntimeError("boom"), "Better now")
    client = await client_of(await serve({"chat": chat_graph(model)}))
    failed = await finished(client.start("Hello"))

    retried = await finished(client.retry(failed.run_id))

    assert failed.status == "failed"
    assert (retried.thread_id, retried.snapshot["answer"]) == (failed.thread_id, "Better now")


async def test_a_fork_is_a_sibling_and_both_branches_can_be_read(client):
    first = await finished(client.start("One"))

    edited = await finished(client.fork(first.run_id, "Uno"))

    [head] = (await client.get_thread(first.thread_id))["runs"]
    [old] = (await client.get_thread(first.thread_id, branch=first.run_id))["runs"]
    assert (head["answer"], old["answer"]) == ("You said: Uno", "You said: One")
    assert head["siblings"] == [first.run_id, edited.run_id]


async def test_history_can_be_read_and_replayed(client):
    run = await finished(client.start(input={"topic": "cats"}, graph="joke"))
    history = await client.get_history(run.thread_id, order="asc", values=True)
    [point] = [c for c in history["checkpoints"] if c["next"] == ["tell"]]

    branch = await client.replay(run.thread_id, point["checkpoint_id"], update={"topic": "dogs"})

    assert point["values"] == {"topic": "old cats"}
    assert (await branch.wait())["output"]["joke"] == "A joke on dogs"
    state = await client.get_state(run.thread_id, checkpoint_id=point["checkpoint_id"])
    assert state["next"] == ["tell"]


async def test_state_can_be_changed(client):
    run = await finished(client.start(input={"topic": "cats"}, graph="joke"))
    head = (await client.get_state(run.thread_id))["checkpoint_id"]

    checkpoint_id = await client.update_state(
        run.thread_id, {"joke": "Mine"}, as_node="tell", expected_checkpoint_id=head
    )

    state = await client.get_state(run.thread_id)
    assert (state["checkpoint_id"], state["values"]["joke"]) == (checkpoint_id, "Mine")
    with pytest.raises(Refusal, match="conflict"):
        await client.update_state(run.thread_id, None, expected_checkpoint_id=head)


async def test_listings_are_filtered_and_paged(client):
    done = await finished(client.start("One"))
    waiting = await finished(client.start("Two", graph="ask"))

    first = await client.list_runs(limit=1)
    second = await client.list_runs(limit=1, cursor=first["cursor"])

    assert [page["items"][0]["run_id"] for page in (first, second)] == [waiting.run_id, done.run_id]
    [run] = (await client.list_runs(status="completed"))["items"]
    [thread] = (await client.list_threads(graph="ask"))["items"]
    [approval] = (await client.list_approvals(status="open"))["items"]
    assert (run["run_id"], thread["title"]) == (done.run_id, "Two")
    assert approval["approval_id"] == waiting.approvals[0]["approval_id"]
    assert [g["name"] for g in (await client.list_graphs())["items"]] == ["chat", "ask", "joke"]


async def test_a_deleted_thread_is_not_found(client):
    run = await finished(client.start("Hello"))

    await client.delete_thread(run.thread_id)

    with pytest.raises(Refusal, match="not_found"):
        await client.subscribe(run.run_id)


def nested(depth):
    return {"in": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    "metadata",
    [{"a": object()}, {"a": "\ud800"}, nested(150), nested(300)],
    ids=["object", "surrogate", "too deep for the server", "too deep to encode"],
)
async def test_what_cannot_be_sent_is_refused_and_the_client_goes_on(client, metadata):
    with pytest.raises(Refusal, match="invalid"):
        await asyncio.wait_for(client.start("Hello", metadata=metadata), 30)

    assert (await client.list_runs())["items"] == []


async def test_a_client_that_was_never_entered_says_so():
    with pytest.raises(RuntimeError, match="async with"):
        await Client().ping()
