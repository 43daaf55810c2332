"""Reading a thread's checkpoints, and deleting them."""

import pytest
from langgraph.func import entrypoint
from sqlalchemy import MetaData, create_engine, make_url

from runwire import Policy, User
from tests.steering.actions import answer, paused, refusal, said
from tests.steering.graphs import LOOKUP, asks, nested, notes, steps
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, echo
from tests.support.turns import settled, turn
from tests.support.waiting import Gate


def column(history, key):
    return [checkpoint[key] for checkpoint in history["checkpoints"]]


async def test_two_turns_of_a_chat_give_six_checkpoints(serve, connect, database, http):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))})
    wire = await connect(server)
    one, two = [await turn(wire, text, thread_id="t") for text in ("One", "Two")]

    history = await wire.ask("get_history", thread_id="t")

    assert history["total_checkpoints"] == 6
    assert column(history, "step") == [4, 3, 2, 1, 0, -1]
    assert column(history, "message_count") == [4, 3, 2, 2, 1, 0]
    assert column(history, "source") == ["loop", "loop", "input"] * 2
    assert column(history, "next") == [[], ["chat"], ["__start__"]] * 2
    assert column(history, "run_id") == [two.id] * 3 + [one.id] * 3
    assert column(history, "parent_checkpoint_id") == [*column(history, "checkpoint_id")[1:], None]
    newest, *_, oldest = history["checkpoints"]
    assert newest["checkpoint_id"] == two.all("done")[0]["checkpoint_id"]
    assert newest["last_message"] == {"type": "ai", "content": "You said: Two"}
    assert (oldest["last_message"], "values" in newest) == (None, False)
    async with http.get(f"{server.url}/history?thread_id=t") as response:
        assert await response.json() == history
    async with http.get(f"{server.url}/history?thread_id=t&order=asc&limit=2&values=1") as response:
        values = column(await response.json(), "values")
    assert [len(each["messages"]) for each in values] == [0, 1]


@pytest.mark.parametrize("order", ["asc", "desc"])
async def test_pages_give_every_checkpoint_once(wire_to, database, order):
    wire = await wire_to(chat_graph(ScriptedModel(echo)))
    for _ in range(3):
        await turn(wire, thread_id="t")
    pages, after = [], {}
    query = {"thread_id": "t", "order": order, "limit": 4}
    while (page := await wire.ask("get_history", **query, **after))["checkpoints"]:
        pages.append(column(page, "step"))
        after = {"before": column(page, "checkpoint_id")[-1]}
        assert page["total_checkpoints"] == 9
    every = sorted(range(-1, 8), reverse=order == "desc")
    assert pages == [every[:4], every[4:8], every[8:]]


async def test_a_past_state_is_as_it_was_made(wire_to):
    wire = await wire_to(steps(notes("a"), asks("ask"), notes("z")))
    run, [card] = await paused(wire, thread_id="t")
    at_pause = await wire.ask("get_state", thread_id="t")
    await answer(wire, card, "yes")
    await settled(wire, run)

    past = await wire.ask("get_state", thread_id="t", checkpoint_id=at_pause["checkpoint_id"])

    assert past == at_pause
    assert (past["values"]["notes"], past["next"]) == (["a"], ["ask"])


async def test_an_entrypoints_history_and_state_can_be_read(wire_to):
    @entrypoint()
    def total(given: dict, previous=None):
        return {"sum": given["add"] + (previous["sum"] if previous else 0)}

    wire = await wire_to(total)
    for add in (1, 2):
        await turn(wire, thread_id="t", input={"add": add})
    assert (await wire.ask("get_state", thread_id="t"))["values"] == {"sum": 3}
    assert column(await wire.ask("get_history", thread_id="t"), "step") == [2, 1, 0, -1]


async def test_without_a_scope_history_shows_only_what_the_transcript_does(serve, open_wire, shop):
    async def auth(token):
        return User(token)

    agent = shop.agent(ScriptedModel(LOOKUP, "Shipped."))
    graph = chain(("plan", chat_node(ScriptedModel("A secret plan"))), ("agent", agent))
    policy = {"shop": Policy(hidden_nodes={"plan"})}
    wire = await open_wire(await serve({"shop": graph}, auth, policy=policy), token="ada")
    await turn(wire, thread_id="t")

    history = await wire.ask("get_history", thread_id="t")

    last = [message and message["content"] for message in column(history, "last_message")]
    assert last == ["Shipped.", "Hi", "Hi", None]
    assert (await wire.refused("get_history", thread_id="t", values=True))["code"] == "forbidden"
    assert (await wire.refused("get_state", thread_id="t"))["code"] == "forbidden"


async def test_an_unknown_thread_or_checkpoint_is_not_found(serve, connect):
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel(echo))}))
    await turn(wire, thread_id="t")
    foreign = (await turn(wire)).all("done")[0]["checkpoint_id"]
    before = await wire.ask("get_history", thread_id="t")

    for command in ("get_history", "get_state", "get_thread", "delete_thread"):
        assert (await wire.refused(command, thread_id="nothing"))["code"] == "not_found"
    for unknown in ("nothing", foreign):
        for command, field in [
            ("get_history", "before"),
            ("get_state", "checkpoint_id"),
            ("replay", "checkpoint_id"),
        ]:
            nack = await wire.refused(command, thread_id="t", **{field: unknown})
            assert (nack["code"], "checkpoint" in nack["message"]) == ("not_found", True)

    assert await wire.ask("get_history", thread_id="t") == before
    assert len((await wire.ask("list_runs"))["items"]) == 2


def tables_holding(text, database, folder):
    """Every table, Runwire's or the checkpointer's, in which some row has `text`."""
    urls = [f"sqlite:///{path}" for path in folder.glob("*.db")]
    found = set()
    for url in urls or [make_url(database).set(drivername="postgresql+psycopg")]:
        engine, schema = create_engine(url), MetaData()
        with engine.connect() as sql:
            schema.reflect(sql)
            for name in schema.tables:
                if text in repr([*map(tuple, sql.exec_driver_sql(f'SELECT * FROM "{name}"'))]):
                    found.add(name)
        engine.dispose()
    return found


async def test_a_deleted_thread_leaves_no_events_or_checkpoints(wire_to, database, tmp_path):
    graph = nested(steps(("chat", chat_node(ScriptedModel(echo))), asks("ask", "zebra?")))
    wire = await wire_to(graph)
    done, [card] = await paused(wire, thread_id="doomed", message="zebra")
    await answer(wire, card, "zebra!", update={"topic": "zebra"})
    await settled(wire, done)
    waiting, [card] = await paused(wire, thread_id="doomed", message="zebra")
    await wire.start(thread_id="doomed", message="zebra", if_busy="enqueue")
    holding = tables_holding("zebra", database, tmp_path)
    assert {"runwire_chunks", "runwire_state_parts", "runwire_state_writes"} <= holding

    await wire.ask("delete_thread", thread_id="doomed")

    assert (await waiting.ended())["status"] == "cancelled"
    assert tables_holding("zebra", database, tmp_path) == set()
    assert (await wire.ask("list_threads", query="zebra"))["items"] == []
    # Run ids, and who decided what.
    assert tables_holding("doomed", database, tmp_path) == {"runwire_runs", "runwire_approvals"}
    assert (await wire.refused("get_run", run_id=done.id))["code"] == "not_found"
    assert (await refusal(wire, card, 1))["code"] == "not_found"
    records = (await wire.ask("list_approvals"))["items"]
    assert [record["decision"]["outcome"] for record in records] == ["withdrawn", "answered"]


async def test_a_thread_deleted_in_mid_answer_starts_again_empty(serve, connect):
    gate = Gate()
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel(["Half ", gate], echo))}))
    request = {"thread_id": "t", "run_id": "old", "message": "Old"}
    await (await wire.start(**request)).shows("Half ")

    await wire.ask("delete_thread", thread_id="t")

    await gate.abandoned()
    assert (await wire.refused("start", **request))["code"] == "conflict"
    run = await turn(wire, "New", thread_id="t")
    assert await said(wire, run) == [("human", "New"), ("ai", "You said: New")]
    assert (await wire.ask("get_history", thread_id="t"))["total_checkpoints"] == 3
