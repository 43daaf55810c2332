"""The routes that an EventSource can read."""

from urllib.parse import quote

import pytest
from langgraph.types import interrupt

from runwire.app import drain
from tests.support.contract import read_frame
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, echo
from tests.support.sse import ACCEPT
from tests.support.turns import turn
from tests.support.waiting import Gate, eventually


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def model(gate):
    return ScriptedModel(["Before", gate, " and after."])


@pytest.fixture
async def server(serve, model):
    def ask(state):
        return {"messages": [("ai", f"Painted {interrupt('Which colour?')}.")]}

    graphs = {
        "held": chat_graph(model),
        "echo": chat_graph(ScriptedModel(echo)),
        "ask": chain(chat_node(ScriptedModel("Let me ask. ")), ask),
    }
    return await serve(graphs, default_graph="held")


def text_of(*streams):
    return "".join(m.data["text"] for stream in streams for m in stream.seen if m.event == "token")


def envelopes(*streams):
    return [envelope for stream in streams for m in stream.seen for envelope in read_frame(m.text)]


def has(event, run_id=None):
    return lambda message: any(
        (envelope["event"], envelope.get("run_id")) == (event, run_id)
        for envelope in read_frame(message.text)
    )


async def test_a_runs_named_events_are_its_log(server, open_wire, listen):
    run = await turn(await open_wire(server), "a\r\n\r\nevent: done\ndata: {}", graph="echo")

    stream = await listen(f"{server.url}/runs/{run.id}/events")
    logged = [m for m in await stream.rest() if m.event not in ("hello", "synced")]

    assert [(m.event, m.id, m.data) for m in logged] == [
        (e["event"], f"{run.id}:{e['seq']}", e["data"]) for e in run.events
    ]
    assert stream.response.headers["Cache-Control"] == "no-cache, no-transform"
    assert stream.response.headers["X-Accel-Buffering"] == "no"


async def test_last_event_id_wins_over_after_and_the_ending_gives_204(server, open_wire, listen):
    run = await turn(await open_wire(server), graph="echo")
    url, last = f"{server.url}/runs/{run.id}/events", run.seqs[-1]

    assert (await (await listen(f"{url}?after=1")).until("status")).id == f"{run.id}:2"
    resumed = await (await listen(f"{url}?after=1", last_id=f"{run.id}:{last - 1}")).rest()
    assert [m.event for m in resumed if m.event in run.names] == ["done"]

    assert (await listen(f"{url}?after={last}")).response.status == 204
    assert (await listen(url, last_id=resumed[-1].id)).response.status == 204


async def test_chat_takes_any_message_from_its_query(server, listen):
    message = "50% & more + «ü»?\n#1"
    stream = await listen(f"{server.url}/chat?graph=echo&thread_id=t&message={quote(message)}")

    await stream.rest()

    done = next(m.data for m in stream.seen if m.event == "done")
    assert (done["thread_id"], text_of(stream)) == ("t", f"You said: {message}")


async def test_an_event_source_that_reconnects_after_any_message_rejoins_its_run(
    server, listen, gate, model
):
    url = f"{server.url}/chat?message=Hi"
    first = await listen(url)
    await first.until("token")
    await first.aclose()

    cuts = range(len(first.seen))
    rejoined = [await listen(url, last_id=first.seen[cut].id) for cut in cuts]
    gate.open()

    for cut, stream in zip(cuts, rejoined, strict=True):
        stream.seen += first.seen[: cut + 1]
        await stream.rest()
        assert text_of(stream) == "Before and after."
    assert (await listen(url, last_id=rejoined[0].seen[-1].id)).response.status == 204
    assert len(model.histories) == 1


async def test_chat_with_the_same_run_id_rejoins_without_a_cursor(server, listen, gate, model):
    gate.open()

    for _ in range(2):
        stream = await listen(f"{server.url}/chat?message=Hi&run_id=mine")
        await stream.rest()
        assert text_of(stream) == "Before and after."
    assert len(model.histories) == 1


async def test_chat_stays_open_through_a_pause(server, open_wire, listen):
    stream = await listen(f"{server.url}/chat?graph=ask&message=Paint")
    approval = (await stream.until("interrupt")).data

    await (await open_wire(server)).ask("resume", answers={approval["approval_id"]: "red"})
    await stream.until("done")

    assert text_of(stream) == "Let me ask. Painted red."


async def test_a_page_that_only_appends_gets_an_error_where_a_retraction_is_due(serve, listen):
    model = ScriptedModel(["False", Gate()], "The answer.")
    server = await serve({"chat": chat_graph(model)}, drain_timeout=0.1)
    before = await listen(f"{server.url}/chat?message=Hi")
    last = await before.until("token")

    await server.restart()
    after = await listen(f"{server.url}/chat?message=Hi", last_id=last.id)
    error = await after.until("error")
    await after.rest()
    again = await listen(f"{server.url}/chat?message=Hi", last_id=after.seen[-1].id)
    if again.response.status != 204:
        await again.rest()

    assert error.data["retryable"] is True
    assert text_of(before, after, again) == "False"


async def test_an_event_source_that_comes_back_after_expiry_is_told_the_end(serve, listen):
    graphs = {"chat": chat_graph(ScriptedModel("Hello."))}
    server = await serve(graphs, retention=0.2, poll_interval=0.05)
    url = f"{server.url}/chat?message=Hi&run_id=r"
    await (await listen(url)).rest()

    async def expired():
        seen = await (await listen(url, last_id="r:1")).rest()
        return seen if "snapshot" in [message.event for message in seen] else None

    seen = await eventually(expired, "the events to expire")

    assert (await listen(url, last_id=seen[-1].id)).response.status == 204


@pytest.mark.parametrize("accept", ["*/*", "text/html,*/*;q=0.8", "image/*"])
async def test_a_link_or_an_image_cannot_start_a_chat(server, http, open_wire, accept):
    async with http.get(f"{server.url}/chat?message=Hi", headers={"Accept": accept}) as response:
        assert "text/event-stream" in (await response.json())["error"]["message"]
    async with http.head(f"{server.url}/chat?message=Hi", headers=ACCEPT) as response:
        assert not response.ok

    assert (await (await open_wire(server)).ask("list_runs"))["items"] == []


@pytest.mark.parametrize(
    ("path", "last_id", "status"),
    [
        ("/runs/missing/events", None, 404),
        ("/runs/r/events?after=soon", None, 400),
        ("/runs/r/events?after=-1", None, 400),
        ("/runs/r/events", "nonsense", 400),
        ("/runs/r/events", "another:1", 400),
        ("/chat", None, 400),
        ("/chat?message=Hi&graph=missing", None, 404),
        ("/chat?message=Hi", "missing:3", 404),
        ("/chat?message=Hi", "nonsense", 400),
        ("/events?run=r:soon", None, 400),
        ("/events?watch=1&since=yesterday", None, 400),
    ],
)
async def test_a_bad_request_is_a_json_error_and_starts_nothing(
    server, open_wire, listen, path, last_id, status
):
    wire = await open_wire(server)
    await turn(wire, graph="echo", run_id="r")

    response = (await listen(server.url + path, last_id=last_id)).response

    assert response.status == status
    assert set((await response.json())["error"]) == {"code", "message", "retryable"}
    assert len((await wire.ask("list_runs"))["items"]) == 1


@pytest.mark.parametrize("by", ["header", "query"])
async def test_one_id_resumes_every_run_of_a_stream(server, open_wire, listen, gate, by):
    wire = await open_wire(server)
    runs = [await turn(wire, graph="echo", run_id="ended")]
    runs += [await wire.start(message="Hi", run_id=name) for name in ("a", "b")]
    for run in runs[1:]:
        await run.shows("Before")
    url = f"{server.url}/events?run=ended:0&run=a:0&run=b:0"
    first = await listen(url)
    await first.until(lambda _: [e["event"] for e in envelopes(first)].count("synced") == 3)
    await first.aclose()
    gate.open()
    for run in runs:
        await run.completed()

    for cut, message in enumerate(first.seen, 1):
        if by == "query" and message.id:
            second = await listen(f"{server.url}/events?cursor={quote(message.id)}")
        else:
            second = await listen(url, last_id=message.id)
        second.seen += first.seen[:cut]
        await second.until(lambda _, s=second: [e["event"] for e in envelopes(s)].count("done") > 2)

        logged = [envelope for envelope in envelopes(second) if "seq" in envelope]
        for run in runs:
            assert [envelope for envelope in logged if envelope["run_id"] == run.id] == run.events


async def test_a_run_that_cannot_be_had_gets_a_nack_and_the_rest_stream(server, open_wire, listen):
    await turn(await open_wire(server), graph="echo", run_id="r")

    stream = await listen(f"{server.url}/events?run=missing:0&run=r:0")
    await stream.until(has("done", "r"))

    assert envelopes(stream)[0]["event"] == "hello"
    [nack] = (envelope for envelope in envelopes(stream) if envelope["event"] == "nack")
    assert (nack["run_id"], nack["data"]["code"]) == ("missing", "not_found")


async def test_a_quiet_named_stream_is_kept_alive(serve, listen):
    server = await serve({"chat": chat_graph(ScriptedModel(["Wait", Gate()]))}, heartbeat=0.1)
    stream = await listen(f"{server.url}/chat?message=Hi")
    await stream.until("token")

    for _ in range(3):
        assert await stream.response.content.readany()


async def test_a_stream_may_ask_for_a_quicker_heartbeat(serve, listen):
    server = await serve({"chat": chat_graph(ScriptedModel(echo))}, heartbeat=3600)
    stream = await listen(f"{server.url}/events?heartbeat=1")
    await stream.until(lambda message: message.data[0]["event"] == "ping")

    for wrong in ("0", "0.01", "nan", ""):
        assert (await listen(f"{server.url}/events?heartbeat={wrong}")).response.status == 400


async def test_a_large_frame_comes_after_a_warning(serve, connect):
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel("x" * 20_000))}))
    run = await turn(wire)

    warning = await wire.expect("ping")
    assert warning["data"]["next_bytes"] > 20_000
    assert wire.position(warning) < wire.position(await wire.expect("done", run_id=run.id))


async def test_a_stream_says_hello_before_it_warns_of_a_large_replay(serve, open_wire, listen):
    server = await serve({"chat": chat_graph(ScriptedModel("x" * 20_000))})
    run = await turn(await open_wire(server))
    stream = await listen(f"{server.url}/events?run={run.id}:0")
    await stream.until(lambda message: len(message.data) > 1)

    assert [message.data[0]["event"] for message in stream.seen] == ["hello", "ping", "created"]


async def test_a_draining_server_ends_streams_and_asks_for_a_retry(server, open_wire, listen):
    waiting = await (await open_wire(server)).start(graph="ask", message="Hi")
    await waiting.waiting()
    paths = [f"/runs/{waiting.id}/events", f"/events?run={waiting.id}:0", "/chat?message=Hi"]
    streams = [await listen(server.url + path) for path in paths[:2]]

    await drain(server.app)

    for stream in streams:
        await stream.rest()
    for path in paths:
        response = (await listen(server.url + path)).response
        assert (response.status, response.content_type) == (200, "text/event-stream")
        assert "retry:" in await response.text()
