"""A canary for each name in `graphs/langgraph_private.py`. An upgrade of LangGraph fails here."""

import ast
import asyncio
import operator
from copy import copy
from enum import Enum
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypedDict

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model, wrap_model_call, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT, JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.postgres.aio import AsyncPostgresStore
from langgraph.types import CachePolicy, Command, Send, interrupt
from langgraph_sdk import Auth, get_client
from psycopg_pool import AsyncConnectionPool

import runwire
from runwire.graphs import langgraph_private as private
from runwire.graphs.node_config import node_config
from tests.langgraph_api.stored import Deltas
from tests.support.model import Call, ScriptedModel
from tests.support.versions import DELTA_CHANNEL, before, since

THREAD = {"configurable": {"thread_id": "t"}}
NO_NOTES = {"notes": []}


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def builder(action=lambda state: {"notes": ["a"]}, **options):
    return StateGraph(Notes).add_node("a", action, **options).add_edge(START, "a")


def saved(made, **options):
    return made.compile(InMemorySaver(), **options)


async def before_its_node():
    graph = saved(builder(), interrupt_before=["a"])
    await graph.ainvoke(NO_NOTES, THREAD)
    return graph, await graph.aget_state(THREAD)


def model():
    return GenericFakeChatModel(messages=iter(["One two", "Three four"]))


class ModelStarts(BaseCallbackHandler):
    run_inline = True

    def __init__(self, observe):
        self.observe = observe
        self.seen = []

    def on_chat_model_start(self, *args, **named):
        self.seen.append(self.observe(named))


def test_no_other_module_imports_a_name_with_an_underscore():
    """The import linter sees modules, and not the names inside them."""
    importers = {
        path.name
        for path in Path(runwire.__file__).parent.rglob("*.py")
        for statement in ast.walk(ast.parse(path.read_text()))
        if isinstance(statement, ast.ImportFrom)
        if (statement.module or "").startswith(("langgraph", "langchain"))
        if any(each.name.startswith("_") for each in statement.names)
    }
    assert importers == {"langgraph_private.py"}


async def test_the_null_tasks_writes_are_applied_before_the_step():
    graph, state = await before_its_node()
    await graph.checkpointer.aput_writes(state.config, [("notes", ["x"])], private.NULL_TASK_ID)
    assert await graph.ainvoke(None, THREAD) == {"notes": ["x", "a"]}


async def test_a_failed_task_with_an_error_handler_writes_its_name():
    graph = saved(builder(lambda state: 1 / 0, error_handler=lambda state: None))
    await graph.ainvoke(NO_NOTES, THREAD, durability="sync")
    writes = [write for each in graph.checkpointer.list(THREAD) for write in each.pending_writes]
    assert (private.ERROR_SOURCE_NODE, "a") in [write[1:] for write in writes]


async def test_the_stream_in_a_nodes_config_queues_a_part():
    part = (("inner",), "tasks", "mark")

    async def queue(state):
        node_config()["configurable"][private.CONFIG_KEY_STREAM](part)

    parts = builder(queue).compile().astream(NO_NOTES, stream_mode=["tasks"], subgraphs=True)
    assert [each async for each in parts][1] == part


async def test_a_node_is_told_that_it_resumes():
    def ask(state):
        interrupt("?")
        return {"notes": [node_config()["configurable"][private.CONFIG_KEY_RESUMING]]}

    graph = saved(builder(ask))
    await graph.ainvoke(NO_NOTES, THREAD)
    assert await graph.ainvoke(Command(resume="yes"), THREAD) == {"notes": [True]}


async def test_a_question_can_be_given_any_answer_or_none():
    def ask(state):
        question = partial(interrupt, "?")
        assert interrupt("?") == "stored"
        assert private.with_answers(node_config(), ["ours"], question) == "ours"
        private.with_answers(node_config(), [], question)

    graph = saved(builder(ask))
    await graph.ainvoke(NO_NOTES, THREAD)
    assert "__interrupt__" in await graph.ainvoke(Command(resume="stored"), THREAD)


@since("langgraph", "1.2.20", "an id for each question")
async def test_questions_are_numbered_as_langgraph_numbers_them():
    graph = saved(builder(lambda state: {"notes": [interrupt(1), interrupt(2)]}))
    results = [await graph.ainvoke(given, THREAD) for given in (NO_NOTES, Command(resume="yes"))]
    [task] = graph.get_state(THREAD).tasks
    ids = [private.question_id(f"a:{task.id}", number) for number in (0, 1)]
    assert [result["__interrupt__"][0].id for result in results] == ids


async def test_each_execution_of_a_task_has_a_key_of_its_own():
    keys = []

    def ask(state):
        keys.extend(private.attempt_key(node_config()) for _ in range(2))
        interrupt("?")

    graph = saved(builder(ask))
    for given in (NO_NOTES, None):
        await graph.ainvoke(given, THREAD)
    assert keys[0] is keys[1] is not keys[2]


async def test_a_checkpoint_has_the_latest_format_and_a_sent_task_says_so_in_its_path():
    sending = builder(lambda state: interrupt("?"))
    graph = saved(sending.add_conditional_edges(START, lambda state: Send("a", state)))
    await graph.ainvoke(NO_NOTES, THREAD)
    assert (await graph.checkpointer.aget(THREAD))["v"] == private.CHECKPOINT_FORMAT
    tasks = (await graph.aget_state(THREAD)).tasks
    assert [each.path[0] == private.PUSH for each in tasks] == [True, False]


async def test_a_tasks_counter_gives_a_subgraph_its_namespace():
    seen = []
    inner = builder(lambda state: seen.append(node_config()["configurable"]["checkpoint_ns"]))

    def outer(state):
        assert private.subgraph_counter(node_config())() == 0
        private.set_subgraph_counter(node_config(), lambda: 7)
        inner.compile().invoke(state)

    await saved(builder(outer)).ainvoke(NO_NOTES, THREAD)
    assert seen[0].split("|")[1] == "7"


def test_an_error_handler_is_known_by_its_name():
    graph = builder(error_handler=lambda state: None).compile()
    assert sum(map(private.is_error_handler, graph.nodes)) == 1


async def test_a_tools_task_shows_its_call_its_arguments_and_its_middleware():
    @tool
    def lookup(order: str, runtime: ToolRuntime):
        """Look it up."""

    def agent(*middleware):
        replies = ScriptedModel(Call("lookup", {"order": "A1"}, id="c1"), "Done.")
        return create_agent(replies, [lookup], middleware=middleware)

    parts = [part async for part in agent().astream({"messages": "Hi"}, stream_mode="tasks")]
    sent = [private.sent_call_id(part["input"]) for part in parts if "input" in part]
    assert sent == [None, "c1", None]
    assert private.visible_arguments(lookup, {"order": "A1", "runtime": 0}) == {"order": "A1"}
    wrapped = agent(wrap_tool_call(lambda request, handler: handler(request)))
    plain = [private.is_plain_tool_node(each, "tools") for each in (agent(), wrapped)]
    assert plain == [True, False]


@pytest.mark.parametrize("sync", [False, True])
async def test_a_subgraph_without_checkpoints_runs_where_each_step_is_saved(sync):
    private.allow_subgraphs_without_checkpoints()
    graph = saved(builder(builder().compile(checkpointer=False)))
    call = partial(asyncio.to_thread, graph.invoke) if sync else graph.ainvoke
    assert await call(NO_NOTES, THREAD, durability="sync") == {"notes": ["a"]}


async def test_a_config_can_give_a_graph_its_saver():
    graph, state = await before_its_node()
    where = {"thread_id": "t", private.CONFIG_KEY_CHECKPOINTER: graph.checkpointer}
    assert (await builder().compile().aget_state({"configurable": where})).next == state.next


async def test_an_entrypoints_memory_and_a_tasks_result_have_these_keys():
    @task
    async def inner():
        return "inner"

    @entrypoint(checkpointer=InMemorySaver())
    async def outer(given):
        return await inner() + given

    parts = [part async for part in outer.astream("!", THREAD, stream_mode="tasks")]
    assert {private.RETURN: "inner"} in [part.get("result") for part in parts]
    assert outer.checkpointer.get(THREAD)["channel_values"][private.PREVIOUS] == "inner!"


def test_a_task_is_known_by_its_name():
    assert private.task_name(task(name="weigh")(lambda: None)) == "weigh"
    assert private.task_name(builder) is None


def test_a_state_that_is_no_object_has_one_key():
    plain = Annotated[list, operator.add]
    graph = StateGraph(plain).add_node("a", lambda state: []).add_edge(START, "a").compile()
    assert private.keys_of(graph, plain) == {private.ROOT}


def test_two_writes_to_one_key_are_wrapped():
    assert private.task_result([("a", 1), ("a", 2)]) == {"a": {private.SEVERAL_WRITES: [1, 2]}}


async def test_an_update_as_input_leaves_the_same_node_due():
    graph, _ = await before_its_node()
    editable = copy(graph)
    private.accept_any_input(editable)
    await editable.aupdate_state(THREAD, {"notes": ["x"]}, as_node=private.AS_INPUT)
    state = await graph.aget_state(THREAD)
    assert (state.values, state.next) == ({"notes": ["x"]}, ("a",))


async def test_a_copy_is_a_sibling_with_new_tasks():
    graph, before = await before_its_node()
    await graph.aupdate_state(THREAD, None, as_node=private.AS_COPY)
    after = await graph.aget_state(THREAD)
    assert after.parent_config == before.parent_config
    assert after.tasks[0].id != before.tasks[0].id


async def test_a_node_is_due_by_its_trigger():
    graph, state = await before_its_node()
    assert private.TRIGGER_PREFIX + "a" in graph.checkpointer.get(THREAD)["channel_values"]
    assert private.send_index(state.tasks[0]) is None
    assert private.state_keys(graph) == ["notes"]


async def test_a_task_says_which_send_of_a_conditional_edge_made_it():
    made = builder().add_node("b", lambda state: None)
    made.add_conditional_edges("a", lambda state: [Send("b", 1), Send("b", 2)])
    graph = saved(made, interrupt_before=["b"])
    await graph.ainvoke(NO_NOTES, THREAD)
    assert [private.send_index(each) for each in graph.get_state(THREAD).tasks] == [0, 1]
    assert [private.has_conditional_edges(graph, node) for node in "ab"] == [True, False]


async def test_an_update_from_the_cache_is_marked():
    graph = builder(cache_policy=CachePolicy()).compile(cache=InMemoryCache())
    updates = [part for _ in range(2) async for part in graph.astream(NO_NOTES)]
    assert [private.CACHED in update for update in updates] == [False, True]


async def test_a_model_calls_chunks_have_its_callbacks_key():
    async def chat(state):
        return {"notes": [await model().ainvoke("?"), await model().ainvoke("?")]}

    starts = ModelStarts(lambda named: named["metadata"])
    stream = (
        builder(chat).compile().astream(NO_NOTES, {"callbacks": [starts]}, stream_mode="messages")
    )
    keys = {private.model_call_key(metadata) async for _, metadata in stream}
    assert keys == {private.model_call_key(each) for each in starts.seen}
    assert len(keys) == 2


async def test_the_messages_stream_can_be_diverted_past_the_queue():
    diverted = []

    async def chat(state):
        enqueue = private.divert_messages(node_config(), diverted.append)
        await model().ainvoke("?")
        enqueue(diverted[0])

    stream = builder(chat).compile().astream(NO_NOTES, stream_mode="messages")
    assert [chunk.text async for chunk, _ in stream] == ["One"]
    assert "".join(chunk.text for _, _, (chunk, _) in diverted) == "One two"


def test_an_agent_its_middleware_and_its_tools_are_recognised():
    @tool
    def lookup():
        """Look it up."""

    agent = create_agent(model(), [lookup], middleware=[before_model(name="x")(lambda *_: None)])
    assert (private.is_agent(agent), private.is_agent(builder().compile())) == (True, False)
    assert [node for node in agent.nodes if private.is_middleware(node)] == ["x.before_model"]
    assert private.tools_of(agent) == {"lookup": lookup}


async def test_the_stack_tells_a_middlewares_model_call_from_the_agents():
    @wrap_model_call
    async def consult(request, handler):
        await model().ainvoke("?")
        return await handler(request)

    starts = ModelStarts(
        lambda named: (named["metadata"]["langgraph_node"], private.called_by_middleware())
    )
    agent = create_agent(model(), middleware=[consult])
    await agent.ainvoke({"messages": ["Hi"]}, {"callbacks": [starts]})
    assert starts.seen == [(private.AGENT_MODEL_NODE, True), (private.AGENT_MODEL_NODE, False)]


@since("langchain", "1.3.15", "middleware's mark on its own calls")
@before("langchain", "1.8.0", "middleware's mark on its own calls")
def test_middlewares_mark_on_a_call_is_recognised_while_langchain_has_one():
    marks = import_module("langchain.agents.middleware.internal_call_transformer")
    assert private.is_marked_internal({marks.INTERNAL_CALL_METADATA_KEY: "token"})


async def test_a_models_callback_can_see_the_tools_that_middleware_added():
    class Bindable(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    added = {"name": "pay", "parameters": {"type": "object"}}

    @wrap_model_call
    async def offer(request, handler):
        return await handler(request.override(tools=[added]))

    starts = ModelStarts(lambda named: private.offered_tools())
    agent = create_agent(Bindable(messages=iter(["One"])), middleware=[offer])
    await agent.ainvoke({"messages": ["Hi"]}, {"callbacks": [starts]})
    assert starts.seen == [[added]]


def test_a_call_for_structured_output_says_so_in_its_options():
    class Structured(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self.bind(**options)

    starts = ModelStarts(lambda named: private.asks_for_structured_output(named["options"]))
    chat = Structured(messages=iter(["One", "Two"]), callbacks=[starts])
    chat.invoke("?")
    chat.with_structured_output({"title": "Answer", "type": "object"}).invoke("?")
    assert starts.seen == [False, True]


async def test_the_postgres_saver_has_a_lock_to_drop():
    saver = AsyncPostgresSaver(AsyncConnectionPool(open=False))
    assert isinstance(saver.lock, asyncio.Lock)
    private.drop_saver_lock(saver)
    async with saver.lock, saver.lock:
        pass


async def test_the_postgres_store_leaves_no_task_once_its_batching_is_stopped():
    before = asyncio.all_tasks()
    store = AsyncPostgresStore(AsyncConnectionPool(open=False))
    [batching] = asyncio.all_tasks() - before
    private.stop_store_batching(store)
    assert batching.cancelling()


def test_the_third_and_last_vector_migration_is_the_one_that_builds_an_index():
    *kept, replaced = AsyncPostgresStore.VECTOR_MIGRATIONS
    *same, instead = private.vector_migrations("SELECT 1")
    assert "CREATE INDEX" in replaced.sql
    assert (same, instead.sql) == (kept, "SELECT 1")


def test_only_the_runtime_of_a_run_is_an_execution_runtime():
    running = private.new_server_runtime("threads.create_run", None, None, {"a": 1})
    reading = private.new_server_runtime("threads.read", None, None, None)
    assert (running.execution_runtime.context, reading.execution_runtime) == ({"a": 1}, None)


def test_the_sdk_lists_the_transports_of_clients_that_found_no_server(monkeypatch):
    original = getattr(get_client, "__wrapped__", get_client)  # A server may have replaced it.
    monkeypatch.setenv("__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT", "true")
    before = len(private.unconnected_transports(original))
    original()
    [transport] = private.unconnected_transports(original)[before:]
    assert isinstance(transport, httpx.AsyncBaseTransport)


async def test_a_node_inherits_the_heartbeat_of_the_runtime_in_the_config():
    beats = []
    where = {private.CONFIG_KEY_RUNTIME: Runtime(heartbeat=lambda: beats.append(1))}
    graph = builder(lambda state, runtime: runtime.heartbeat()).compile()
    await graph.ainvoke(NO_NOTES, {"configurable": where})
    assert beats == [1]


class Mood(Enum):
    GLAD = "glad"


def test_a_serializer_shows_its_allow_lists_and_takes_another_hook():
    stock = JsonPlusSerializer()
    strict = JsonPlusSerializer(allowed_msgpack_modules=[Mood], allowed_json_modules=[("a", "B")])
    assert private.msgpack_allowlist(stock) is True
    assert private.msgpack_allowlist(strict) == {(__name__, "Mood")}
    assert [private.allows_json_classes(each) for each in (stock, strict)] == [False, True]
    hooked = private.with_ext_hook(stock, lambda code, data: code)
    stored = stock.dumps_typed(private.DeltaSnapshot(1))
    assert hooked.loads_typed(stored) == EXT_DELTA_SNAPSHOT
    assert ("langgraph.types", "Interrupt") in private.SAFE_MSGPACK_TYPES


@DELTA_CHANNEL
async def test_a_checkpoint_that_needs_its_ancestors_says_so_and_can_be_rebuilt():
    graph = saved(StateGraph(Deltas).add_node("a", lambda _: {"log": [2]}).add_edge(START, "a"))
    await graph.ainvoke({"log": [1]}, THREAD)
    newest = await graph.checkpointer.aget_tuple(THREAD)
    assert "log" not in newest.checkpoint["channel_values"]
    assert "log" in newest.metadata[private.DELTA_COUNTERS]
    assert (await private.rebuilt_channels(graph, newest, graph.checkpointer))["log"].get() == [
        1,
        2,
    ]


def test_the_classes_in_a_states_annotations_are_found():
    class State(TypedDict):
        moods: dict[str, list[Mood]]

    graph = StateGraph(State).add_node("a", lambda state: {}).add_edge(START, "a").compile()
    assert private.annotated_classes(graph) == {(__name__, "Mood")}


def test_only_a_called_task_is_announced_with_arguments_for_its_input():
    @task
    def fetch(number):
        return number

    builder = StateGraph(dict).add_node("a", lambda state: {"got": fetch(1).result()})
    builder.add_conditional_edges(START, lambda state: Send("a", {}))
    parts = builder.compile().stream({}, stream_mode="tasks")
    called = {part["name"]: private.is_called(part) for part in parts if "input" in part}
    assert called == {"a": False, "fetch": True}


def test_an_auth_keeps_its_handlers_where_project_auth_reads_them():
    async def handler(ctx, value):
        pass

    auth = Auth()
    auth.authenticate(handler)
    auth.on(handler)
    auth.on.threads.read(handler)
    assert auth._authenticate_handler is handler
    assert (auth._global_handlers, auth._handlers) == ([handler], {("threads", "read"): [handler]})


@before("langgraph", "1.3.6", "backports")
def test_an_old_release_has_every_part_that_is_replaced():
    """What the replacements do is tested in `test_langgraph.py` and through the server."""
    for part in private._BACKPORTED:
        assert callable(getattr(*private.backported(part)))
