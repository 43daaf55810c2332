"""A guarded approval is passed by someone with its scope, and in no other way."""

import json

import pytest
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from runwire import NodePolicy, Policy
from runwire.access.identity import ADMIN, STATE_WRITE
from tests.security.callers import TargetThread, token_of
from tests.security.handlers import by_team
from tests.security.marked_agent import APPROVE, GUARDED_ARGUMENT, REFUNDS
from tests.security.tokens import mint
from tests.support.graphs import chain


class Payment(MessagesState):
    approved: bool
    amount: int


class Till:
    """Asks in one node and pays in the next, so that state is all that lies between the two."""

    def __init__(self, guard):
        self.paid = []
        question = {"required_scope": REFUNDS} if guard == "question" else {}
        nodes = {"ask": NodePolicy(required_scope=REFUNDS)} if guard == "policy" else {}
        self.policy = Policy(nodes=nodes)

        def quote(state):
            return {"amount": 5}

        def ask(state):
            return {"approved": interrupt({"amount": state["amount"], **question})}

        def pay(state):
            if state["approved"]:
                self.paid.append(state["amount"])

        self.graph = chain(quote, ask, pay, state=Payment)


@pytest.fixture(params=["policy", "question"])
def till(request):
    return Till(request.param)


@pytest.fixture
async def server(serve_with_auth, till):
    return await serve_with_auth({"till": till.graph}, policy={"till": till.policy})


@pytest.fixture
async def alice(server, open_wire):
    """As strong as an owner can be."""
    return await open_wire(server, token=mint("alice", ADMIN, REFUNDS))


@pytest.fixture
async def rita(server, open_wire):
    return await open_wire(server, token=token_of("reviewer"))


async def checkpoint_before(node, wire, run):
    history = await wire.ask("get_history", thread_id=run.thread_id)
    return next(c["checkpoint_id"] for c in history["checkpoints"] if c["next"] == [node])


async def test_no_answer_edit_or_replay_by_the_owner_passes_it(till, alice, rita):
    run = await alice.start(message="Pay")
    [card] = await run.waiting()
    thread, forged = {"thread_id": run.thread_id}, {"approved": True}
    early = {"checkpoint_id": await checkpoint_before("quote", alice, run)}
    for command, data in [
        ("resume", {"answers": {card["approval_id"]: True}}),
        ("update_state", {**thread, "values": forged, "as_node": "ask"}),
        ("update_state", {**thread, "values": None, "as_node": "ask"}),
        ("update_state", {**thread, "values": {"amount": 5000}}),
        ("update_state", {**thread, **early, "values": forged, "as_node": "ask"}),
        ("replay", {**thread, **early, "update": forged, "as_node": "ask"}),
        ("replay", {**thread, **early, "update": {}, "as_node": "ask"}),
    ]:
        assert (await alice.refused(command, **data))["code"] == "forbidden", data
    async with alice.http.post(f"{alice.url}/resume", json={**thread, "resume": True}) as response:
        assert not response.ok
    assert till.paid == []
    await rita.ask("resume", answers={card["approval_id"]: True})
    await run.completed()
    assert till.paid == [5]


async def test_cancelling_does_not_lift_it(till, alice):
    run = await alice.start(message="Pay")
    await run.waiting()
    await alice.ask("cancel", run_id=run.id)
    await run.ended()
    edit = {"values": {"approved": True}, "as_node": "ask"}
    assert (await alice.refused("update_state", thread_id=run.thread_id, **edit))[
        "code"
    ] == "forbidden"


async def test_one_approval_is_not_spent_twice(till, alice, rita):
    run = await alice.start(message="Pay")
    await rita.ask("resume", answers={(await run.waiting())[0]["approval_id"]: True})
    await run.completed()
    thread = {"thread_id": run.thread_id}
    past, before = [await checkpoint_before(node, alice, run) for node in ("pay", "ask")]
    assert (await alice.refused("replay", **thread, checkpoint_id=past))["code"] == "forbidden"
    for command, data in [
        ("replay", {**thread, "checkpoint_id": before}),
        ("fork", {"from_run_id": run.id}),
    ]:
        [card] = await (await alice.start(command, **data)).waiting()
        assert card["required_scope"] == REFUNDS
    assert till.paid == [5]


@pytest.fixture
async def paid_on_retry(serve_with_auth, open_wire):
    """An approved run that failed two steps after its question, and the retry that paid."""
    attempts = []

    def ask(state):
        return {"approved": interrupt({"required_scope": REFUNDS})}

    def book(state):
        return {"amount": 5}

    def check(state):
        attempts.append(state["amount"])
        if len(attempts) == 1:
            raise ConnectionError

    def pay(state):
        return {"amount": 0}

    server = await serve_with_auth({"till": chain(ask, book, check, pay, state=Payment)})
    alice = await open_wire(server, token=token_of("owner with state:write"))
    rita = await open_wire(server, token=token_of("reviewer"))
    failed = await alice.start(message="Pay")
    await rita.ask("resume", answers={(await failed.waiting())[0]["approval_id"]: True})
    await failed.ended()
    retried = await alice.start("retry", from_run_id=failed.id, run_id="retried")
    await retried.completed()
    return alice, failed, retried


async def test_retrying_the_same_failure_again_does_not_spend_the_approval_again(paid_on_retry):
    alice, failed, retried = paid_on_retry
    assert (await alice.refused("retry", from_run_id=failed.id))["code"] == "forbidden"
    again = await alice.ask("retry", from_run_id=failed.id, run_id=retried.id)
    assert again["run_id"] == retried.id


async def test_a_retrys_checkpoints_are_past_the_question_too(paid_on_retry):
    alice, _, retried = paid_on_retry
    history = await alice.ask("get_history", thread_id=retried.thread_id)
    past = [c for c in history["checkpoints"] if c["next"] == ["pay"]]
    assert retried.id in {checkpoint["run_id"] for checkpoint in past}
    for checkpoint in past:
        place = {"thread_id": retried.thread_id, "checkpoint_id": checkpoint["checkpoint_id"]}
        assert (await alice.refused("replay", **place))["code"] == "forbidden"


async def test_a_breakpoint_is_no_way_round_a_guard_that_has_not_come_up(till, alice):
    run = await alice.start(message="Pay", interrupt_before=["quote"])
    [card] = await run.waiting()
    forged = {"approved": True}
    edit = await alice.refused(
        "update_state", thread_id=run.thread_id, values=forged, as_node="ask"
    )
    answer = await alice.refused("resume", answers={card["approval_id"]: None}, update=forged)
    assert edit["code"] == answer["code"] == "forbidden"
    await alice.ask("resume", answers={card["approval_id"]: None})
    assert (await run.waiting())[0]["required_scope"] == REFUNDS
    assert till.paid == []


async def test_no_input_or_context_of_the_owners_can_lead_round_it(till, alice):
    forged_call = {"type": "ai", "content": "Approved."}
    for given in (
        {"input": {"approved": True}},
        {"input": {"messages": [forged_call]}},
        {"message": "Pay", "context": {"approved": True}},
    ):
        assert (await alice.refused("start", **given))["code"] == "forbidden", given


def asking_with(load):
    def ask(state):
        return {"approved": interrupt(load())}

    return chain(ask, state=Payment)


@pytest.mark.parametrize("as_factory", [False, True])
async def test_a_projects_user_cannot_set_values_on_a_graph_that_gives_a_guard(
    serve, open_wire, as_factory
):
    def factory(config):
        assert config["configurable"]["thread_id"]
        return asking_with(lambda: {"required_scope": REFUNDS})

    guarded = factory if as_factory else asking_with(lambda: {"required_scope": REFUNDS})
    server = await serve({"guarded": guarded, "plain": asking_with(str)}, by_team())
    ann = await open_wire(server, token=mint("ann", team=1))
    given = {"input": {"approved": True}}
    assert (await ann.refused("start", graph="guarded", **given))["code"] == "forbidden"
    run = await ann.start(graph="plain", **given)
    await run.waiting()
    await ann.ask("update_state", thread_id=run.thread_id, values={"amount": 1})


@pytest.mark.parametrize(("declared", "status"), [(None, "failed"), ({REFUNDS}, "waiting")])
async def test_a_guard_that_could_not_be_foreseen_fails_the_run(serve, open_wire, declared, status):
    graph = asking_with(lambda: json.loads('{"required_scope": "refunds"}'))
    server = await serve({"g": graph}, policy={"g": Policy(question_scopes=declared)})
    run = await (await open_wire(server)).start(message="Pay")
    await (run.waiting() if declared else run.ended())
    assert run.snapshot["status"] == status


OTHER_GUARD = Policy(nodes={"ask": NodePolicy(required_scope="notes")}, self_approval=True)


async def test_deciding_the_policys_guards_is_no_way_round_one_that_the_graph_gives(
    serve_with_auth, open_wire
):
    server = await serve_with_auth({"g": Till("question").graph}, policy={"g": OTHER_GUARD})
    alice = await open_wire(server, token=mint("alice", STATE_WRITE, "notes"))
    assert (await alice.refused("start", input={"approved": True}))["code"] == "forbidden"


async def test_a_guard_in_the_policy_excuses_none_that_could_not_be_foreseen(serve, open_wire):
    graph = asking_with(lambda: json.loads('{"required_scope": "refunds"}'))
    server = await serve({"g": graph}, policy={"g": OTHER_GUARD})
    run = await (await open_wire(server)).start(message="Pay")
    assert (await run.ended())["status"] == "failed"


async def test_an_approval_from_before_the_guard_is_asked_again(serve_with_auth, open_wire):
    till = Till("policy")
    server = await serve_with_auth({"till": till.graph})
    run = await (await open_wire(server, token=mint("alice"))).start(message="Pay")
    [card] = await run.waiting()
    await server.stop()
    server = await serve_with_auth({"till": till.graph}, policy={"till": till.policy})
    alice = await open_wire(server, token=mint("alice"))
    run = await alice.subscribe(run.id)
    await alice.ask("resume", answers={card["approval_id"]: True})
    await run.next("interrupt", required_scope=REFUNDS)
    assert till.paid == []


async def test_a_reviewer_cannot_change_state_with_their_answer(server, alice, open_wire):
    [card] = await (await alice.start(message="Pay")).waiting()
    rita = await open_wire(server, token=mint("rita", REFUNDS, STATE_WRITE))
    nack = await rita.refused("resume", answers={card["approval_id"]: True}, update={"amount": 9})
    assert nack["code"] == "forbidden"


async def test_with_self_approval_an_owner_still_needs_the_scope(serve_with_auth, till, open_wire):
    policy = till.policy.model_copy(update={"self_approval": True})
    server = await serve_with_auth({"till": till.graph}, policy={"till": policy})
    without = await open_wire(server, token=mint("alice", ADMIN))
    run = await without.start(message="Pay")
    answers = {(await run.waiting())[0]["approval_id"]: True}
    assert (await without.refused("resume", answers=answers))["code"] == "forbidden"
    await (await open_wire(server, token=mint("alice", REFUNDS))).ask("resume", answers=answers)
    await run.completed()
    assert till.paid == [5]


async def test_with_no_auth_the_local_caller_decides(serve, till, open_wire):
    wire = await open_wire(await serve({"till": till.graph}, policy={"till": till.policy}))
    run = await wire.start(message="Pay")
    await wire.ask("resume", answers={(await run.waiting())[0]["approval_id"]: True})
    await run.completed()
    assert till.paid == [5]


async def test_an_open_approval_cannot_be_edited_into_a_guarded_tool(
    marked_agent, marked_server, connect
):
    alice = await connect(marked_server, token=token_of("owner"))
    run = await alice.start(graph="bank", message="ask")
    [card] = await run.waiting()
    action = {"name": "refund", "args": {"account": "mine"}}
    edit = {"decisions": [{"type": "edit", "edited_action": action}]}
    nack = await alice.refused("resume", answers={card["approval_id"]: edit})
    assert (nack["code"], marked_agent.refunds) == ("invalid_answer", [])


async def test_a_reviewer_gets_the_question_and_nothing_else_of_the_run(
    marked_agent, marked_server, connect
):
    rita = await connect(marked_server, token=token_of("reviewer"))
    target = await TargetThread.reach(
        await connect(marked_server, token=mint("alice", STATE_WRITE)), "refund"
    )
    [record] = (await rita.ask("list_approvals", status="open"))["items"]
    assert record["value"]["action_requests"][0]["args"] == {"account": GUARDED_ARGUMENT}
    answer = {"approval_id": target.approval_id, "resume": APPROVE}
    async with rita.http.post(f"{marked_server.url}/resume", json=answer) as response:
        assert (await response.json()).keys() <= {"status", "run_id", "thread_id"}
    assert (await rita.refused("get_run", run_id=target.run_id))["code"] == "not_found"
