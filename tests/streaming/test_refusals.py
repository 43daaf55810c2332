"""A bad command gets a clear answer, and harms nothing."""

import asyncio
import json

import pytest
from langgraph.types import interrupt

from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import Gate


def command(name, **data):
    return json.dumps({"id": 7, "command": name, "data": data})


BAD = [
    # What is sent; the id that comes back; the code; a word that the message must have.
    ('{"id": 7, "command": ', 7, "invalid", "JSON"),
    ("", None, "invalid", "JSON"),
    ('{"id": 7, "command": "ping", "data": {"a": NaN}}', 7, "invalid", "JSON"),
    ('[{"id": 7, "command": "ping"}]', None, "invalid", "object"),
    ("[" * 2000 + "]" * 2000, None, "invalid", "JSON"),
    ('{"id": 7}', 7, "invalid", "command"),
    ('{"id": 7, "command": ["ping"]}', 7, "invalid", "command"),
    ('{"id": {"a": 1}, "command": "ping"}', None, "invalid", "id"),
    ('{"id": true, "command": "ping"}', None, "invalid", "id"),
    ('{"id": 7, "command": "start", "data": "Hi"}', 7, "invalid", "data"),
    (command("strat"), 7, "unknown_command", "strat"),
    (command("start", graph="chat", mesage="Hi"), 7, "invalid", "mesage"),
    (command("start", graph="chat", message="Hi", thread_id=5), 7, "invalid", "thread_id"),
    (command("start", graph="chta", message="Hi"), 7, "not_found", "chta"),
    (command("start", message="Which graph?"), 7, "invalid", "graph"),
    (command("cancel", run_id="missing"), 7, "not_found", "run"),
    (command("get_run", run_id="missing"), 7, "not_found", "run"),
    (command("get_thread", thread_id="missing"), 7, "not_found", "thread"),
    (command("resume", answers={"missing": True}), 7, "not_found", "approval"),
]


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def server(serve, gate):
    graphs = {
        "chat": chat_graph(ScriptedModel(["Before ", gate, "and after."])),
        "ask": chain(("ask", lambda state: interrupt("Well?"))),
    }
    return await serve(graphs)


async def test_each_bad_command_is_told_why_while_a_run_goes_on(server, connect, gate, subtests):
    wire = await connect(server)
    run = await wire.start(graph="chat", message="Hi")
    await run.shows("Before ")

    for payload, command_id, code, word in BAD:
        with subtests.test(payload[:60]):
            reply = await wire.send_raw(payload, command_id)
            assert (reply["event"], reply["id"], reply["data"]["code"]) == (
                "nack",
                command_id,
                code,
            )
            assert word in reply["data"]["message"]
            assert reply["data"]["retryable"] is False
    gate.open()

    assert (await settled(wire, run))["answer"] == "Before and after."
    assert len((await wire.ask("list_threads"))["items"]) == 1


async def test_a_binary_frame_is_refused_and_the_socket_stays_open(server, open_wire):
    wire = await open_wire(server)

    reply = await wire.send_raw(command("ping").encode())

    assert reply["data"]["code"] == "invalid"
    assert "text" in reply["data"]["message"]
    assert await wire.ask("ping") == {}


async def test_what_needs_a_socket_is_invalid_over_http(server, open_wire):
    wire = await open_wire(server, "sse")
    needs_socket = {
        "auth": {"token": "x"},
        "subscribe": {"run_id": "r"},
        "unsubscribe": {"run_id": "r"},
        "watch": {},
        "unwatch": {"watch_id": "w"},
    }

    for name, data in needs_socket.items():
        assert (await wire.refused(name, **data))["code"] == "invalid"


async def test_the_log_has_a_failures_cause_under_its_trace_id(spawn, open_wire, tmp_path):
    (tmp_path / "broken.py").write_text(
        "from tests.support.graphs import chain\n"
        "graph = chain(('fail', lambda state: {}['hunter' + '2']))\n"
    )
    server = await spawn("broken.py:graph", forked=True)
    wire = await open_wire(server)

    error = (await turn(wire, status="failed")).snapshot["error"]
    await server.logged(error["trace_id"])

    [record] = (line for line in server.log.splitlines() if error["trace_id"] in line)
    assert error["code"] == "graph_error"
    assert "hunter2" in record
    assert "hunter2" not in repr(wire.received)


@pytest.mark.parametrize("fault", [StopIteration(), TimeoutError()], ids=repr)
async def test_whatever_a_node_raises_ends_only_its_own_run(wire_to, fault):
    async def fail(state):
        raise fault

    wire = await wire_to(chain(fail))

    for _ in range(2):
        assert (await turn(wire, status="failed", thread_id="t")).snapshot["error"]["trace_id"]


async def test_a_node_that_lets_a_cancelled_task_escape_fails_its_run(wire_to):
    async def fail(state):
        child = asyncio.create_task(asyncio.Event().wait())
        child.cancel()
        await child

    await turn(await wire_to(chain(fail)), status="failed")


@pytest.mark.parametrize("bad", ["text", [1], {"messages": [{"role": "nobody"}]}], ids=repr)
async def test_an_input_that_the_graph_cannot_take_is_refused_at_once(wire_to, bad):
    wire = await wire_to(chat_graph(ScriptedModel("Hello.")))

    refusal = await wire.refused("start", input=bad, thread_id="t")

    assert (refusal["code"], refusal["message"][:5]) == ("invalid", "input")
    assert (await turn(wire, thread_id="t")).snapshot["answer"] == "Hello."


async def test_a_node_that_calls_exit_does_not_take_the_server_with_it(spawn, open_wire, tmp_path):
    (tmp_path / "quits.py").write_text(
        "import sys\n"
        "from tests.support.graphs import chain\n"
        "graph = chain(('quit', lambda state: sys.exit(2)))\n"
    )
    wire = await open_wire(await spawn("quits.py:graph", forked=True))

    assert (await turn(wire, status="failed")).snapshot["error"]["code"] == "graph_error"
