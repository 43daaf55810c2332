"""What a decision records: whose answer it is, and what an edit has made of its card."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.types import interrupt

from runwire import NodePolicy, Policy, ToolPolicy
from tests.steering.actions import APPROVE, REJECT, answer, edit, paused, refusal
from tests.steering.graphs import asks, steps
from tests.support import inbox
from tests.support.graphs import asking_in
from tests.support.model import Call, ScriptedModel
from tests.support.turns import settled
from tests.support.versions import RESPONSE_SCHEMA

LARGE = 1234567890123456789
RULE = {"action": "Pay", "target": "{account}"}


@tool
def pay(account: str, invoice: int = 0) -> str:
    """Pay an invoice."""
    return "Paid."


def payer(*arguments, asked_by_middleware=True):
    calls = [Call("pay", each) for each in arguments]
    model = ScriptedModel(lambda history: "Done." if history[-1].type == "tool" else calls)
    middleware = [asking_in("batched", {"pay": True})] if asked_by_middleware else []
    return create_agent(model, [pay], middleware=middleware)


async def test_the_same_answer_is_a_repeat_only_under_its_own_id(serve, connect, database):
    wire = await connect(await serve({"ask": steps(asks("ask", "Go?"))}))
    run, [card] = await paused(wire)

    await answer(wire, card, True, answer_id="mine")
    await answer(wire, card, True, answer_id="mine")
    assert (await refusal(wire, card, True, answer_id="other"))["code"] == "already_decided"

    [approval] = (await settled(wire, run))["approvals"]
    assert approval["decision"]["answer_id"] == "mine"


@pytest.mark.parametrize("asked_by_middleware", [True, False])
async def test_an_edit_gives_the_card_and_the_tool_their_new_words(wire_to, asked_by_middleware):
    rule = ToolPolicy(**RULE, summary="Paying {account}", required_scope="payments")
    agent = payer({"account": "Ada"}, asked_by_middleware=asked_by_middleware)
    wire = await wire_to(agent, Policy(tools={"pay": rule}))
    run, [card] = await paused(wire)

    await answer(wire, card, {"decisions": [edit("pay", account="Eve")]})

    snapshot = await settled(wire, run)
    assert (card["target"], snapshot["approvals"][0]["decision"]["target"]) == ("Ada", "Eve")
    assert [each["summary"] for each in snapshot["tools"]] == ["Paying Eve"]


async def test_a_batchs_target_is_that_of_the_calls_that_go_ahead(serve, connect, database):
    agent = payer({"account": "Ada"}, {"account": "Ada", "invoice": LARGE}, {"account": "Bob"})
    policy = Policy(tools={"pay": ToolPolicy(**RULE)})
    wire = await connect(await serve({"pay": agent}, policy={"pay": policy}))
    _, [card] = await paused(wire)
    assert card["integers"] == [["action_requests", 1, "args", "invoice"]]

    decisions = [APPROVE, edit("pay", account="Eve", invoice=LARGE), REJECT]
    await answer(wire, card, {"decisions": decisions})

    [record] = (await wire.ask("list_approvals"))["items"]
    assert record["decision"]["target"] == "Ada; Eve"
    [_, edited, _] = record["decision"]["value"]["decisions"]
    assert edited["edited_action"]["args"]["invoice"] == str(LARGE)


FORM = {"form_type": "pay", "context": {"account": "Ada"}, "fields": [{"name": "account"}]}
REQUEST = inbox.request("Pay", {"account": "Ada"})
EDIT = [inbox.edit("Pay", {"account": "Eve"})]


@pytest.mark.parametrize(
    ("question", "given", "target"),
    [
        (FORM, {"approved": True, "account": "Eve"}, "Eve"),
        (FORM, {"approved": False, "account": "Eve"}, None),
        ([REQUEST], EDIT, "Eve"),
        ([REQUEST | {"target": "Ada, in the graph's words"}], EDIT, None),
    ],
)
async def test_a_nodes_target_follows_the_answer(wire_to, question, given, target):
    wire = await wire_to(steps(asks("ask", question)), Policy(nodes={"ask": NodePolicy(**RULE)}))
    run, [card] = await paused(wire)
    await answer(wire, card, given)
    [approval] = (await settled(wire, run))["approvals"]
    assert approval["decision"].get("target") == target


@RESPONSE_SCHEMA
@pytest.mark.parametrize(("declared", "target"), [("account", "Eve"), ("note", None)])
async def test_only_a_key_that_was_asked_for_changes_the_target(wire_to, declared, target):
    schema = {"type": "object", "properties": {declared: {"type": "string"}}}

    def ask(state):
        interrupt({"account": "Ada"}, response_schema=schema)

    wire = await wire_to(steps(("ask", ask)), Policy(nodes={"ask": NodePolicy(**RULE)}))
    run, [card] = await paused(wire)
    await answer(wire, card, {"account": "Eve"})
    [approval] = (await settled(wire, run))["approvals"]
    assert approval["decision"].get("target") == target


async def test_approvals_are_listed_oldest_first_or_by_id(serve, connect, database):
    wire = await connect(await serve({"ask": steps(asks("ask", "Go?"))}))
    ids = [(await paused(wire))[1][0]["approval_id"] for _ in range(3)]

    first = await wire.ask("list_approvals", order="oldest", limit=2)
    rest = await wire.ask("list_approvals", order="oldest", cursor=first["cursor"])
    named = await wire.ask("list_approvals", approval_ids=[ids[0], ids[2], "unknown"])

    assert [each["approval_id"] for each in first["items"] + rest["items"]] == ids
    assert [each["approval_id"] for each in named["items"]] == [ids[2], ids[0]]
