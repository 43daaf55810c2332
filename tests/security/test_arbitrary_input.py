"""Whatever a client sends, it gets an `ack` or a `nack`, and its text stays text."""

import asyncio
import io
import json
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from yarl import URL

from runwire.access.identity import ADMIN
from runwire_protocol.commands import COMMANDS
from tests.security.callers import TargetThread
from tests.security.marked_agent import APPROVE, RAW_MODES
from tests.security.process_graphs import chat
from tests.security.tokens import mint
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.process import RUNWIRE
from tests.support.sse import ACCEPT, sse_messages

HOSTILE = 'a\n\nevent: done\r\ndata: {"ok": true}\r\rid: 9\u2028\x00\x1b[2J\x1b]0;x\x07\x9b31m z'

awkward = st.sampled_from(
    [
        *("", "\0", "\ud800", "a:b:c", ":", "-1", "²", "٣", "9" * 5000, "%", "'; --", HOSTILE),
        *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "__start__", "__end__", "*"),
        *("W10", "e30", "WzEsMl0", "bnVsbA", "1e999", "nan", "inf:x", "1.5:a"),
    ]
)
texts = awkward | st.text(max_size=12)
numbers = st.sampled_from([0, 1, -1, 2**31, 2**53, 2**63, 2**64, 10**30]) | st.floats()
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


async def for_all(strategy, check, count):
    """Draw first, then check: the server keeps what an example did, so none can be replayed."""
    examples = []

    @settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(strategy)
    def draw(example):
        examples.append(example)

    draw()
    for example in examples:
        try:
            await check(example)
        except Exception as error:
            error.add_note(f"The example: {example!r:.2000}")
            raise


async def reply_to(wire, payload):
    """The next `ack` or `nack`. What is not strict JSON has no id to match it by."""
    since = len(wire.received)
    if hasattr(wire, "socket"):
        await (wire.socket.send_str if isinstance(payload, str) else wire.socket.send_bytes)(
            payload
        )
    else:
        await wire.send_raw(payload)
    return await wire.expect("ack", "nack", since=since)


def plausible(targets):
    """Values that get past validation, by field, so that the rest of a command is reached."""

    def of(name):
        return st.sampled_from(
            [getattr(target, name) for target in targets if getattr(target, name)]
        )

    message = st.fixed_dictionaries(
        {"content": texts | values},
        optional={
            "role": st.just("user") | values,
            "type": st.just("human") | values,
            "id": values,
        },
    )
    block = st.fixed_dictionaries({"type": st.just("text") | values}, optional={"text": values})
    state = st.fixed_dictionaries(
        {}, optional={"messages": st.lists(message, max_size=2) | values, "notes": values}
    )
    decisions = st.fixed_dictionaries({"decisions": st.lists(values, max_size=2)})
    node = st.sampled_from(["plan", "agent", "model"]) | texts
    return {
        **dict.fromkeys(
            ["run_id", "from_run_id", "parent_run_id", "after_run_id", "branch"], of("run_id")
        ),
        **dict.fromkeys(["checkpoint_id", "expected_checkpoint_id", "before"], of("checkpoint_id")),
        **dict.fromkeys(["input", "update", "values"], state),
        **dict.fromkeys(["context", "metadata"], st.dictionaries(texts, values, max_size=2)),
        **dict.fromkeys(["ns", "interrupt_before", "interrupt_after"], st.lists(node, max_size=2)),
        **dict.fromkeys(["limit", "after"], numbers),
        "thread_id": of("thread_id"),
        "graph": of("graph"),
        "as_node": node,
        "message": texts | st.lists(block, min_size=1, max_size=2),
        "modes": st.just(RAW_MODES),
        "if_busy": st.sampled_from(["enqueue", "interrupt", "rollback"]),
        "answers": st.dictionaries(
            of("approval_id"), st.just(APPROVE) | decisions | values, min_size=1
        ),
    }


@st.composite
def commands(draw, likely):
    name = draw(st.sampled_from(sorted(COMMANDS.keys() - {"auth", "delete_thread"})))
    data = {}
    for field, about in COMMANDS[name].model_fields.items():
        if about.is_required() or draw(st.integers(0, 3)) == 0:
            data[field] = draw(values if draw(st.integers(0, 7)) == 0 else likely.get(field, texts))
    if name == "start" and not data.keys() & {"message", "input"}:
        field = draw(st.sampled_from(["message", "input"]))
        data |= {"graph": "desk", field: draw(likely[field])}
    return name, data


@pytest.fixture
def log(log_to):
    """A graph may fail on the input that it is given. The server may not."""
    stream = log_to(io.StringIO())
    yield stream
    records = map(json.loads, stream.getvalue().splitlines())
    assert [r for r in records if "exception" in r and r["event"] != "run_failed"] == []


@pytest.fixture
async def targets(log, marked_server, open_wire):
    wire = await open_wire(marked_server, token=mint("alice", ADMIN))
    return [
        await TargetThread.reach(wire, course) for course in ("finish", "fail", "ask", "refund")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("scopes", [(), (ADMIN,)], ids=["end user", "admin"])
async def test_commands_with_arbitrary_fields_are_answered(
    database, marked_server, targets, connect, scopes
):
    wire = await connect(marked_server, token=mint("alice", *scopes))
    codes = set()

    async def check(command):
        name, data = command
        reply = await reply_to(wire, json.dumps({"id": 1, "command": name, "data": data}))
        codes.add(reply["data"]["code"] if reply["event"] == "nack" else "ack")
        assert "internal" not in codes, reply

    await for_all(commands(plausible(targets)), check, 300)
    assert codes >= {"ack", "invalid", "not_found"}


async def test_arbitrary_json_and_bytes_are_answered(log, marked_server, connect):
    wire = await connect(marked_server, token=mint())
    names = st.sampled_from(sorted(COMMANDS)) | values
    shaped = st.fixed_dictionaries({}, optional={"id": values, "command": names, "data": values})

    async def check(payload):
        reply = await reply_to(wire, payload)
        assert reply["data"].get("code") != "internal"

    await for_all((shaped | values).map(json.dumps) | st.text() | st.binary(), check, 300)


@pytest.mark.slow
async def test_arbitrary_ids_cursors_and_bodies_never_break_a_route(
    database, marked_server, targets, open_wire
):
    wire = await open_wire(marked_server, "sse", token=mint("alice", ADMIN))
    done, likely = targets[0], plausible(targets)
    cursors = texts | texts.map(f"{done.run_id}:".__add__) | st.just(f"{done.run_id}:1")
    escaped = cursors.map(lambda text: quote(text, safe="", errors="surrogatepass"))
    names = "run cursor after since watch limit before order values ticket run_id graph thread_id"
    query = st.dictionaries(st.sampled_from(names.split()), escaped, max_size=2)
    path = st.sampled_from(
        [
            *("/events?", "/events?watch=1", f"/events?run={done.run_id}"),
            *(f"/runs/{done.run_id}/events?", f"/history?thread_id={done.thread_id}"),
            "/chat?graph=desk&message=finish",
        ]
    ) | st.builds("/runs/x{}{}?".format, escaped, st.sampled_from(["", "/events"]))
    last_id = st.none() | cursors.filter(str.isprintable)
    fields = {name: likely[name] | values for name in ("thread_id", "graph", "message", "run_id")}
    fields |= {"approval_id": st.just(targets[2].approval_id) | values, "resume": values}
    body = values | st.fixed_dictionaries({}, optional=fields)
    statuses = set()

    async def get(example):
        path, query, last_id = example
        url = (
            marked_server.url + path + "".join(f"&{name}={value}" for name, value in query.items())
        )
        headers = ACCEPT | ({} if last_id is None else {"Last-Event-ID": last_id})
        async with wire.http.get(URL(url, encoded=True), headers=headers) as response:
            statuses.add(response.status)
            assert response.status < 500
            assert b'"code":"internal"' not in await response.content.readany()

    async def post(example):
        path, body = example
        async with wire.http.post(marked_server.url + path, json=body, headers=ACCEPT) as response:
            assert response.status < 500

    await for_all(st.tuples(path, query, last_id), get, 300)
    await for_all(st.tuples(st.sampled_from(["/chat", "/resume", "/tickets"]), body), post, 150)
    assert statuses >= {200, 400, 404}


async def test_text_cannot_break_out_of_an_event_streams_frame(serve, open_wire, http):
    server = await serve({"chat": chat})
    async with http.post(f"{server.url}/chat", json={"message": HOSTILE}, headers=ACCEPT) as posted:
        messages = [message async for message in sse_messages(posted)]
    assert "".join(m.data["text"] for m in messages if m.event == "token") == f"You said: {HOSTILE}"
    assert [message.event for message in messages].count("done") == 1
    run_id = messages[-1].id.rpartition(":")[0]
    assert all(message.id.startswith(run_id) for message in messages if message.event != "hello")
    run = await (await open_wire(server, "sse")).subscribe(run_id, 0)
    assert run.text == f"You said: {HOSTILE}"


async def test_an_answer_cannot_steer_the_terminal_of_runwire_chat(serve):
    server = await serve({"chat": chat_graph(ScriptedModel(HOSTILE))})
    process = await asyncio.create_subprocess_exec(
        *(RUNWIRE, "chat", "--url", server.url),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    shown = (await process.communicate(b"Hi\n"))[0].decode()
    assert "event: done" in shown
    assert not set(shown) & set("\r\x00\x07\x1b\x9b")
