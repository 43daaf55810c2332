"""`max_daily_tokens` refuses new runs, and nothing else."""

import httpx
import pytest
from langgraph.types import interrupt
from langgraph_sdk import get_client
from sqlalchemy import Engine, event

from runwire import JwtAuth
from runwire.access.identity import STATE_WRITE
from tests.security.handlers import by_team
from tests.security.tokens import SECRET, mint
from tests.steering.actions import answer, paused
from tests.support.graphs import chain
from tests.support.turns import settled, turn
from tests.usage.spending import spends, total

REFUSAL = {
    "code": "limit_exceeded",
    "message": "You have reached your daily limit of 1,000 tokens (max_daily_tokens). "
    "It resets at 2026-03-02T00:00:00Z.",
    "retryable": False,
}
ANN = mint("ann", STATE_WRITE)


def _as_told(state):
    said = state["messages"][-2].text
    if said == "ask":
        interrupt("?")
    if said == "fail":
        raise ValueError("told to")


GRAPHS = {"chat": chain(("spend", spends(500)), ("act", _as_told))}


@pytest.fixture
def limited(serve):
    def limited(auth=None, **settings):
        return serve(GRAPHS, auth or JwtAuth(SECRET), max_daily_tokens=1000, **settings)

    return limited


async def test_a_user_at_the_limit_is_refused_until_midnight(limited, open_wire, database, clock):
    server = await limited()
    ann = await open_wire(server, token=ANN)
    await turn(ann, thread_id="t")
    await turn(ann)
    assert await ann.refused("start", message="Hi", thread_id="new") == REFUSAL
    assert await ann.refused("start", message="Hi", thread_id="t") == REFUSAL
    assert len((await ann.ask("list_threads"))["items"]) == 2
    assert (await ann.ask("get_usage"))["max_daily_tokens"] == 1000

    await turn(await open_wire(server, token=mint("bob")))
    clock.now = "2026-03-02T00:00Z"
    await turn(ann, thread_id="t")


async def test_it_holds_on_every_server(limited, open_wire, migrated_postgres_url):
    servers = [await limited(database=migrated_postgres_url) for _ in range(2)]
    wires = [await open_wire(server, token=ANN) for server in servers]
    for wire in wires:
        await turn(wire)
    for wire in wires:
        assert await wire.refused("start", message="Hi") == REFUSAL


async def test_it_holds_with_no_auth(wire_to):
    wire = await wire_to(chain(spends(1000)), max_daily_tokens=1000)
    await turn(wire)
    assert await wire.refused("start", message="Hi") == REFUSAL


async def test_another_users_thread_is_no_way_round_it(limited, open_wire, database):
    server = await limited(by_team())
    ann, bob = [await open_wire(server, token=mint(name, team="blue")) for name in ("ann", "bob")]
    await turn(ann, thread_id="t")
    for _ in range(2):
        await turn(bob, thread_id="t")
    assert await bob.refused("start", message="Hi", thread_id="t") == REFUSAL
    await turn(ann, thread_id="t")


async def test_every_way_to_start_a_run_is_refused_and_loses_nothing(
    limited, open_wire, http, clock
):
    server = await limited()
    wire = await open_wire(server, token=ANN)
    failed = await turn(wire, "fail", "failed", thread_id="failed")
    waiting, [card] = await paused(wire, message="ask", thread_id="waiting")
    [first, *_] = (await wire.ask("get_history", thread_id="failed", order="asc"))["checkpoints"]
    for command, data in (
        ("retry", {"from_run_id": failed.id}),
        ("fork", {"from_run_id": waiting.id}),
        ("replay", {"thread_id": "failed", "checkpoint_id": first["checkpoint_id"]}),
        *(
            ("start", {"thread_id": "waiting", "message": "Hi", "if_busy": way})
            for way in ("enqueue", "interrupt", "rollback")
        ),
    ):
        assert await wire.refused(command, **data) == REFUSAL
    headers = {"Authorization": f"Bearer {ANN}"}
    async with http.post(f"{server.url}/chat", json={"message": "Hi"}, headers=headers) as reply:
        assert (reply.status, REFUSAL["message"] in await reply.text()) == (429, True)
    said = {"messages": [{"role": "user", "content": "Hi"}]}
    async with get_client(url=f"{server.url}/langgraph", api_key=ANN) as sdk:
        for thread_id, more in ((None, {}), ("failed", {}), ("failed", {"after_seconds": 60})):
            with pytest.raises(httpx.HTTPStatusError, match="daily limit") as caught:
                await sdk.runs.create(thread_id, "chat", input=said, **more)
            assert caught.value.response.status_code == 429

    assert len((await wire.ask("list_runs"))["items"]) == 2
    await answer(wire, card, True)
    await settled(wire, waiting)
    clock.now = "2026-03-02T00:00Z"
    await settled(wire, await wire.start("retry", from_run_id=failed.id), "failed")
    assert await total(wire) == 1000


async def test_what_is_no_new_run_still_works(limited, open_wire, database):
    server = await limited()
    wire = await open_wire(server, token=ANN)
    first, _ = await paused(wire, message="ask", run_id="first")
    await paused(wire, message="ask", thread_id="second")
    assert await wire.refused("start", message="Hi") == REFUSAL

    again = await open_wire(server, token=ANN)
    assert (await again.ask("start", message="ask", run_id="first"))["run_id"] == "first"
    await wire.ask("cancel", run_id="first")
    await settled(wire, first, "cancelled")
    history = await wire.ask("get_history", thread_id=first.thread_id)
    past = {"checkpoint_id": history["checkpoints"][-2]["checkpoint_id"]}
    await wire.ask("update_state", thread_id=first.thread_id, values={"messages": []}, **past)
    async with get_client(url=f"{server.url}/langgraph", api_key=ANN) as sdk:
        await sdk.threads.get("second")
        await sdk.runs.wait("second", "chat", command={"resume": True})
        assert (await sdk.threads.get("second"))["status"] == "idle"


async def test_the_limit_and_the_charges_join_statements_that_a_run_makes_anyway(
    limited, open_wire, migrated_postgres_url, stack, monkeypatch
):
    statements = []

    def note(sql, cursor, statement, *_):
        if "runwire_charges" in statement or "runwire_usage" in statement:
            statements.append(statement)

    monkeypatch.setattr("runwire.runs.ledger.Ledger._sum_if_due", _do_nothing)
    wire = await open_wire(await limited(database=migrated_postgres_url), token=ANN)
    event.listen(Engine, "before_cursor_execute", note)
    stack.callback(event.remove, Engine, "before_cursor_execute", note)
    await turn(wire)
    start, append = statements
    assert "INSERT INTO runwire_runs" in start
    assert "UPDATE runwire_runs" in append


async def _do_nothing(_):
    pass
