"""Each model call is counted once, under the right user, day, graph and model."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import (
    ChatGeneration,
    ChatGenerationChunk,
    ChatResult,
    Generation,
    LLMResult,
)
from langgraph.types import interrupt
from langgraph_sdk import get_client

from runwire import Policy
from tests.security.handlers import by_team
from tests.security.tokens import mint
from tests.steering.actions import answer, paused
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, Usage
from tests.support.turns import settled, turn
from tests.support.waiting import Gate, eventually
from tests.usage.spending import named, reporting, spends, total, totals

ASK = ("ask", lambda state: interrupt("?") and None)


async def test_a_call_counts_with_its_cached_and_reasoning_tokens(wire_to, database):
    details = {
        "input_token_details": {"flex_cache_read": 8, "flex": 2},
        "output_token_details": {"flex_reasoning": 3, "flex": 2},
    }
    wire = await wire_to(chat_graph(named("large", "Paris.", reporting(10, 5, **details))))
    run = await turn(wire)

    counts = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    counts |= {"cached_tokens": 8, "reasoning_tokens": 3}
    heading = {"user": "local", "day": "2026-03-01", "graph": "chat", "model": "large"}
    assert await wire.ask("get_usage") == {"items": [heading | counts]}
    assert run.snapshot["usage"] == {**counts, "models": {"large": counts}}


async def test_hidden_nodes_subgraphs_and_models_inside_tools_count(wire_to):
    def look_up() -> str:
        """Ask another model."""
        return named("in a tool", "Found.", Usage(100, 0)).invoke("?").text

    model = ScriptedModel([Call("look_up"), Usage(10, 0)], ["Here.", Usage(20, 0)])
    graph = chain(("route", spends(1, "hidden")), ("agent", create_agent(model, [look_up])))
    wire = await wire_to(graph, Policy(hidden_nodes=["route"]))
    await turn(wire)
    assert await totals(wire, "model") == [(None, 30), ("hidden", 1), ("in a tool", 100)]


@pytest.mark.parametrize("sync", [False, True])
async def test_calls_that_are_kept_from_the_graphs_callbacks_count(wire_to, sync):
    apart = {"callbacks": []}
    model = named("large", Usage(1, 0))
    inner = chain(spends(10)).compile(checkpointer=False)

    def blocking(state):
        list(model.stream("?", apart))
        model.generate([[HumanMessage("?")]] * 2)
        asyncio.run(inner.ainvoke(state, apart))

    async def waiting(state):
        await model.ainvoke("?", apart)
        await model.agenerate([[HumanMessage("?")]] * 2)
        await inner.ainvoke(state, apart)

    wire = await wire_to(chain(blocking if sync else waiting))
    assert (await turn(wire)).snapshot["usage"]["total_tokens"] == await total(wire) == 13


@pytest.mark.parametrize("streams", [True, False])
async def test_openais_client_is_counted(wire_to, provider, streams):
    api = await provider(["Hello.", Usage(8, 4)])
    wire = await wire_to(chat_graph(api.model(disable_streaming=not streams)))
    await turn(wire)
    assert await totals(wire, "model") == [("local", 12)]


async def test_a_completion_model_counts_once_for_all_its_prompts(wire_to):
    class Completing(BaseLLM):
        model: str = "instruct"

        @property
        def _llm_type(self):
            return "completing"

        def _generate(self, prompts, stop=None, run_manager=None, **kwargs):
            output = {"token_usage": {"prompt_tokens": 4, "completion_tokens": 2}}
            return LLMResult(generations=[[Generation(text="A")]] * 2, llm_output=output)

    def complete(state):
        Completing().batch(["One", "Two"])

    wire = await wire_to(chain(complete))
    await turn(wire)
    assert await totals(wire, "model") == [("instruct", 6)]


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("streams", [True, False])
async def test_a_model_that_wraps_another_adds_nothing(wire_to, streams, sync):
    inner = named("inner", reporting(3, 0), "Hello.", reporting(0, 5), tags=["nostream"])

    class Wrapping(BaseChatModel):
        @property
        def _llm_type(self):
            return "wrapping"

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            return ChatResult(generations=[ChatGeneration(message=inner.invoke(messages))])

        def _stream(self, messages, stop=None, run_manager=None, **kwargs):
            return (ChatGenerationChunk(message=each) for each in inner.stream(messages))

    wire = await wire_to(chat_graph(Wrapping(disable_streaming=not streams), sync=sync))
    await turn(wire)
    assert await totals(wire, "model") == [("inner", 8)]


async def test_calls_at_the_same_time_all_count_though_their_replies_are_alike(wire_to):
    gate, reply = Gate(), reporting(3, 5)
    reply.id = "always the same"

    async def several(state):
        await asyncio.gather(*(named("large", gate, reply).ainvoke("?") for _ in range(3)))

    wire = await wire_to(chain(several))
    run = await wire.start(message="Hi")
    await gate.reached(3)
    gate.open()
    await settled(wire, run)
    assert await total(wire) == 24


async def test_what_a_cache_answers_and_what_a_node_makes_up_cost_nothing(wire_to):
    model = named("large", "Paris.", Usage(3, 5), cache=InMemoryCache())

    async def chat(state):
        reply = await model.ainvoke("?")
        return {"messages": [AIMessage("Again.", usage_metadata=reply.usage_metadata)]}

    wire = await wire_to(chain(chat))
    await turn(wire)
    await turn(wire)
    assert await total(wire) == 8


async def test_tokens_move_to_a_name_that_comes_only_with_the_last_chunk(wire_to, database):
    gate = Gate()
    reply = [reporting(7, 0), "Hello", gate, reporting(0, 2, {"model_name": "late"})]
    wire = await wire_to(chat_graph(ScriptedModel(reply)))
    run = await wire.start(message="Hi")
    await run.shows("Hello")
    assert await totals(wire, "model") == [(None, 7)]
    gate.open()
    await settled(wire, run)
    assert await totals(wire, "model") == [("late", 9)]


@pytest.mark.parametrize(
    ("given", "kept"),
    [("a\0b\ud800\n", "a\ufffdb\ufffd\ufffd"), ("😀" * 5000, "😀" * 200), (["a"], None)],
    ids=["unprintable", "long", "no text"],
)
async def test_any_name_of_a_model_can_be_stored_and_asked_for(wire_to, database, given, kept):
    async def chat(state):
        await ScriptedModel([reporting(3, 5, {"model_name": given})]).ainvoke("?")

    wire = await wire_to(chain(chat))
    await turn(wire)
    assert await totals(wire, "model", model=kept) == [(kept, 8)]


async def test_a_count_that_cannot_be_true_is_left_out(wire_to, database):
    async def chat(state):
        await named("broken", reporting(2**70, -1)).ainvoke("?")
        return await spends(3)(state)

    wire = await wire_to(chain(chat))
    await turn(wire)
    assert await totals(wire, "model") == [("large", 3)]


async def test_a_call_belongs_to_the_day_on_which_it_began(wire_to, clock, database):
    gate = Gate()
    slow = chat_node(named("large", gate, Usage(1, 0)))
    wire = await wire_to(chain(("slow", slow), ("next", spends(10)), ASK, ("last", spends(100))))
    clock.now = "2026-03-02T01:59+02:00"
    run = await wire.start(message="Hi")
    await gate.reached()
    clock.now = "2026-03-02T00:00Z"
    gate.open()
    [card] = await run.waiting()
    clock.now = "2026-03-05T09:00Z"
    await answer(wire, card, True)
    await settled(wire, run)
    assert await totals(wire, "day") == [("2026-03-01", 1), ("2026-03-02", 10), ("2026-03-05", 100)]


async def test_a_retry_and_a_fork_count_only_the_calls_that_they_make(wire_to, database):
    flaky = ScriptedModel([Usage(10, 0), ValueError("cut")], ["Two.", Usage(100, 0)])
    wire = await wire_to(chain(("first", spends(1)), ("second", chat_node(flaky))))
    failed = await turn(wire, status="failed")
    assert await total(wire) == 11
    await settled(wire, await wire.start("retry", from_run_id=failed.id))
    assert await total(wire) == 111
    await settled(wire, await wire.start("fork", from_run_id=failed.id))
    assert await total(wire) == 212


async def test_a_cancelled_call_counts_as_far_as_it_came(wire_to, database):
    wire = await wire_to(chat_graph(named("large", Usage(7, 0), "Two ", Gate())))
    run = await wire.start(message="Hi")
    await run.shows("Two ")
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")
    assert await total(wire) == 7


async def test_a_sync_call_that_outlasts_its_run_and_its_thread_counts(wire_to, database):
    gate = Gate()
    model = named("large", gate, "Late.", Usage(3, 5), disable_streaming=True)
    wire = await wire_to(chat_graph(model, sync=True))
    run = await wire.start(message="Hi")
    await gate.reached()
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")
    await wire.ask("delete_thread", thread_id=run.thread_id)
    gate.open()
    assert await eventually(lambda: total(wire)) == 8


async def test_usage_outlives_its_thread_and_a_restart(serve, open_wire, database):
    server = await serve({"chat": chain(spends(5))})
    wire = await open_wire(server)
    await wire.ask("delete_thread", thread_id=(await turn(wire)).thread_id)
    await server.restart()
    assert await total(await open_wire(server)) == 5


async def test_a_copied_thread_adds_nothing_and_a_deleted_run_takes_nothing_away(serve, open_wire):
    server = await serve({"chat": chain(spends(5))})
    wire = await open_wire(server)
    run = await turn(wire, thread_id="t")
    async with get_client(url=f"{server.url}/langgraph") as sdk:
        await sdk.threads.copy("t")
        await sdk.runs.delete("t", run.id)
    assert len((await wire.ask("list_threads"))["items"]) == 2
    assert await total(wire) == 5


async def test_a_call_in_a_graphs_factory_counts(wire_to):
    async def factory(config):
        if config["configurable"].get("thread_id") == "t":
            await named("router", Usage(1, 0)).ainvoke("?")
        return chain(spends(10)).compile()

    wire = await wire_to(factory)
    await turn(wire, thread_id="t")
    assert await totals(wire, "model") == [("large", 10), ("router", 1)]


async def test_on_a_shared_thread_whoever_lets_the_graph_run_is_charged(serve, open_wire):
    graph = chain(("before", spends(1)), ASK, ("after", spends(10)))
    server = await serve({"chat": graph}, by_team())
    ann, bob = [await open_wire(server, token=mint(name, team="blue")) for name in ("ann", "bob")]
    run, [card] = await paused(ann, thread_id="t")
    await answer(bob, card, True)
    await settled(ann, run)
    assert (await total(ann), await total(bob)) == (1, 10)
    await paused(bob, thread_id="t")
    assert (await total(ann), await total(bob)) == (1, 11)
