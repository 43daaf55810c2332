"""What a policy changes about approvals, tool cards and limits."""

import pytest
from pydantic import ValidationError

from runwire import NodePolicy, Policy, ToolPolicy, User
from runwire.cli.config import load_settings
from runwire.demo import GRAPHS, POLICIES
from runwire.errors import StartupError
from tests.steering.actions import APPROVE, answer, cards, decisions, noted, paused, said
from tests.steering.graphs import EMAIL, LOOKUP, REFUND, Notes, asks, nested, notes, steps
from tests.support.graphs import chain, chat_node
from tests.support.model import ScriptedModel, Think
from tests.support.turns import answers, settled, turn
from tests.support.versions import PER_CALL
from tests.support.waiting import Gate

TOML = """
[policy.graph.tools.refund]
summary = "Refunding {amount:mask}"
action = "Refund"
target = "${amount}"
reversible = false
expires_in = 600
"""


async def auth(token):
    identity, *scopes = token.split("+")
    return User(identity, scopes)


def words(card):
    return [card.get(key) for key in ("action", "target", "reversible")]


async def test_a_policy_in_toml_words_the_cards(wire_to, shop, mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runwire.toml").write_text(TOML)
    wire = await wire_to(shop.agent(ScriptedModel(REFUND), mode), load_settings().policy["graph"])
    run, [card] = await paused(wire)
    assert (words(card), "expires_at" in card) == (["Refund", "$50", False], True)
    assert run.snapshot["tools"][0]["summary"] == "Refunding 5***"


def test_a_misspelt_key_is_an_error_that_names_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runwire.toml").write_text(TOML.replace("reversible", "reversable"))
    with pytest.raises(StartupError, match=r"tools\.refund\.reversable"):
        load_settings()
    with pytest.raises(ValidationError, match="time_limt"):
        Policy(time_limt=1)


async def test_a_batchs_card_speaks_for_all_of_its_calls(wire_to, shop):
    policy = Policy(
        tools={
            "refund": ToolPolicy(action="Refund", reversible=True, required_scope="pay"),
            "email": ToolPolicy(action="Email {to}", reversible=False, required_scope="mail"),
        }
    )
    _, [card] = await paused(
        await wire_to(shop.agent(ScriptedModel([REFUND, EMAIL]), "batched"), policy)
    )
    assert words(card) == ["Refund; Email ada", None, False]
    assert card["required_scope"] == "mail pay"


async def test_a_questions_own_words_come_before_its_nodes_policy(wire_to):
    question = {"action": "Ship", "context": {"order": "A1001"}}
    rule = NodePolicy(action="Do it", target="Order {order:mask}", reversible=True)
    wire = await wire_to(nested(steps(asks("ask", question))), Policy(nodes={"ask": rule}))
    _, [card] = await paused(wire)
    assert words(card) == ["Ship", "Order A***", True]


async def test_a_guarded_call_runs_only_on_a_reviewers_word(serve, connect, shop, mode):
    policy = {"shop": Policy(tools={"refund": ToolPolicy(required_scope="pay")})}
    graph = shop.agent(ScriptedModel(REFUND, "Done."), mode)
    server = await serve({"shop": graph}, auth, policy=policy)
    owner = await connect(server, token="ada+pay+runwire:state:write")
    reviewer = await connect(server, token="bob+pay")
    run, [card] = await paused(owner)
    asked = (await reviewer.ask("list_approvals"))["items"]

    own = await owner.refused("resume", answers=decisions(asked, refund=APPROVE))
    around = await owner.refused("update_state", thread_id=run.thread_id, values=None)
    assert (own["code"], around["code"], "value" in card) == ("forbidden", "forbidden", False)
    await reviewer.ask("resume", answers=decisions(asked, refund=APPROVE))

    [decided] = (await settled(owner, run))["approvals"]
    assert (decided["decision"]["by"], shop.done) == ("bob", [("refund", 50)])


async def test_self_approval_lets_an_owner_with_the_scope_decide(serve, open_wire):
    policy = Policy(
        nodes={"ask": NodePolicy(required_scope="pay")}, self_approval=True, output_keys={"notes"}
    )
    server = await serve({"ask": steps(asks("ask"))}, auth, policy={"ask": policy})
    wire = await open_wire(server, token="ada+pay")
    run, [card] = await paused(wire)
    await answer(wire, card, "yes")
    assert await noted(wire, run) == [["ask", "yes"]]


async def test_a_safe_tool_that_is_stopped_is_cancelled_and_not_unknown(wire_to, shop):
    gate = shop.gates["refund"] = shop.gates["email"] = Gate()
    policy = Policy(tools={"email": ToolPolicy(safe=True)})
    wire = await wire_to(shop.agent(ScriptedModel([REFUND, EMAIL])), policy)
    run = await wire.start(message="Hi")
    await gate.reached(2)
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")
    assert cards(run) == {"refund": "unknown", "email": "cancelled"}


@PER_CALL
async def test_the_model_is_told_that_a_stopped_safe_tool_may_have_taken_effect(wire_to, shop):
    gate = shop.gates["lookup"] = Gate()
    policy = Policy(tools={name: ToolPolicy(safe=True) for name in ("lookup", "email")})
    wire = await wire_to(shop.agent(ScriptedModel([LOOKUP, EMAIL]), "per_call"), policy)
    run = await wire.start(message="Hi")
    await gate.reached()
    await run.next("node", node="tools", status="waiting")
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")
    (_, cut), (_, unapproved) = (await said(wire, run))[-2:]
    assert "unknown whether the call took effect, but it is safe to repeat" in cut
    assert "was not carried out" in unapproved


async def test_the_recursion_limit_ends_a_loop_and_frees_the_thread(wire_to):
    wire = await wire_to(
        chain(notes("a"), state=Notes).add_edge("a", "a"), Policy(recursion_limit=3)
    )
    for turns in (1, 2):
        run = await turn(wire, thread_id="t", status="failed")
        state = await wire.ask("get_state", thread_id="t")
        assert (run.snapshot["error"]["code"], state["next"]) == ("graph_error", [])
        assert state["values"]["notes"] == ["a"] * 3 * turns


@pytest.mark.parametrize("reasoning", [False, True])
async def test_hidden_messages_and_reasoning_stay_on_the_server(wire_to, reasoning):
    graph = chain(
        ("plan", chat_node(ScriptedModel("A plan"))),
        ("judge", chat_node(ScriptedModel("A verdict").with_config(tags=["private"]))),
        ("chat", chat_node(ScriptedModel([Think("Hmm"), "Hello."]))),
    )
    policy = Policy(hidden_nodes={"plan"}, hidden_tags={"private"}, reasoning=reasoning)
    run = await turn(await wire_to(graph, policy))
    assert (answers(run), "Hmm" in str(run.events)) == (["Hello."], reasoning)


async def test_a_failed_card_still_says_which_call_it_was(wire_to):
    policy = Policy(tools={"lookup_order": ToolPolicy(summary="Order {order_id}")})
    run = await turn(await wire_to(GRAPHS["support"], policy), "Where is order A1013?")
    assert run.all("tool")[-1]["summary"] == "Failed: Order A1013"


async def test_the_support_demo_masks_its_order_and_words_its_failure(wire_to):
    wire = await wire_to(GRAPHS["support"], POLICIES["support"])
    run = await turn(wire, "Where is order A1013?")
    assert [(card["status"], card["summary"]) for card in run.all("tool")] == [
        ("running", "Looking up order A***"),
        ("failed", "The order system did not answer"),
    ]
    assert "4242" not in str([event["data"].get("text") for event in run.events])
