"""A name that a policy gets wrong stops the start, or the run, before it can do harm."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import StructuredTool, tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from structlog.testing import capture_logs

from runwire import NodePolicy, Policy, ToolPolicy
from runwire.demo import GRAPHS, POLICIES
from runwire.errors import StartupError
from tests.support.graphs import chain, chat_node
from tests.support.model import Call, ScriptedModel

GUARD = ToolPolicy(required_scope="refunds")
SECRET = "For nobody's eyes"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def make_tool(ran):
    def make_tool(name):
        return StructuredTool.from_function(lambda: ran.append(name), name=name, description=name)

    return make_tool


@pytest.fixture
def run_of(serve, open_wire):
    async def run_of(graph, policy, **start):
        wire = await open_wire(await serve({"g": graph}, policy={"g": policy}))
        return await wire.start(message="Hi", **start)

    return run_of


def calling(name, tools, **options):
    return create_agent(ScriptedModel(Call(name), "Done."), tools, **options)


def classifying(name="classify"):
    return chain((name, chat_node(ScriptedModel(SECRET, tags=["internal"]))))


class Supplies(AgentMiddleware):
    """Gets its tools as the run goes, as from an MCP server."""

    def __init__(self, load):
        self.load = load

    async def awrap_model_call(self, request, handler):
        return await handler(request.override(tools=self.load()))

    async def awrap_tool_call(self, request, handler):
        [named] = [each for each in self.load() if each.name == request.tool_call["name"]]
        return await handler(request.override(tool=named))


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        (Policy(tools={"refnd": GUARD}), "no tool 'refnd'. Did you mean 'refund'?"),
        (Policy(tools={"Refund": GUARD}), "Did you mean 'refund'?"),
        (Policy(tools={"pay_back": GUARD}), "no tool 'pay_back'. If only some runs"),
        (Policy(tools={"refnd": GUARD}, optional_names={"refnd"}), "Did you mean 'refund'?"),
        (Policy(nodes={"modle": NodePolicy()}), "no node 'modle'. Did you mean 'model'?"),
        (Policy(hidden_nodes={"clasify"}), "Did you mean 'classify'?"),
        (Policy(hidden_nodes={"router"}), "no node 'router'"),
        (Policy(hidden_tags={"intrenal"}), "no tag 'intrenal'. Did you mean 'internal'?"),
        (Policy(input_keys={"mesages"}), "no input key 'mesages'. Did you mean 'messages'?"),
        (Policy(output_keys={"total"}), "no output key 'total'"),
        (Policy(nodes={"classify": NodePolicy(required_scope="refunds")}), "but never asks"),
    ],
)
async def test_a_policy_that_does_not_fit_stops_the_start(serve, make_tool, policy, said):
    inner = classifying().compile(checkpointer=False)
    graph = chain(("inner", inner), ("agent", calling("refund", [make_tool("refund")])))
    with pytest.raises(StartupError) as refused:
        await serve({"g": graph}, policy={"g": policy})
    assert str(refused.value).startswith("policy.g: ")
    assert said in str(refused.value)


def refund(state):
    interrupt("Pay it back?")


def settle(state):
    refund(state)


@pytest.mark.parametrize("guarded", ["refund", "refnd"])
@pytest.mark.parametrize("node", [refund, settle])
async def test_a_tools_guard_on_a_node_or_a_plain_function_stops_the_start(serve, node, guarded):
    with pytest.raises(StartupError, match="'refund' is a node or a plain function"):
        await serve({"g": chain(node)}, policy={"g": Policy(tools={guarded: GUARD})})


async def test_a_node_may_have_the_name_of_the_action_that_it_asks_about(run_of):
    def refund(state):
        request = {"action": "refund", "args": {}}
        interrupt([{"action_request": request, "config": {"allow_accept": True}}])

    run = await run_of(chain(refund), Policy(tools={"refund": GUARD}))
    [card] = await run.waiting()
    assert card["required_scope"] == "refunds"


async def test_the_demos_policies_fit(serve):
    await serve(GRAPHS, policy=POLICIES)


async def test_what_a_graphs_code_uses_is_found(serve, make_tool):
    by_hand = make_tool("by_hand")
    subagents = {"clerk": calling("deep", [make_tool("deep")])}
    first, second = classifying("first").compile(), classifying("second").compile()

    @task
    def weigh():
        interrupt("Sure?")

    @tool
    def delegate(to: str):
        """Run a subagent."""
        return subagents[to].invoke({"messages": []})

    def work(state):
        by_hand.invoke({})
        first.invoke(second.invoke(state))
        return StateGraph(MessagesState).add_node("built", work).add_edge(START, "built")

    @entrypoint()
    def flow(given):
        return weigh().result(), work(given), delegate.invoke("clerk")

    policy = Policy(
        tools={"by_hand": GUARD, "deep": GUARD},
        nodes={"weigh": NodePolicy(required_scope="refunds")},
        hidden_nodes={"first", "second", "built", "model"},
        hidden_tags={"internal"},
    )
    await serve({"g": flow}, policy={"g": policy})


async def test_odd_objects_in_a_graph_do_no_harm(run_of, make_tool):
    class Unbound:
        @property
        def __dict__(self):
            raise RuntimeError("outside a request")

    class Wrapper(StructuredTool):
        tool: object

    proxy = Unbound()

    def work(state):
        Wrapper(name="wrapper", args_schema={}, tool=proxy)

    await (await run_of(chain(work), Policy())).completed()


async def test_a_factorys_graph_is_checked_for_each_run(run_of):
    def factory(config):
        return classifying()

    with capture_logs() as logged:
        run = await run_of(factory, Policy(hidden_nodes={"clasify"}))
        assert (await run.ended())["error"]["code"] == "graph_error"
    [failed] = [each for each in logged if each["event"] == "run_failed"]
    assert "Did you mean 'classify'?" in str(failed["exc_info"])
    assert run.all("node") == []


@pytest.mark.parametrize(
    ("optional", "status"), [(set(), "failed"), ({"refund"}, "completed")], ids=["", "declared"]
)
async def test_a_tool_that_only_some_users_get_must_be_declared(
    run_of, make_tool, optional, status
):
    def factory(config):
        return calling("look_up", [make_tool("look_up")])

    run = await run_of(factory, Policy(tools={"refund": GUARD}, optional_names=optional))
    assert (await run.ended())["status"] == status


@pytest.mark.parametrize("guarded", ["refnd", "pay_back"])
async def test_no_tool_runs_while_a_guarded_one_has_not_turned_up(run_of, make_tool, ran, guarded):
    supplies = Supplies(lambda: [make_tool("refund")])
    run = await run_of(calling("refund", [], middleware=[supplies]), Policy(tools={guarded: GUARD}))
    assert ((await run.ended())["status"], ran) == ("failed", [])


@pytest.mark.parametrize("guarded", ["refund", "refnd"])
async def test_a_guard_on_a_plain_function_fails_the_run(run_of, ran, guarded):
    def carry_out(state):
        ran.extend(call["name"] for call in state["messages"][-1].tool_calls)

    graph = chain(("model", chat_node(ScriptedModel(Call("refund")))), carry_out)
    run = await run_of(graph, Policy(tools={guarded: GUARD}))
    assert ((await run.ended())["status"], ran) == ("failed", [])


async def test_tools_that_come_at_run_time_run_under_a_correct_policy(
    serve, open_wire, make_tool, ran
):
    supplies = Supplies(lambda: [make_tool("refund"), make_tool("look_up")])
    model = ScriptedModel(Call("look_up"), Call("refund"), "Done.")
    graph = create_agent(model, [], middleware=[supplies])
    wire = await open_wire(await serve({"g": graph}, policy={"g": Policy(tools={"refund": GUARD})}))
    # After a breakpoint, the leg that runs the tool has not seen the model's request.
    run = await wire.start(message="Hi", interrupt_before=["tools"])
    for answer in (None, None, {"decisions": [{"type": "approve"}]}):
        [card] = await run.waiting()
        await wire.ask("resume", answers={card["approval_id"]: answer})
    await run.completed()
    assert ran == ["look_up", "refund"]


@pytest.mark.parametrize(("name", "status"), [("classify", "completed"), ("clasify", "failed")])
async def test_a_node_that_comes_at_run_time_is_never_shown_by_a_slip(run_of, name, status):
    async def work(state):
        return await classifying("".join(["class", "ify"])).compile().ainvoke(state)

    run = await run_of(chain(work), Policy(hidden_nodes={name}, optional_names={name}))
    assert (await run.ended())["status"] == status
    assert (run.text, run.all("message", role="assistant")) == ("", [])
