"""A graph gets an attachment whole, and nothing that is stored or sent has its bytes."""

import asyncio
import io
import json
import random
from base64 import b64decode, b64encode
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, TypedDict, get_args

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send, interrupt
from langgraph_sdk import get_client
from pydantic import BaseModel
from sqlalchemy import LargeBinary, func, select, type_coerce

from runwire.graphs.attachments import contents, loaded
from runwire.graphs.checkpoints.own.recent import Revived
from runwire.settings import MIB
from runwire.store import tables
from runwire_protocol.events import RawMode
from tests.security.tokens import mint
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel
from tests.support.versions import since
from tests.support.waiting import PATIENCE, Gate
from tests.uploads.conftest import (
    JWT,
    PHOTO,
    count,
    download,
    files_in,
    naming,
    query,
    upload,
    with_text,
)

ENCODED = b64encode(PHOTO).decode()
EVERY_MODE = [*get_args(RawMode), "custom"]


async def stored_beside_uploads(server):
    """The bytes of every binary column, in every table but that of the slices."""
    total = 0
    for table in tables.metadata.sorted_tables:
        for column in table.columns if table is not tables.upload_slices else ():
            if isinstance(getattr(column.type, "impl", column.type), LargeBinary):
                total += (await query(server, select(func.sum(func.length(column)))))[0][0] or 0
    return total


async def assert_stored_once(server, wire):
    assert ENCODED[:100] not in json.dumps(wire.received)
    assert await stored_beside_uploads(server) < len(PHOTO)


def sdk_of(server, stack):
    headers = {"Authorization": f"Bearer {mint('alice', 'runwire:state:read')}"}
    sdk = get_client(url=f"{server.url}/langgraph", headers=headers)
    stack.push_async_callback(sdk.aclose)
    return sdk


@pytest.fixture
def served(serve, as_user):
    """`await served(graph)` gives the server, Alice's wire, and her photo."""

    async def served(graph, **settings):
        server = await serve({"chat": graph}, JWT, **settings)
        alice = await as_user(server)
        return server, alice, await upload(alice, filename="cat.jpg")

    return served


async def test_chat_openai_sends_each_kind_to_its_provider(served, provider):
    openai = await provider("A cat")
    _, alice, photo = await served(chat_graph(openai.model()))
    sound = await upload(alice, b"ID3", "audio/mpeg")
    paper = await upload(alice, b"%PDF", "application/pdf", filename="a.pdf")
    blocks = [naming(photo), naming(sound, "audio"), naming(paper, "file")]

    snapshot = await (await alice.start(message=with_text(*blocks))).completed()

    pdf = {"file_data": "data:application/pdf;base64,JVBERg==", "filename": "a.pdf"}
    assert openai.histories[0][0]["content"] == with_text(
        {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{ENCODED}"}},
        {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}},
        {"type": "file", "file": pdf},
    )
    assert snapshot["messages"][0]["blocks"] == with_text(photo, sound, paper)


@pytest.mark.slow
async def test_a_thread_with_a_15_mb_photo_grows_the_database_by_that_once(
    chat, as_user, model, database, tmp_path
):
    async def size():
        await server.restart()  # Which empties SQLite's WAL.
        if database.startswith("sqlite"):
            return sum(path.stat().st_size for path in tmp_path.glob("runwire*"))
        return (await query(server, select(func.pg_database_size(func.current_database()))))[0][0]

    server = await chat()
    large = random.Random(2).randbytes(15 * MIB)
    before = await size()
    alice = await as_user(server)
    run = await alice.start(message=[await upload(alice, io.BytesIO(large))], modes=EVERY_MODE)
    await run.completed()
    for _ in range(5):
        turn = await alice.start(thread_id=run.thread_id, message="And now?", modes=EVERY_MODE)
        await turn.completed()

    assert files_in(model.histories[-1]) == [large]
    assert len(large) < await size() - before < 1.1 * len(large)


@pytest.mark.parametrize("checkpointer", [None, "memory://", "stock"])
async def test_it_is_whole_on_later_turns_and_on_every_branch(served, database, checkpointer):
    model = ScriptedModel("One", "Two", RuntimeError("down"), "Three")
    graph = chain(("inner", chat_graph(model)))
    checkpointer = database if checkpointer == "stock" else checkpointer
    server, alice, photo = await served(graph, checkpointer=checkpointer)

    first = await alice.start(message=with_text(photo), modes=EVERY_MODE)
    thread = {"thread_id": first.thread_id}
    await first.completed()
    await (await alice.start("fork", from_run_id=first.id)).completed()
    failed = await alice.start(**thread, message="And now?", modes=EVERY_MODE)
    assert (await failed.ended())["status"] == "failed"
    await (await alice.start("retry", from_run_id=failed.id)).completed()
    history = await alice.ask("get_history", **thread, values=True, order="asc")
    for point in history["checkpoints"][:2]:
        replay = await alice.start("replay", **thread, checkpoint_id=point["checkpoint_id"])
        assert (await replay.completed())["messages"][0]["blocks"] == with_text(photo)

    assert [files_in(each) for each in model.histories] == [[PHOTO]] * 6
    state = await alice.ask("get_state", **thread)
    assert state["values"]["messages"][0]["content"] == with_text(photo)
    await assert_stored_once(server, alice)


async def test_a_run_that_has_ended_holds_no_bytes(served, model):
    _, alice, photo = await served(chat_graph(model))
    await (await alice.start(message=[photo])).completed()

    async with asyncio.timeout(PATIENCE):
        while photo["upload_id"] in contents.CONTENTS._by_id:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_collecting_garbage_takes_a_small_share_of_the_time(served, model, monkeypatch):
    clock = SimpleNamespace(now=0)

    def collect():
        clock.now += 1

    monkeypatch.setattr(contents, "gc", SimpleNamespace(collect=collect))
    monkeypatch.setattr(contents, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(contents, "_BYTES_BETWEEN_COLLECTIONS", 1)
    monkeypatch.setattr(loaded, "CONTENTS", contents._Contents())
    _, alice, _ = await served(chat_graph(model))

    for now, collections in ((0, 1), (49, 0), (51, 1)):
        clock.now = now
        await (await alice.start(message=[await upload(alice, b"photo")])).completed()
        assert clock.now == now + collections


async def test_the_messages_kept_at_hand_of_a_long_thread_have_only_references(
    served, model, monkeypatch
):
    at_hand = []
    messages = Revived.messages
    monkeypatch.setattr(Revived, "messages", lambda self: at_hand.append(self) or messages(self))
    server, alice, photo = await served(chat_graph(model))
    many = [{"role": "user", "content": each} for each in ([photo], *"abcdefghijklmnopqrst")]
    await (await alice.start(thread_id="t", input={"messages": many})).completed()
    for _ in range(3):
        await (await alice.start(thread_id="t", message="And now?")).completed()

    assert [files_in(each) for each in model.histories] == [[PHOTO]] * 4
    assert files_in(messages(at_hand[-1])) == [None]
    await assert_stored_once(server, alice)


async def test_a_stock_checkpointer_stores_only_the_reference(served, model, tmp_path):
    url = f"sqlite:///{tmp_path}/stock.db"
    server, alice, photo = await served(chat_graph(model), checkpointer=url)
    await (await alice.start(message=[photo])).completed()
    await server.stop()

    stored = b"".join(path.read_bytes() for path in tmp_path.glob("stock*"))
    assert photo["upload_id"].encode() in stored
    assert ENCODED[:100].encode() not in stored


async def test_it_is_whole_after_a_stop_and_after_a_restart_during_a_question(served, as_user):
    gate = Gate()
    model = ScriptedModel(["Hm", gate], "A cat")

    def ask(state):
        if len(state["messages"]) > 1:
            interrupt({"this": state["messages"][0].content})

    server, alice, photo = await served(chain(("chat", chat_node(model)), ask))
    stopped = await alice.start(message=[photo])
    await stopped.shows("Hm")
    await alice.ask("cancel", run_id=stopped.id)
    await stopped.ended()
    run = await alice.start(thread_id=stopped.thread_id, message="Again")
    [approval] = await run.waiting()
    await assert_stored_once(server, alice)
    await server.restart()
    alice = await as_user(server)
    run = await alice.subscribe(run.id)
    await alice.ask("resume", answers={approval["approval_id"]: True})

    await run.completed()
    assert files_in(model.histories[1]) == [PHOTO]


class Photo(BaseModel):
    data: str


@dataclass(frozen=True)
class Job:
    photo: Photo


class Moving(MessagesState):
    bare: str
    job: Job
    sizes: Annotated[list, list.__add__]


async def test_bytes_that_a_graph_moves_elsewhere_are_still_stored_once(served):
    seen = []

    @tool
    def measure(data: str) -> int:
        """Measure a file."""
        return len(data)

    def move(state):
        data = state["messages"][0].content[0]["base64"]
        url = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        get_stream_writer()({"working_on": data})
        update = {"bare": data, "job": Job(Photo(data=data)), "messages": [HumanMessage([url])]}
        return Command(update=update, goto=[Send("look", Job(Photo(data=data)))])

    def look(job):
        interrupt("Go on?")
        return {"sizes": [measure.invoke({"data": job.photo.data})]}

    def check(state):
        url = state["messages"][1].content[0]["image_url"]["url"]
        seen.extend([state["bare"], state["job"].photo.data, url.partition("png;base64,")[2]])

    graph = chain(move, state=Moving).add_sequence([look, check])
    server, alice, photo = await served(graph)
    run = await alice.start(message=[photo], modes=EVERY_MODE)
    [approval] = await run.waiting()
    await alice.ask("resume", answers={approval["approval_id"]: True})

    assert (await run.completed())["output"]["sizes"] == [len(ENCODED)]
    assert seen == [ENCODED] * 3
    await assert_stored_once(server, alice)


async def test_a_photo_that_a_node_has_changed_stays_changed(served, model):
    def shrink(state):
        first = state["messages"][0]
        if len(state["messages"]) == 1:
            first.content[0]["base64"] = b64encode(b"small").decode()
        return {"messages": [first]}

    _, alice, photo = await served(chain(shrink, ("chat", chat_node(model))))
    run = await alice.start(message=[photo])
    await run.completed()
    await (await alice.start(thread_id=run.thread_id, message="And now?")).completed()

    assert files_in(model.histories[1]) == [b"small"]


async def test_a_tool_that_hands_the_conversation_on_stores_no_bytes(served):
    gate = Gate()

    @tool
    def hand_over(state: Annotated[dict, InjectedState], call: Annotated[str, InjectedToolCallId]):
        """Hand over."""
        result = ToolMessage("Done", tool_call_id=call)
        return Command(update={"messages": [*state["messages"], result]})

    async def hold(state):
        call = {"type": "tool_call", "name": "hand_over", "id": "c", "args": {"state": state}}
        await hand_over.ainvoke(call)
        await gate.wait()

    model = ScriptedModel(Call("hand_over", {}), "A cat")
    graph = chain(("agent", create_agent(model, [hand_over])), hold)
    server, alice, photo = await served(graph)
    run = await alice.start(message=[photo], modes=EVERY_MODE)
    await gate.reached()

    assert await count(server, tables.tool_executions) > 0
    await assert_stored_once(server, alice)
    gate.open()
    await run.completed()
    assert files_in(model.histories[1]) == [PHOTO]


def with_deltas(model):
    def add_all(messages, writes):
        for each in writes:
            messages = add_messages(messages, each)
        return messages

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(add_all)]

    return chain(("chat", chat_node(model)), state=State)


def with_a_model_for_state(model):
    class State(BaseModel):
        messages: Annotated[list, add_messages]

    return chain(("chat", lambda state: {"messages": [model.invoke(state.messages)]}), state=State)


def functional(model):
    @task
    def answer(messages):
        return model.invoke(messages)

    @entrypoint()
    def chat(given, previous=None):
        messages = [*(previous or ()), *given["messages"]]
        return [*messages, answer(messages).result()]

    return chat


TASK_RESULTS = since("langgraph", "1.2.19", "a task's result under `astream_events`")


@pytest.mark.parametrize(
    "build", [with_deltas, with_a_model_for_state, pytest.param(functional, marks=TASK_RESULTS)]
)
async def test_any_kind_of_graph_has_it_on_its_next_turn(served, model, build):
    server, alice, photo = await served(build(model))
    thread = {"thread_id": "t", "modes": EVERY_MODE}

    for content in ([photo], "And now?"):
        given = {"messages": [{"role": "user", "content": content}]}
        await (await alice.start(**thread, input=given)).completed()

    assert [files_in(each) for each in model.histories] == [[PHOTO]] * 2
    await assert_stored_once(server, alice)


async def test_an_answer_and_an_edit_can_bring_attachments_which_routing_sees(served, model):
    answers = []

    def ask(state):
        answers.append(interrupt("Your passport?"))

    def route(state):
        return "chat" if None not in files_in(state["messages"]) else END

    graph = StateGraph(MessagesState).add_node(ask).add_node("chat", chat_node(model))
    graph.add_edge(START, "ask").add_conditional_edges("ask", route)
    server, alice, photo = await served(graph)
    second, third = [await upload(alice, body) for body in (b"second", b"third")]
    run = await alice.start(message="Hi")
    [approval] = await run.waiting()
    update = {"messages": [{"role": "user", "content": [naming(second)]}]}
    await alice.ask("resume", answers={approval["approval_id"]: naming(photo)}, update=update)
    await run.completed()
    values = {"messages": [{"role": "user", "content": [naming(third)]}]}
    await alice.ask("update_state", thread_id=run.thread_id, values=values, as_node="ask")

    assert b64decode(answers[0]["base64"]) == PHOTO
    assert files_in(model.histories[0]) == [b"second"]
    assert (await alice.ask("get_state", thread_id=run.thread_id))["next"] == ["chat"]
    await assert_stored_once(server, alice)


async def test_the_langgraph_api_takes_and_gives_references(served, model, stack):
    server, alice, photo = await served(chat_graph(model))
    sdk = sdk_of(server, stack)
    thread_id = (await sdk.threads.create())["thread_id"]
    given = {"messages": [{"role": "user", "content": [naming(photo)]}]}
    modes = ["values", "updates", "messages", "debug", "events", "tasks", "checkpoints"]

    heard = [p async for p in sdk.runs.stream(thread_id, "chat", input=given, stream_mode=modes)]
    echoed = (await sdk.threads.get_state(thread_id))["values"]["messages"]
    again = {"messages": [*echoed, {"role": "user", "content": "And now?"}]}
    result = await sdk.runs.wait(thread_id, "chat", input=again)

    assert result["messages"][0]["content"] == [photo]
    assert [files_in(each) for each in model.histories] == [[PHOTO]] * 2
    assert ENCODED[:100] not in str([heard, await sdk.threads.get_history(thread_id)])
    await assert_stored_once(server, alice)


@pytest.mark.parametrize("stock", [False, True])
async def test_a_copy_of_a_thread_keeps_its_attachments_when_the_original_goes(
    served, model, stack, database, stock
):
    server, alice, photo = await served(chat_graph(model), checkpointer=database if stock else None)
    run = await alice.start(message=[photo])
    await run.completed()
    copy_id = (await sdk_of(server, stack).threads.copy(run.thread_id))["thread_id"]
    await alice.ask("delete_thread", thread_id=run.thread_id)

    await (await alice.start(thread_id=copy_id, message="And now?")).completed()

    assert files_in(model.histories[1]) == [PHOTO]
    assert await count(server, tables.uploads) == 1
    await assert_stored_once(server, alice)
    await alice.ask("delete_thread", thread_id=copy_id)
    assert await count(server) == 0


async def test_no_command_can_name_another_users_upload(chat, as_user, database):
    server = await chat()
    photo = await upload(await as_user(server, "bob"))
    alice = await as_user(server)
    run = await alice.start(message="Hi")
    thread = {"thread_id": run.thread_id}
    await run.completed()
    at = {**thread, "checkpoint_id": run.all("done")[0]["checkpoint_id"]}
    as_text = {"type": "image", "base64": f"upload:{photo['upload_id']}"}

    for block in (photo, as_text):
        values = {"messages": [{"role": "user", "content": [block]}]}
        for command, data in (
            ("start", {"message": [block]}),
            ("fork", {"from_run_id": run.id, "message": [block]}),
            ("update_state", {**thread, "values": values}),
            ("replay", {**at, "update": values}),
        ):
            assert (await alice.refused(command, **data))["code"] == "not_found"

    assert await count(server, tables.thread_uploads) == 0
    assert len((await alice.ask("list_threads"))["items"]) == 1


async def test_a_reference_that_a_graph_writes_opens_only_what_its_thread_holds(served, as_user):
    model = ScriptedModel(lambda history: history[-1].text)

    def obey(state):
        forged = {"type": "image", "upload_id": state["messages"][-1].text}
        return {"messages": [AIMessage([forged])]}

    server, alice, photo = await served(chain(("chat", chat_node(model)), obey))
    bobs = await upload(await as_user(server, "bob"), b"private")
    run = await alice.start(message=[photo, {"type": "text", "text": bobs["upload_id"]}])
    await run.completed()
    await (await alice.start(thread_id=run.thread_id, message="And now?")).completed()

    assert bobs["upload_id"] in str(model.histories[1][2].content)
    assert files_in(model.histories[1]) == [PHOTO, None]
    assert (await download(alice, bobs))[0].status == 404


async def test_a_bad_block_is_refused_with_its_cause(served, model):
    server, alice, photo = await served(chat_graph(model), max_upload_bytes_per_thread=MIB)
    paper = await upload(alice, b"%PDF", "application/pdf")

    for blocks, cause in (
        ([{"type": "image", "upload_id": "cat"}], "no upload 'cat'"),
        ([{"type": "image", "upload_id": {}}], "no upload {}"),
        ([naming(paper)], "is application/pdf"),
        ([photo, photo], "1,048,576 bytes"),
    ):
        assert cause in (await alice.refused("start", message=blocks))["message"]
    assert await count(server, tables.thread_uploads) == 0


async def test_a_graphs_cipher_covers_the_bytes_and_the_name(served, model, database):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"1" * 32)
    graph = chain(("chat", chat_node(model))).compile(InMemorySaver(serde=serde))
    server, alice, photo = await served(graph)
    await (await alice.start(message=[photo])).completed()

    columns = (tables.upload_slices.c.body, type_coerce(tables.uploads.c.about, LargeBinary))
    stored = b"".join([row[0] for each in columns for row in await query(server, select(each))])
    assert PHOTO[:20] not in stored
    assert b"cat.jpg" not in stored
    assert files_in(model.histories[0]) == [PHOTO]
    assert (await download(alice, photo, Range="bytes=5-"))[1] == PHOTO[5:]


async def test_a_thread_takes_only_uploads_that_have_its_graphs_key(serve, as_user, model, stack):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"1" * 32)
    secret = chain(("chat", chat_node(model))).compile(InMemorySaver(serde=serde))
    server = await serve({"secret": secret, "open": chat_graph(model)}, JWT)
    alice = await as_user(server)
    encrypted, clear = await upload(alice), await upload(alice, graph="open")
    sdk = sdk_of(server, stack)

    for graph, right, wrong in (("secret", encrypted, clear), ("open", clear, encrypted)):
        refusal = await alice.refused("start", graph=graph, message=[wrong])
        assert f"another cipher than {graph!r}" in refusal["message"]
        await (await alice.start(graph=graph, message=[right])).completed()
        no_graph_yet = (await sdk.threads.create())["thread_id"]
        given = {"messages": [{"role": "user", "content": [right]}]}
        await sdk.crons.create_for_thread(no_graph_yet, graph, schedule="0 0 1 1 *", input=given)

    assert await count(server, tables.thread_uploads) == 4
