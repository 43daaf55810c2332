"""`get_usage`: its filters, groups and pages, and whose usage a caller gets."""

import time
from collections import Counter
from datetime import date
from itertools import combinations, product

import orjson
import pytest

from runwire import JwtAuth
from runwire.access.identity import OBSERVE
from runwire.client import Client
from runwire.store.paging import PAGE_BYTES
from runwire.store.usage import charges, sums
from runwire.store.usage.charges import Heading
from tests.recovery.databases import connected
from tests.security.handlers import by_owner, by_team, signing_in
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain
from tests.usage.spending import spends, total, totals

KEYS = ("user", "day", "graph", "model")
USERS = (" ann", "Zoë", "ann", "bob")
DAYS = ("2026-02-28", "2026-03-01", "2026-03-02")
SPENT = [
    (Heading(*heading), {"total_tokens": 2**number})
    for number, heading in enumerate(product(USERS, DAYS, ("chat", "desk"), ("", "large")))
]
"""No two sets of these have the same sum."""
SUMMED, UNSUMMED = SPENT[:30], SPENT[20:]
GRAPHS = {"chat": chain(spends(1))}


@pytest.fixture
def filled(serve, database_url):
    async def filled(auth=None, summed=SUMMED, unsummed=UNSUMMED):
        server = await serve(GRAPHS, auth or JwtAuth(SECRET))
        with connected(database_url) as sql:
            charges.ADD(sql, charges.new(summed))
            while charges.sum_some(sql, time.time()):
                pass
            charges.ADD(sql, charges.new(unsummed))
        return server

    return filled


def expected(group_by, since="", until="9", **filters):
    found = Counter()
    for heading, counts in [*SUMMED, *UNSUMMED]:
        fields = dict(zip(KEYS, heading, strict=True))
        if filters.items() <= fields.items() and since <= heading.day <= until:
            found[tuple(fields[key] for key in group_by)] += counts["total_tokens"]
    return [(*(key or None for key in group), tokens) for group, tokens in sorted(found.items())]


async def pages(wire, **data):
    found = [await wire.ask("get_usage", **data)]
    while "cursor" in found[-1]:
        found.append(await wire.ask("get_usage", **data, cursor=found[-1]["cursor"]))
    return found


@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"user": "ann"},
        {"graph": "desk", "model": "large"},
        {"since": DAYS[1], "until": DAYS[1]},
    ],
    ids=lambda filters: " and ".join(filters) or "all",
)
async def test_every_grouping_gives_exact_sums_in_order_page_by_page(
    filled, open_wire, database, monkeypatch, filters
):
    monkeypatch.setattr(sums, "_ROWS_AT_ONCE", 5)
    wire = await open_wire(await filled(), token=mint("olga", OBSERVE))
    for group_by in (each for size in range(5) for each in combinations(KEYS, size)):
        found = await pages(wire, group_by=group_by[::-1], limit=5, **filters)
        items = [item for page in found for item in page["items"]]
        assert {len(page["items"]) for page in found[:-1]} <= {5}
        assert {tuple(key for key in item if key in KEYS) for item in items} == {group_by}
        got = [tuple(item[key] for key in (*group_by, "total_tokens")) for item in items]
        assert got == expected(group_by, **filters)


async def test_nothing_spent_is_no_groups_and_a_total_of_zero(wire_to, database):
    wire = await wire_to(GRAPHS["chat"])
    assert (await wire.ask("get_usage"), await total(wire)) == ({"items": []}, 0)


async def test_a_page_of_long_names_ends_at_its_size(filled, open_wire):
    long = [Heading("😀" * 200, DAYS[0], "😀" * 200, "😀" * 197 + f"{n:03}") for n in range(500)]
    server = await filled(summed=[(each, {"total_tokens": 1}) for each in long], unsummed=[])
    first, second = await pages(await open_wire(server, token=mint("😀" * 200)))
    assert len(orjson.dumps(first["items"])) < PAGE_BYTES + 5000
    assert [item["model"] for item in first["items"] + second["items"]] == [e.model for e in long]
    async with Client(server.url, token=mint("😀" * 200)) as client:
        assert len((await client.get_usage())["items"]) == 500


async def test_the_python_client_takes_dates(filled):
    async with Client((await filled()).url, token=mint("bob")) as client:
        page = await client.get_usage(since=date(2026, 3, 1), until="2026-03-01", group_by=("day",))
    got = [(item["day"], item["total_tokens"]) for item in page["items"]]
    assert got == expected(["day"], DAYS[1], DAYS[1], user="bob")


@pytest.mark.parametrize("auth", [None, signing_in, by_owner])
async def test_a_user_gets_their_own_and_an_observer_everyones(filled, open_wire, auth):
    server = await filled(auth and auth())
    ann = await open_wire(server, token=mint("ann"))
    assert await totals(ann, "user") == expected(["user"], user="ann")
    assert await totals(ann, "model") == expected(["model"], user="ann")
    assert await totals(ann, "user", cursor='["Zoë"]') == expected(["user"], user="ann")
    assert (await ann.refused("get_usage", user="bob"))["code"] == "forbidden"
    olga = await open_wire(server, token=mint("olga", OBSERVE))
    assert await totals(olga, "user") == expected(["user"])


async def test_an_observer_of_one_team_is_not_given_other_teams_usage(filled, open_wire):
    wire = await open_wire(await filled(by_team()), token=mint("ann", OBSERVE, team="blue"))
    for data in ({}, {"user": "bob"}, {"group_by": []}):
        assert (await wire.refused("get_usage", **data))["code"] == "forbidden"
    assert await totals(wire, "user", user="ann") == expected(["user"], user="ann")


async def test_a_projects_search_handler_can_refuse_it(filled, open_wire):
    auth = signing_in()

    @auth.on.threads.search
    async def nobody(ctx, value):
        return False

    wire = await open_wire(await filled(auth), token=mint("ann"))
    assert (await wire.refused("get_usage"))["code"] == "forbidden"


async def test_bad_input_is_refused_by_name(wire_to):
    wire = await wire_to(GRAPHS["chat"])
    for data, named in (
        ({"since": "2026-02-30"}, "since"),
        ({"until": "2026-03-01T09:00:00Z"}, "until"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "`since` is after `until`"),
        ({"group_by": ["month"]}, "group_by"),
        ({"model": "a\0b"}, "model"),
        ({"user": ""}, "user"),
        ({"cursor": "x"}, "cursor"),
        ({"cursor": '["ann"]'}, "cursor"),
        ({"cursor": '["\\u0000"]', "group_by": ["user"]}, "cursor"),
        ({"cursor": "[]", "group_by": []}, "cursor"),
    ):
        nack = await wire.refused("get_usage", **data)
        assert (nack["code"], named in nack["message"]) == ("invalid", True), nack
