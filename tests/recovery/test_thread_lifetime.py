"""`thread_ttl`: a server that need not grow for ever."""

from langgraph.types import interrupt

from runwire.runs import thread_expiry
from runwire.store.tables import metadata
from runwire.transports.requests import SERVER
from tests.support.graphs import chain
from tests.support.turns import turn
from tests.support.waiting import eventually

SOON = {"thread_ttl": 0.05, "poll_interval": 0.02}


async def reply(state):
    said = state["messages"][-1].text
    if said != "Hi":
        interrupt({"required_scope": "refunds"} if said == "guarded" else "Sure?")
    return {"messages": [("assistant", "Done")]}


GRAPHS = {"chat": chain(reply).compile()}


async def decided(wire, message):
    run = await wire.start(message=message)
    [asked] = await run.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: True})
    await run.ended()
    return run


async def rows(server):
    """How many each table has, if any. The rule's own row and the index's counter do not count."""

    def count(sql):
        names = metadata.tables.keys() - {"runwire_thread_ttl", "runwire_terms_version"}
        counts = {n: sql.exec_driver_sql(f"SELECT count(*) FROM {n}").scalar() for n in names}
        return {name.removeprefix("runwire_"): count for name, count in counts.items() if count}

    await server.app[SERVER].indexer.catch_up()
    return await server.app[SERVER].database.read(count)


async def until_rows(server, **expected):
    async def are_as_expected():
        return await rows(server) == expected

    await eventually(are_as_expected)


async def test_with_a_lifetime_only_the_record_of_guarded_decisions_is_left(
    serve, open_wire, database, monkeypatch
):
    monkeypatch.setattr(thread_expiry, "_PAGE", 2)
    server = await serve(GRAPHS)
    wire = await open_wire(server)
    for _ in range(3):
        await turn(wire)
    await decided(wire, "ask")
    guarded = await decided(wire, "guarded")

    await server.restart(**SOON, retention=0.05)
    await until_rows(server, runs=1, approvals=1)
    [kept] = (await (await open_wire(server)).ask("list_approvals"))["items"]
    assert (kept["run_id"], kept["decision"]["by"]) == (guarded.id, "local")
    assert [saved async for saved in server.app[SERVER].persistence.saver.alist(None)] == []


async def test_a_start_that_is_sent_again_after_its_thread_expired_does_not_run_twice(
    serve, open_wire
):
    server = await serve(GRAPHS)
    await turn(await open_wire(server), run_id="once")
    await server.restart(**SOON)
    await until_rows(server, runs=1)
    nack = await (await open_wire(server)).refused("start", message="Hi", run_id="once")
    assert nack["code"] == "conflict"


async def test_by_default_no_thread_and_no_record_is_deleted(serve, open_wire):
    server = await serve(GRAPHS, retention=0.01, poll_interval=0.02)
    wire = await open_wire(server)
    await turn(wire)
    one_turn = {name: count for name, count in (await rows(server)).items() if name != "chunks"}
    assert (one_turn["threads"], one_turn["checkpoints"], one_turn["states"]) == (1, 3, 3)
    deleted = await decided(wire, "ask")
    await wire.ask("delete_thread", thread_id=deleted.snapshot["thread_id"])
    await until_rows(server, **one_turn | {"runs": 2, "approvals": 1})
