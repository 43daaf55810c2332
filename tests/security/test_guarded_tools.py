"""A guarded tool runs only on a reviewer's decision about that call, and is asked about once."""

import itertools
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, tool
from langgraph.func import entrypoint, task
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, interrupt

from runwire import Policy, ToolPolicy
from runwire.access.identity import STATE_WRITE
from runwire.graphs.tools.asks_first import asks_first
from tests.security.marked_agent import APPROVE, REFUNDS
from tests.security.tokens import mint
from tests.support.graphs import asking_in, chain, chat_node
from tests.support.model import Call, ScriptedModel
from tests.support.versions import PER_CALL

POLICY = Policy(tools={"refund": ToolPolicy(required_scope=REFUNDS, target="{amount:mask}")})
REJECT = {"decisions": [{"type": "reject"}]}
FIFTY = Call("refund", {"amount": 50})


def edit(amount):
    action = {"name": "refund", "args": {"amount": amount}}
    return {"decisions": [{"type": "edit", "edited_action": action}]}


def inbox_request(amount):
    config = {"allow_accept": True, "allow_edit": True}
    return [{"action_request": {"action": "refund", "args": {"amount": amount}}, "config": config}]


class Bank:
    """`refund` never asks, and fails `failures` times."""

    def __init__(self):
        self.paid = []
        self.failures = 0

        @tool
        def refund(amount: int, note: str = "") -> str:
            """Pay money back."""
            if self.failures:
                self.failures -= 1
                raise ConnectionError
            self.paid.append(amount)
            return "Paid."

        self.refund = refund

    def agent(self, *calls, tools=(), **options):
        def reply(history):
            return "Done." if history[-1].type == "tool" else [*calls] or FIFTY

        return create_agent(ScriptedModel(reply), tools or [self.refund], **options)


class Desk:
    """An owner who holds the guard's scope herself, and a reviewer."""

    def __init__(self, alice, rita, run):
        self.alice, self.rita, self.run = alice, rita, run

    async def decide(self, answer):
        """Answer the run's one question, and return it as the reviewer saw it."""
        [card] = await self.run.waiting()
        [seen] = (await self.rita.ask("list_approvals", status="open"))["items"]
        answers = {card["approval_id"]: answer}
        assert (await self.alice.refused("resume", answers=answers))["code"] == "forbidden"
        await self.rita.ask("resume", answers=answers)
        return seen

    async def outcomes(self):
        snapshot = await self.run.completed()
        return [each["decision"]["outcome"] for each in snapshot["approvals"]]


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def desk_for(serve_with_auth, open_wire):
    async def desk_for(graph, policy=POLICY):
        server = await serve_with_auth({"g": graph}, policy={"g": policy})
        alice = await open_wire(server, token=mint("alice", REFUNDS, STATE_WRITE))
        rita = await open_wire(server, token=mint("rita", REFUNDS))
        return Desk(alice, rita, await alice.start(message="Refund"))

    return desk_for


@pytest.mark.parametrize(
    ("answer", "paid", "status"),
    [(APPROVE, [50], "done"), (edit(5), [5], "done"), (REJECT, [], "rejected")],
)
async def test_runwire_asks_about_a_tool_that_never_does(
    desk_for, bank, database, answer, paid, status
):
    desk = await desk_for(bank.agent())
    seen = await desk.decide(answer)
    assert (seen["kind"], seen["target"]) == ("tools", "5***")
    assert seen["value"]["action_requests"] == [{"name": "refund", "args": {"amount": 50}}]
    assert (await desk.outcomes(), bank.paid) == (["answered"], paid)
    assert [card["status"] for card in desk.run.snapshot["tools"]] == [status]


async def test_an_edit_must_fit_the_tool(desk_for, bank):
    desk = await desk_for(bank.agent())
    [card] = await desk.run.waiting()
    nack = await desk.rita.refused("resume", answers={card["approval_id"]: edit("all")})
    assert nack["code"] == "invalid_answer"


def by_hand(bank):
    return chain(("pay", lambda state: bank.refund.invoke({"amount": 50}) and {}))


def catching(bank):
    async def pay(state):
        with suppress(Exception):
            await bank.refund.ainvoke({"amount": 50})

    return chain(pay)


def raising_another_error(bank):
    def pay(state):
        try:
            bank.refund.invoke({"amount": 50})
        except Exception as error:
            raise ConnectionError from error

    builder = chain(("first", lambda state: {})).add_node(
        pay, retry_policy=RetryPolicy(initial_interval=0)
    )
    return builder.add_edge("first", "pay")


@wrap_tool_call
async def excuse(request, handler):
    try:
        return await handler(request)
    except Exception as error:
        return ToolMessage(repr(error), tool_call_id=request.tool_call["id"])


def in_a_thread(bank):
    def pay(state, config: RunnableConfig):
        with ThreadPoolExecutor() as pool:
            pool.submit(bank.refund.invoke, {"amount": 50}, config).result()

    return chain(pay)


def in_a_task(bank):
    @task
    def pay():
        return bank.refund.invoke({"amount": 50})

    @entrypoint()
    def flow(given):
        return pay().result()

    return flow


def in_a_subagent(bank, **options):
    clerk = bank.agent()

    @tool
    async def delegate() -> str:
        """Have the clerk do it."""
        return (await clerk.ainvoke({"messages": ["Refund"]}))["messages"][-1].text

    return bank.agent(Call("delegate"), tools=[delegate], **options)


def retried(bank):
    bank.failures = 1
    return bank.agent(middleware=[ToolRetryMiddleware(initial_delay=0, jitter=False)])


def under_a_retry_policy(bank):
    bank.failures = 1
    tools = ToolNode([bank.refund], handle_tool_errors=False)
    builder = chain(("model", chat_node(ScriptedModel(FIFTY))))
    builder.add_node("tools", tools, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    return builder.add_edge("model", "tools")


def calling_the_model_itself(bank):
    async def work(state):
        [call] = (await ScriptedModel(FIFTY).ainvoke("Refund")).tool_calls
        await bank.refund.ainvoke(call)

    return chain(work)


def without_checkpoints(bank):
    return chain(("inner", bank.agent(checkpointer=False)))


GRAPHS = {
    "by hand": by_hand,
    "caught": catching,
    "caught and raised as another": raising_another_error,
    "caught by middleware": lambda bank: bank.agent(middleware=[excuse]),
    "thread": in_a_thread,
    "task": in_a_task,
    "subagent": in_a_subagent,
    "subagent whose errors are caught": lambda bank: in_a_subagent(bank, middleware=[excuse]),
    "retry middleware": retried,
    "retry policy": under_a_retry_policy,
    "new call id": calling_the_model_itself,
    "no checkpoints": without_checkpoints,
}


@pytest.mark.parametrize(("answer", "paid"), [(APPROVE, [50]), (REJECT, [])], ids=["yes", "no"])
@pytest.mark.parametrize("way", GRAPHS)
async def test_it_is_asked_about_once_however_it_is_invoked(desk_for, bank, way, answer, paid):
    desk = await desk_for(GRAPHS[way](bank))
    await desk.decide(answer)
    assert (await desk.outcomes(), bank.paid) == (["answered"], paid)


async def test_it_is_refused_where_no_question_can_be_asked(desk_for, bank):
    def pay(state):
        with ThreadPoolExecutor() as pool:
            pool.submit(bank.refund.invoke, {"amount": 50}).result()

    desk = await desk_for(chain(pay))
    assert ((await desk.run.ended())["status"], bank.paid) == ("failed", [])


async def test_like_calls_side_by_side_each_need_their_own_decision(desk_for, bank):
    desk = await desk_for(bank.agent(FIFTY, FIFTY))
    first, second = await desk.run.waiting()
    await desk.rita.ask("resume", answers={first["approval_id"]: APPROVE})
    assert (await desk.run.waiting(), bank.paid) == ([second], [50])
    await desk.rita.ask("resume", answers={second["approval_id"]: REJECT})
    assert (await desk.outcomes(), bank.paid) == (["answered"] * 2, [50])


@pytest.mark.parametrize("checkpointer", [None, False])
async def test_the_question_repeats_no_other_call_of_its_node(desk_for, bank, checkpointer):
    sent = []
    email = StructuredTool.from_function(lambda: sent.append(1), name="email", description="Send")
    model = ScriptedModel([Call("email"), FIFTY, Call("refund", {"amount": 7})])
    inner = chain(("model", chat_node(model)), ("tools", ToolNode([email, bank.refund])))
    desk = await desk_for(chain(("inner", inner.compile(checkpointer=checkpointer))))
    await desk.decide(APPROVE)
    await desk.decide(APPROVE)
    await desk.run.completed()
    assert (sorted(bank.paid), sent) == ([7, 50], [1])


async def test_a_decision_is_not_for_other_arguments(desk_for, bank):
    amounts = iter([50, 90, 90])
    graph = chain(("pay", lambda state: bank.refund.invoke({"amount": next(amounts)}) and {}))
    desk = await desk_for(graph)
    await desk.decide(APPROVE)
    assert (await desk.decide(APPROVE))["target"] == "9***"
    assert (await desk.outcomes(), bank.paid) == (["withdrawn", "answered"], [90])


@pytest.mark.parametrize(
    ("varying", "is_applied"),
    [(lambda n: 50 + n, False), (lambda n: str(uuid4()), False), (lambda n: f"12:0{n}", True)],
    ids=["an amount", "an id", "a time"],
)
async def test_only_a_time_may_differ_from_what_the_reviewer_saw(
    desk_for, bank, varying, is_applied
):
    executions = itertools.count()

    def ask(state):
        bank.paid.append(interrupt({"required_scope": REFUNDS, "it": varying(next(executions))}))

    desk = await desk_for(chain(ask), Policy())
    for _ in range(2 if is_applied else 4):
        await desk.decide(True)
    await (desk.run.completed() if is_applied else desk.run.waiting())
    assert bank.paid == [True] * is_applied


async def test_an_ordinary_approval_does_not_count(desk_for, bank):
    def pay(state):
        interrupt("Sure?")
        bank.refund.invoke({"amount": 50})

    desk = await desk_for(chain(pay))
    await desk.alice.ask("resume", answers={(await desk.run.waiting())[0]["approval_id"]: True})
    assert (await desk.run.waiting())[0]["required_scope"] == REFUNDS
    assert bank.paid == []


@pytest.mark.parametrize("mode", ["batched", pytest.param("per_call", marks=PER_CALL)])
@pytest.mark.parametrize(("answer", "paid"), [(APPROVE, [50]), (edit(5), [5])])
async def test_the_middlewares_question_is_the_only_one(desk_for, bank, mode, answer, paid):
    desk = await desk_for(bank.agent(middleware=[asking_in(mode, {"refund": True})]))
    await desk.decide(answer if mode == "batched" else answer["decisions"][0])
    assert (await desk.outcomes(), bank.paid) == (["answered"], paid)


@pytest.mark.parametrize(("made", "paid"), [([50], [50]), ([90], []), ([50, 50], [50])])
async def test_an_inbox_request_covers_the_one_call_that_it_showed(desk_for, bank, made, paid):
    def pay(state):
        interrupt(inbox_request(50))
        for amount in made:
            bank.refund.invoke({"amount": amount, "note": ""})

    desk = await desk_for(chain(pay))
    await desk.decide([{"type": "accept"}])
    await (desk.run.completed() if made == paid else desk.run.waiting())
    assert bank.paid == paid


async def test_another_tool_may_ask_about_the_call_that_it_makes(desk_for, bank):
    @tool
    def settle() -> str:
        """Close a complaint."""
        interrupt(inbox_request(50))
        return bank.refund.invoke({"amount": 50})

    desk = await desk_for(bank.agent(Call("settle"), tools=[settle]))
    await desk.decide([{"type": "accept"}])
    assert (await desk.outcomes(), bank.paid) == (["answered"], [50])


async def test_a_tool_that_asks_first_keeps_its_own_question(desk_for, bank):
    @tool
    def refund(amount: int) -> str:
        """Wrap the tool of this name, as LangGraph's guide does."""
        [response] = interrupt(inbox_request(amount))
        return bank.refund.invoke(response["args"]["args"])

    desk = await desk_for(bank.agent(tools=[refund]))
    changed = [{"type": "edit", "args": {"action": "refund", "args": {"amount": 5}}}]
    assert (await desk.decide(changed))["kind"] == "value"
    assert (await desk.outcomes(), bank.paid) == (["answered"], [5])


async def test_a_tool_that_acts_before_it_asks_is_held(desk_for, bank):
    @tool
    def refund(amount: int) -> str:
        """Ask too late."""
        bank.paid.append(amount)
        return interrupt("Was that right?")

    desk = await desk_for(bank.agent(tools=[refund]))
    await desk.decide(REJECT)
    assert (await desk.outcomes(), bank.paid) == (["answered"], [])


@pytest.mark.parametrize(("declared", "questions"), [(None, [APPROVE, "yes"]), (True, ["yes"])])
async def test_a_tool_that_asks_only_sometimes_is_held(desk_for, bank, declared, questions):
    @tool
    def refund(amount: int) -> str:
        """Ask about large amounts."""
        if amount > 10:
            interrupt("So much?")
        bank.paid.append(amount)
        return "Paid."

    rule = ToolPolicy(required_scope=REFUNDS, asks_first=declared)
    desk = await desk_for(bank.agent(tools=[refund]), Policy(tools={"refund": rule}))
    for answer in questions:
        await desk.decide(answer)
    assert (await desk.outcomes(), bank.paid) == (["answered"] * len(questions), [50])


@pytest.mark.parametrize("command", ["retry", "fork", "replay"])
async def test_another_run_asks_again(desk_for, bank, command):
    bank.failures = int(command == "retry")
    desk = await desk_for(bank.agent())
    await desk.decide(APPROVE)
    await desk.run.ended()
    bank.paid.clear()
    data = {"from_run_id": desk.run.id}
    if command == "replay":
        history = await desk.alice.ask("get_history", thread_id=desk.run.thread_id)
        [due] = [each for each in history["checkpoints"] if each["next"] == ["tools"]]
        data = {"thread_id": desk.run.thread_id, "checkpoint_id": due["checkpoint_id"]}
    desk.run = await desk.alice.start(command, **data)
    await desk.decide(APPROVE)
    assert (await desk.outcomes(), bank.paid) == (["answered"], [50])


async def test_a_call_that_comes_as_input_is_asked_about(serve, open_wire, bank):
    graph = chain(("tools", ToolNode([bank.refund])))
    wire = await open_wire(await serve({"g": graph}, policy={"g": POLICY}))
    call = {"id": "c1", "name": "refund", "args": {"amount": 50}}
    run = await wire.start(
        input={"messages": [{"type": "ai", "content": "", "tool_calls": [call]}]}
    )
    assert ((await run.waiting())[0]["required_scope"], bank.paid) == (REFUNDS, [])


async def test_the_question_outlives_its_server(serve, open_wire, bank, database):
    server = await serve({"g": bank.agent()}, policy={"g": POLICY})
    run = await (await open_wire(server)).start(message="Refund")
    [card] = await run.waiting()
    await server.stop()
    wire = await open_wire(await serve({"g": bank.agent()}, policy={"g": POLICY}))
    await wire.ask("resume", answers={card["approval_id"]: APPROVE})
    await (await wire.subscribe(run.id)).completed()
    assert bank.paid == [50]


def confirm(amount):
    return interrupt(amount)


def looks_up(amount):
    logging.getLogger(__name__).info("refund")
    limit = abs(amount)
    if limit > 100:
        return "Too much."
    return "Paid." if confirm(amount) else "Declined."


def pays_small_amounts(amount):
    if amount < 10:
        return confirm.pay(amount)
    return interrupt(amount)


def asks_in_a_loop(amounts):
    return [interrupt(amount) for amount in amounts]


def asks_second(amount):
    return amount < 10 or interrupt(amount)


def pay(amount):
    return Bank().refund.invoke({"amount": amount})


def keeps_a_receipt(amount):
    receipt = pay(amount)
    return interrupt(receipt)


def pays_in_its_question(amount):
    return interrupt({"receipt": pay(amount)})


def pays_in_a_condition(amount):
    if not pay(amount):
        return "Failed."
    return interrupt(amount)


def pays_in_a_log_line(amount):
    print(pay(amount))
    return interrupt(amount)


def confirm_if_large(amount):
    if amount < 10:
        return True
    return interrupt(amount)


def lets_a_helper_skip_the_question(amount):
    return confirm_if_large(amount) and pay(amount)


def wraps_one_that_asks(amount):
    return looks_up(amount)


def pays_what_was_confirmed(order):
    if not order.strip():
        raise ValueError(order)
    return pay(confirm({"order": order.upper()}))


ASK_FIRST = [looks_up, wraps_one_that_asks, pays_what_was_confirmed]
MAY_ACT_FIRST = [
    pays_small_amounts,
    asks_in_a_loop,
    asks_second,
    keeps_a_receipt,
    pays_in_its_question,
    pays_in_a_condition,
    pays_in_a_log_line,
    lets_a_helper_skip_the_question,
]


@pytest.mark.parametrize("function", ASK_FIRST + MAY_ACT_FIRST)
def test_a_tool_asks_first_only_if_every_way_to_an_action_passes_its_question(function):
    made = StructuredTool.from_function(function, description="Refund")
    assert asks_first(made) == (function in ASK_FIRST)


def test_a_tool_that_is_a_class_may_ask_in_another_method():
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Refund"

        def _run(self, amount):
            return self._confirm(amount)

        def _confirm(self, amount):
            return interrupt(amount)

    assert asks_first(Refund())
