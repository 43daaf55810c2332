"""`threads.copy`."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError

from runwire.access.identity import OBSERVE
from runwire.graphs.checkpoints.thread_checkpoints import ThreadCheckpoints
from tests.langgraph_api.agent import APPROVE, Agent, asking, drained, noting, say, steps, texts
from tests.langgraph_api.stored import in_files, row_counts, with_deltas, with_memory
from tests.security.handlers import by_team
from tests.security.tokens import mint
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel, Usage
from tests.support.receiver import Receiver
from tests.support.turns import turn
from tests.support.versions import DELTA_CHANNEL
from tests.support.waiting import Gate
from tests.uploads.conftest import PHOTO, files_in, naming, status_of, upload, with_text


async def copy_of(sdk, thread_id):
    return (await sdk.threads.copy(thread_id))["thread_id"]


def shown(transcript):
    return [
        ([message["text"] for message in run["messages"]], len(run["siblings"]))
        for run in transcript["runs"]
    ]


@pytest.fixture
def held(monkeypatch):
    """Holds a copy once all of it is stored, and before it is revealed."""
    gate = Gate()
    copy = ThreadCheckpoints.copy

    async def holding(*arguments):
        await copy(*arguments)
        await gate.wait()

    monkeypatch.setattr(ThreadCheckpoints, "copy", holding)
    return gate


async def test_a_copy_has_the_transcript_branches_and_history_and_outlives_its_source(
    serve,
    database,
    checkpointer,
    sdk_for,
    open_wire,
    agent,
):
    server = await serve({"agent": agent.graph}, checkpointer=checkpointer)
    sdk, wire = await sdk_for(server), await open_wire(server)
    await sdk.threads.create(thread_id="t", metadata={"topic": "tea"})
    await turn(wire, "one", thread_id="t")
    second = await turn(wire, "two", thread_id="t")
    await (await wire.start("fork", from_run_id=second.id, message="deux")).ended()
    transcript = await wire.ask("get_thread", thread_id="t")
    history = await sdk.threads.get_history("t", limit=100)

    copy = await sdk.threads.copy("t")
    await sdk.threads.delete("t")

    assert copy["metadata"]["topic"] == "tea"
    copied = await wire.ask("get_thread", thread_id=copy["thread_id"])
    assert shown(copied) == shown(transcript)
    first, last = copied["runs"]
    assert (last["parent_run_id"], last["thread_id"]) == (first["run_id"], copy["thread_id"])
    other = await wire.ask("get_thread", thread_id=copy["thread_id"], branch=last["siblings"][0])
    assert shown(other)[-1] == (["two", "You said: two"], 2)
    its_history = await sdk.threads.get_history(copy["thread_id"], limit=100)
    assert [each["values"] for each in its_history] == [each["values"] for each in history]
    assert its_history[0]["metadata"]["run_id"] == last["run_id"]
    assert await sdk.runs.join(copy["thread_id"], last["run_id"]) == history[0]["values"]
    await (await wire.start("fork", from_run_id=last["run_id"], message="zwei")).ended()
    result = await sdk.runs.wait(copy["thread_id"], "agent", input=say("three"))
    assert texts(result)[::2] == ["one", "zwei", "three"]


async def test_a_source_is_not_changed_by_its_copys_turns_or_deletion(sdk, thread):
    await sdk.runs.wait(thread, "agent", input=say("one"))
    copy = await copy_of(sdk, thread)
    await sdk.runs.wait(copy, "agent", input=say("aside"))
    await sdk.threads.delete(copy)
    assert texts(await sdk.runs.wait(thread, "agent", input=say("two")))[::2] == ["one", "two"]


async def test_a_thread_with_no_run_is_copied(sdk, thread):
    assert (await sdk.threads.copy(thread))["values"] == {}


@DELTA_CHANNEL
async def test_a_copy_keeps_deltas_and_a_subgraphs_memory(
    serve,
    database,
    checkpointer,
    sdk_for,
):
    graphs = {"deltas": with_deltas(), "memory": with_memory()}
    sdk = await sdk_for(await serve(graphs, checkpointer=checkpointer))
    for graph in graphs:
        await sdk.threads.create(thread_id=graph)
        for word in "xy":
            await sdk.runs.wait(graph, graph, input={"say": word, "log": [word]})
    result = await sdk.runs.wait(await copy_of(sdk, "deltas"), "deltas", input={"log": ["z"]})
    assert result["log"] == [*"xayaza"]
    result = await sdk.runs.wait(await copy_of(sdk, "memory"), "memory", input={"say": "z"})
    assert result["heard"] == [*"xyz"]


async def test_a_copy_that_waits_has_a_question_of_its_own(
    database, sdk, thread, agent, server, open_wire
):
    [asked] = (await sdk.runs.wait(thread, "agent", input=say("email")))["__interrupt__"]
    copy = await sdk.threads.copy(thread)
    [[its_own]] = copy["interrupts"].values()
    assert (copy["status"], its_own["value"]) == ("interrupted", asked["value"])
    with pytest.raises(NotFoundError):
        await sdk.runs.create(
            copy["thread_id"], "agent", command={"resume": {asked["id"]: APPROVE}}
        )

    await sdk.runs.wait(thread, "agent", command={"resume": {asked["id"]: APPROVE}})
    assert agent.sent == ["ann"]
    assert (await sdk.threads.get(copy["thread_id"]))["status"] == "interrupted"

    wire = await open_wire(server)
    [run] = await sdk.runs.list(copy["thread_id"])
    followed = await wire.subscribe(run["run_id"], after=0)
    answer = {"resume": {its_own["id"]: APPROVE}}
    parts = await drained(sdk.runs.stream(copy["thread_id"], "agent", command=answer))
    assert texts(parts[-1].data)[-1] == "Done."
    assert agent.sent == ["ann", "ann"]
    assert await followed.ended() == await wire.ask("get_run", run_id=run["run_id"])


async def test_a_thread_whose_run_could_still_act_on_an_answer_is_not_copied(sdk, thread):
    await sdk.runs.wait(thread, "questions", input={"log": []})
    await sdk.runs.wait(thread, "questions", command={"resume": "yes"})
    with pytest.raises(ConflictError, match="a second time"):
        await sdk.threads.copy(thread)
    assert await sdk.threads.count() == 1


async def test_an_approval_whose_call_has_its_result_does_not_hinder_a_copy(sdk_for, serve):
    class Insistent(Agent):
        def _reply(self, history):
            return Call("email", {"to": f"number {len(history)}"})

    agent = Insistent()
    sdk = await sdk_for(await serve({"agent": agent.graph}))
    await sdk.runs.wait("t", "agent", input=say("email"), if_not_exists="create")
    await sdk.runs.wait("t", "agent", command={"resume": APPROVE})
    copy = await sdk.threads.copy("t")
    await sdk.runs.wait(copy["thread_id"], "agent", command={"resume": APPROVE})
    assert agent.sent == ["number 1", "number 3"]


async def test_a_failed_run_that_was_given_an_answer_is_retried_only_in_the_original(
    serve, sdk_for
):
    attempts = []

    def pay(state):
        attempts.append(1)
        raise RuntimeError

    sdk = await sdk_for(await serve({"g": steps(asking("a"), noting("b"), pay)}))
    await sdk.threads.create(thread_id="t")
    await sdk.runs.wait("t", "g", input={"log": []})
    await sdk.runs.wait("t", "g", command={"resume": "yes"}, raise_error=False)
    with pytest.raises(ConflictError, match="Fork it"):
        await sdk.runs.create(await copy_of(sdk, "t"), "g")
    assert attempts == [1]


async def test_a_guarded_question_is_as_guarded_in_a_copy(ordinary):
    sdk = await ordinary(steps(asking("pay")), {"nodes": {"pay": {"required_scope": "finance"}}})
    await sdk.runs.wait("t", "g", input=say("hi"))
    copy = await sdk.threads.copy("t")
    [[card]] = copy["interrupts"].values()
    assert card["value"]["required_scope"] == "finance"
    answer = {"resume": {card["id"]: "yes"}}
    for requester in (sdk, await sdk.of("al", "finance")):
        with pytest.raises(PermissionDeniedError):
            await requester.runs.create(copy["thread_id"], "g", command=answer)
    reviewer = await sdk.of("rita", "finance", OBSERVE)
    assert (await reviewer.runs.wait(copy["thread_id"], "g", command=answer))["log"] == ["pay=yes"]
    assert (await sdk.threads.get("t"))["status"] == "interrupted"


async def test_a_copy_of_a_shared_thread_is_the_copiers_and_has_none_of_the_makers_context(
    serve, sdk_for, open_wire
):
    def note(state, config):
        return {"note": config["configurable"].get("api_key", "none")}

    server = await serve({"g": steps(note), "asks": steps(asking("a"))}, by_team())
    ann, bob = [await sdk_for(server, mint(name, team="red")) for name in ("ann", "bob")]
    await ann.runs.wait("t", "g", input={}, context={"api_key": "hers"}, if_not_exists="create")
    copy = await copy_of(bob, "t")
    wire = await open_wire(server, token=mint("bob", team="red"))
    [run] = (await wire.ask("list_runs", thread_id=copy))["items"]
    assert run["owner"] == "bob"
    await (await wire.start("fork", from_run_id=run["run_id"])).ended()
    assert (await bob.threads.get(copy))["values"]["note"] == "none"

    await ann.runs.wait("waits", "asks", input={}, if_not_exists="create")
    with pytest.raises(PermissionDeniedError, match="Only its maker"):
        await bob.threads.copy("waits")
    with pytest.raises(NotFoundError):
        await (await sdk_for(server, mint("eve", team="blue"))).threads.copy("t")


async def test_a_thread_is_not_copied_while_its_run_executes(sdk, thread, agent):
    await sdk.runs.create(thread, "agent", input=say("story"))
    await agent.gate.reached()
    with pytest.raises(ConflictError, match="under way"):
        await sdk.threads.copy(thread)


async def test_a_copy_is_unseen_until_whole_and_leaves_nothing_if_its_source_changes(
    database, sdk, thread, server, held, open_wire
):
    await sdk.runs.wait(thread, "agent", input=say("email"))
    before = await row_counts(server)
    copying = asyncio.create_task(sdk.threads.copy(thread))
    await held.reached()
    wire = await open_wire(server)
    for command in ("list_threads", "list_runs", "list_approvals"):
        assert [each["thread_id"] for each in (await wire.ask(command))["items"]] == [thread]

    await sdk.threads.update(thread, metadata={})
    held.open()
    with pytest.raises(ConflictError, match="changed meanwhile"):
        await copying
    assert await row_counts(server) == before


async def test_a_copy_that_is_cut_off_is_erased_at_the_next_start(sdk, thread, server, monkeypatch):
    await sdk.runs.wait(thread, "agent", input=say("email"))
    before = await row_counts(server)
    copy = ThreadCheckpoints.copy

    async def dying(*arguments):
        await copy(*arguments)
        raise asyncio.CancelledError  # Nothing catches it, so the rows stay as a kill leaves them.

    monkeypatch.setattr(ThreadCheckpoints, "copy", dying)
    with pytest.raises(Exception, match="disconnected"):
        await sdk.threads.copy(thread)
    assert await row_counts(server) != before
    await server.restart()
    assert await row_counts(server) == before


async def test_a_long_thread_is_copied_in_batches(database, sdk, thread, server, monkeypatch):
    monkeypatch.setattr("runwire.runs.copying.thread_copy._RUNS_AT_ONCE", 2)
    many = [{"type": "human", "content": f"{n} " * 100} for n in range(450)]
    await sdk.runs.wait(thread, "agent", input={"messages": many})
    for word in "abcd":
        result = await sdk.runs.wait(thread, "agent", input=say(word))
    copy = await sdk.threads.copy(thread)
    assert copy["values"] == result
    assert len(await sdk.runs.list(copy["thread_id"])) == 5


async def test_a_copy_is_found_by_a_word_though_it_was_indexed_while_hidden(
    database, sdk, thread, server, held, open_wire
):
    for word in ("one", "rhubarb"):
        await sdk.runs.wait(thread, "agent", input=say(word))
    wire = await open_wire(server)

    async def found(query):
        listed = await wire.ask("list_threads", query=query)
        return [each["thread_id"] for each in listed["items"]]

    copying = asyncio.create_task(copy_of(sdk, thread))
    await held.reached()
    assert await found("rhubarb") == await found("one") == [thread]
    held.open()
    copy = await copying
    await sdk.threads.delete(thread)
    assert await found("rhubarb") == [copy]


async def test_a_copy_keeps_its_attachments(serve, database, sdk_for, open_wire):
    model = ScriptedModel("I see")
    server = await serve({"chat": chat_graph(model)})
    sdk, wire = await sdk_for(server), await open_wire(server)
    photo = await upload(wire)
    await turn(wire, with_text(naming(photo)), thread_id="t")
    copy = await copy_of(sdk, "t")
    await sdk.threads.delete("t")
    await sdk.http.post("/threads/prune", json={"thread_ids": [copy], "strategy": "keep_latest"})
    await turn(wire, "Again", thread_id=copy)
    assert files_in(model.histories[-1]) == [PHOTO]
    await sdk.threads.delete(copy)
    assert await status_of(wire, photo) == 404


async def test_a_copy_sends_no_webhook_until_it_is_used(serve, sdk_for, stack, agent):
    receiver = await stack.enter_async_context(Receiver())
    sdk = await sdk_for(await serve({"agent": agent.graph}, **receiver.settings))
    for word in ("one", "email"):
        await sdk.runs.wait("t", "agent", input=say(word), if_not_exists="create")
    copy = await copy_of(sdk, "t")
    await sdk.runs.wait(copy, "agent", command={"resume": APPROVE})
    await receiver.told("approval.decided", thread_id=copy)
    await receiver.told("run.completed", thread_id=copy)
    told = [each.verified for each in receiver.deliveries]
    of_copy = sorted(each["type"] for each in told if each["data"]["thread_id"] == copy)
    assert of_copy == ["approval.decided", "run.completed"]


async def test_a_copy_adds_no_usage(serve, sdk_for, open_wire):
    model = ScriptedModel(["Hi", Usage(10, 5)])
    graph = steps(("model", chat_graph(model)), asking("a"))
    server = await serve({"g": graph})
    sdk, wire = await sdk_for(server), await open_wire(server)
    await sdk.runs.wait("t", "g", input=say("hi"), if_not_exists="create")
    before = await wire.ask("get_usage")
    assert before["items"][0]["input_tokens"] == 10
    await sdk.runs.wait(await copy_of(sdk, "t"), "g", command={"resume": "yes"})
    assert await wire.ask("get_usage") == before


@pytest.mark.parametrize("stock", [False, True])
async def test_a_copy_is_encrypted_as_its_source_is(serve, sdk_for, sqlite_url, tmp_path, stock):
    cipher = InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    graph = steps(asking("a"), checkpointer=cipher)
    server = await serve({"g": graph}, checkpointer=sqlite_url if stock else None)
    sdk = await sdk_for(server)
    await sdk.runs.wait("t", "g", input=say("a confidence"), if_not_exists="create")
    result = await sdk.runs.wait(await copy_of(sdk, "t"), "g", command={"resume": "yes"})
    assert (texts(result), result["log"]) == (["a confidence"], ["a=yes"])
    assert not in_files(tmp_path, "a confidence")
