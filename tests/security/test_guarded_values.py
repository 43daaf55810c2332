"""What a guarded approval asks, and is told, reaches nobody who could not decide it."""

import json

import orjson
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.types import interrupt
from langgraph_sdk import get_client

from runwire import NodePolicy, Policy, ToolPolicy, User
from runwire.access.identity import ADMIN, OBSERVE, STATE_READ
from runwire.access.visibility import Exposure, View
from runwire.store import log
from tests.security.marked_agent import RAW_MODES, REFUNDS
from tests.security.tokens import mint
from tests.support.graphs import chain
from tests.support.model import Call, ScriptedModel

ASKED = "MARK_fraud_score"
TOLD = "MARK_reviewers_note"
GUARD = {"required_scope": REFUNDS}
API_MODES = ["values", "updates", "messages-tuple", "tasks", "checkpoints", "debug", "events"]


def in_a_node(question):
    def ask(state):
        interrupt(question)

    return chain(ask).compile()


def in_a_tool(question):
    @tool
    def ask() -> str:
        """Ask."""
        interrupt(question)
        return "Asked."

    return create_agent(ScriptedModel(Call("ask"), "Done."), [ask])


def in_a_task(question):
    @task
    def ask():
        interrupt(question)

    @entrypoint()
    def flow(given):
        return ask().result()

    return flow


def in_a_subgraph(question):
    return chain(("outer", in_a_node(question)))


@pytest.fixture(params=[in_a_node, in_a_tool, in_a_task, in_a_subgraph])
def build(request):
    return request.param


@pytest.fixture(params=["policy", "question"])
async def server(request, serve_with_auth, build):
    # So large that the log keeps a LangGraph API run's raw events in pieces.
    question = {"score": ASKED, "history": "." * 40_000}
    if request.param == "question":
        return await serve_with_auth({"g": build(question | GUARD)})
    policy = Policy(nodes={"ask": NodePolicy(**GUARD)})
    if build is in_a_tool:
        policy = Policy(tools={"ask": ToolPolicy(**GUARD)})
    return await serve_with_auth({"g": build(question)}, policy={"g": policy})


@pytest.fixture
async def rita(server, open_wire):
    return await open_wire(server, token=mint("rita", REFUNDS, OBSERVE, STATE_READ))


async def read_every_state(wire, thread_id):
    history = await wire.ask("get_history", thread_id=thread_id, values=True)
    for each in history["checkpoints"]:
        at = {"checkpoint_id": each["checkpoint_id"], "subgraphs": True}
        await wire.ask("get_state", thread_id=thread_id, **at)


async def test_no_mode_or_state_shows_it_to_the_owner(server, rita, open_wire):
    alice = await open_wire(server, token=mint("alice", ADMIN, REFUNDS))
    run = await alice.start(message="Pay", modes=[*RAW_MODES, "events"])
    [card] = await run.waiting()
    await read_every_state(alice, run.thread_id)
    assert ASKED in str(await rita.ask("get_state", thread_id=run.thread_id))
    await rita.ask("resume", answers={card["approval_id"]: TOLD})
    await run.completed()
    await read_every_state(alice, run.thread_id)
    await alice.ask("get_thread", thread_id=run.thread_id)
    assert "MARK" not in json.dumps(alice.received)


@pytest.mark.slow
async def test_nor_does_the_langgraph_api(server, rita, stack, open_wire):
    token = mint("alice", ADMIN, REFUNDS)
    alice = await stack.enter_async_context(
        get_client(url=f"{server.url}/langgraph", api_key=token)
    )
    await alice.threads.create(thread_id="t")
    said = {"messages": [{"type": "human", "content": "Pay"}]}
    modes = {"stream_mode": [*API_MODES, "tools"], "stream_subgraphs": True}
    heard = [part async for part in alice.runs.stream("t", "g", input=said, **modes)]
    heard += [await alice.threads.get("t"), await alice.threads.search()]
    heard.append(await alice.threads.get_state("t", subgraphs=True))
    [card] = (await rita.ask("list_approvals"))["items"]
    await rita.ask("resume", answers={card["approval_id"]: TOLD})
    wire = await open_wire(server, token=token)
    await (await wire.subscribe(card["run_id"], after=0)).completed()
    for run in await alice.runs.list("t"):
        heard += [
            part async for part in alice.runs.join_stream("t", run["run_id"], last_event_id="0")
        ]
        heard.append(await alice.runs.join("t", run["run_id"]))
    heard.append(await alice.threads.get_history("t", limit=100))
    assert "MARK" not in str([heard, wire.received])


async def test_raw_events_keep_the_questions_of_a_graph_with_no_guard(serve, open_wire):
    wire = await open_wire(await serve({"g": in_a_node(ASKED)}))
    run = await wire.start(message="Pay", modes=["updates"])
    await run.waiting()
    assert ASKED in str(run.all("updates"))
    assert ASKED in str(await wire.ask("get_state", thread_id=run.thread_id))


@pytest.mark.parametrize(
    ("policy", "question"),
    [(Policy(nodes={"ask": NodePolicy(**GUARD)}), ASKED), (Policy(), {"score": ASKED, **GUARD})],
)
def test_a_log_of_an_earlier_release_is_filtered_as_it_is_read(policy, question):
    asked = [{"value": question, "id": "1"}]
    answer = {"graph": None, "update": None, "resume": {"1": TOLD}, "goto": []}
    logged = [
        ("updates", {"__interrupt__": asked}),
        ("debug", {"payload": {"tasks": [{"interrupts": asked}]}}),
        ("events", {"event": "on_chain_start", "data": {"input": answer}}),
    ]
    events = [(mode, orjson.dumps({"value": value})) for mode, value in logged]
    [chunk] = log.encode("r", 1, events)
    shown = View(User("alice", [ADMIN]), "alice", Exposure(policy, frozenset())).lines(chunk)
    assert (shown.count(b'"seq"'), b"MARK" in shown) == (3, False)
