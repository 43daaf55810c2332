"""Business forms: typed fields, checked before the graph sees them."""

from decimal import Decimal

import pytest

from runwire.demo import GRAPHS, POLICIES
from tests.steering.actions import answer, cards, noted, paused, refusal
from tests.steering.graphs import asks, nested, steps
from tests.support.turns import settled

FIELDS = [
    {"name": "name", "type": "text", "required": True, "max_length": 5},
    {"name": "note", "type": "textarea"},
    {"name": "seats", "type": "number", "min": 0, "max": 4},
    {"name": "amount", "type": "currency", "max": Decimal("99.50")},
    {"name": "size", "type": "select", "options": ["S", {"value": "L", "label": "Large"}]},
    {"name": "gift", "type": "boolean"},
    {"name": "day", "type": "date", "min": "2030-01-01", "max": "2030-12-31"},
]
GOOD = {"approved": True, "name": "Ada"}


def booking(fields=FIELDS):
    return steps(asks("book", {"form_type": "booking", "title": "Book?", "fields": fields}))


async def test_each_bad_field_is_named_and_the_form_stays_open(serve, connect):
    wire = await connect(await serve({"booking": nested(booking())}))
    run, [card] = await paused(wire)
    assert card["kind"] == "form"

    for field, bad_values in {
        "approved": ["yes", 1, None],
        "name": [None, "", "   ", "Adelaide", 5],
        "note": [["a"]],
        "seats": [-1, 5, "2", True],
        "amount": [0, -5, 99.51, "12.00", 0.001],
        "size": ["M", "Large", ["S"]],
        "gift": ["true", 0],
        "day": ["tomorrow", "2030-02-30", "20300101", "2029-12-31", "2031-01-01", 20300101],
        "undeclared": [1, None],
    }.items():
        for bad in bad_values:
            nack = await refusal(wire, card, GOOD | {field: bad})
            assert (nack["code"], list(nack["fields"])) == ("invalid_answer", [field]), bad
    assert list((await refusal(wire, card, True))["fields"]) == [""]
    several = await refusal(wire, card, {"approved": True, "seats": 9, "day": "2001-01-01"})
    assert several["fields"].keys() == {"name", "seats", "day"}

    full = GOOD | {"seats": 0, "amount": 99.5, "size": "L", "gift": False, "day": "2030-12-31"}
    await answer(wire, card, full)
    assert await noted(wire, run) == [["book", full]]
    assert run.all("decision")[0]["verdicts"] == ["approved"]


async def test_a_required_box_is_ticked_and_an_amount_has_its_currencys_places(wire_to):
    fields = [
        {"name": "sure", "type": "boolean", "required": True},
        {"name": "dinars", "type": "currency", "currency": "KWD"},
        {"name": "yen", "type": "currency", "decimals": 0},
        {"name": "account", "type": "number", "options": [2**60]},
    ]
    wire = await wire_to(booking(fields))
    run, [card] = await paused(wire)
    bad = {"approved": True, "sure": False, "dinars": 0.0001, "yen": 1.5}
    assert (await refusal(wire, card, bad))["fields"].keys() == {"sure", "dinars", "yen"}
    good = {"approved": True, "sure": True, "dinars": 0.001, "yen": 2.0, "account": 2**60}
    await answer(wire, card, good)
    await settled(wire, run)


@pytest.mark.parametrize(
    ("field", "amount"), [({"currency": "BTC"}, 0.00012), ({"default": 0.1 + 0.2}, 0.1 + 0.2)]
)
async def test_an_unknown_currency_and_the_forms_own_amount_may_be_finer(wire_to, field, amount):
    wire = await wire_to(booking([{"name": "amount", "type": "currency", **field}]))
    run, [card] = await paused(wire)
    await answer(wire, card, {"approved": True, "amount": amount})
    assert await noted(wire, run) == [["book", {"approved": True, "amount": amount}]]


@pytest.mark.parametrize("option", [1, True, 2**60])
async def test_an_option_of_any_type_can_be_chosen(wire_to, option):
    wire = await wire_to(booking([{"name": "centre", "options": [{"value": option}]}]))
    run, [card] = await paused(wire)
    assert (await refusal(wire, card, {"approved": True, "centre": 2}))["fields"].keys() == {
        "centre"
    }
    await answer(wire, card, {"approved": True, "centre": option})
    assert (await settled(wire, run))["status"] == "completed"


async def test_declining_needs_no_fields(wire_to):
    wire = await wire_to(booking())
    run, [card] = await paused(wire)
    await answer(wire, card, {"approved": False})
    assert await noted(wire, run) == [["book", {"approved": False}]]
    assert run.all("decision")[0]["verdicts"] == ["rejected"]


async def test_a_field_left_blank_does_not_reach_the_graph_as_the_wrong_type(wire_to):
    wire = await wire_to(booking())
    run, [card] = await paused(wire)
    await answer(wire, card, GOOD | {"seats": "", "day": "", "amount": None, "note": ""})
    assert await noted(wire, run) == [["book", GOOD]]


@pytest.mark.parametrize("bound", ["plenty", [1], ""])
async def test_a_bound_that_is_no_number_does_not_wedge_the_form(wire_to, bound):
    wire = await wire_to(booking([{"name": "seats", "type": "number", "max": bound}]))
    run, [card] = await paused(wire)
    await answer(wire, card, {"approved": True, "seats": 2})
    await settled(wire, run)


async def test_a_review_that_is_rejected_revised_and_approved_is_one_run(serve, connect):
    wire = await connect(await serve(GRAPHS, policy=POLICIES))
    run, [first] = await paused(wire, graph="review", input={"topic": "tea"})
    await answer(wire, first, {"approved": False, "feedback": "Shorter"})
    [second] = await run.waiting()
    assert "Revised for: Shorter" in second["value"]["context"]["draft"]
    await answer(wire, second, {"approved": True})

    snapshot = await settled(wire, run)
    verdicts = [card["decision"]["verdicts"] for card in snapshot["approvals"]]
    assert verdicts == [["rejected"], ["approved"]]
    assert snapshot["output"] == {"draft": second["value"]["context"]["draft"], "published": True}
    assert len((await wire.ask("list_runs"))["items"]) == 1


async def test_an_edited_refund_amount_is_the_one_that_the_tool_receives(wire_to):
    wire = await wire_to(GRAPHS["support"], POLICIES["support"])
    run, [card] = await paused(wire, message="Refund order A1001")
    assert (card["action"], card["target"], card["reversible"]) == ("Refund", "Order A1001", False)
    assert cards(run) == {"refund_order": "waiting"}

    await answer(wire, card, {"approved": True, "amount": 12})

    assert (await settled(wire, run))["answer"].startswith("Refunded $12.00 for order A1001.")
