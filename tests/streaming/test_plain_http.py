"""The routes for a client that only posts and reads JSON."""

import asyncio
from types import SimpleNamespace
from typing import TypedDict

import pytest
from aiohttp import web
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from runwire import Settings, create_app
from tests.support.contract import SCHEMA
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.turns import answers, turn
from tests.support.waiting import Gate


class Review(TypedDict, total=False):
    topic: str
    verdicts: list
    status: str


def review(state):
    verdicts = [interrupt(f"Publish {state['topic']}?"), interrupt("Really?")]
    return {"verdicts": verdicts, "status": "published"}


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def server(serve, gate):
    both = StateGraph(MessagesState)
    for side in ("left", "right"):
        both.add_node(side, lambda state: {"messages": [("ai", interrupt("Well?"))]})
        both.add_edge(START, side)
    graphs = {
        "chat": chat_graph(ScriptedModel(echo)),
        "held": chat_graph(ScriptedModel([gate, "At last."])),
        "broken": chat_graph(ScriptedModel(KeyError("PRIVATE"))),
        "review": chain(review, state=Review),
        "both": both,
    }
    return await serve(graphs, default_graph="chat")


@pytest.fixture
def post(server, http):
    async def post(path, expect=200, /, **body):
        async with http.post(server.url + path, json=body) as response:
            assert response.status == expect, await response.text()
            return await response.json()

    return post


async def test_chat_answers_with_the_reply_and_counts_the_threads_messages(post):
    first = await post("/chat", message="One")
    second = await post("/chat", message="Two", thread_id=first["thread_id"])

    assert [(r["status"], r["reply"], r["message_count"]) for r in (first, second)] == [
        ("done", "You said: One", 2),
        ("done", "You said: Two", 4),
    ]


async def test_other_keys_are_the_input_and_resume_carries_the_run_to_its_output(post):
    asked = await post("/chat", graph="review", topic="cats", thread_id="t")
    assert (asked["status"], asked["interrupt"]) == ("interrupted", "Publish cats?")
    assert (asked["next"], len(asked["approvals"])) == (["review"], 1)

    again = await post("/resume", approval_id=asked["approval_id"], resume=None)
    assert (again["status"], again["interrupt"]) == ("interrupted", "Really?")
    done = await post("/resume", thread_id="t", resume=False)

    assert (done["run_id"], done["verdicts"]) == (asked["run_id"], [None, False])
    assert done["status"] == "done", "the graph's own `status` key must not replace the reply's"


async def test_a_resume_sent_twice_does_not_answer_the_next_question(post):
    asked = await post("/chat", graph="review", topic="cats")

    first, second = [
        await post("/resume", approval_id=asked["approval_id"], resume="yes") for _ in range(2)
    ]
    other = await post("/resume", 409, approval_id=asked["approval_id"], resume="no")

    assert first == second
    assert second["interrupt"] == "Really?"
    assert other["error"]["code"] == "already_decided"


async def test_resume_by_thread_is_refused_unless_exactly_one_approval_is_open(server, http, post):
    await post("/chat", message="Hi", thread_id="none")
    asked = await post("/chat", graph="both", message="Hi", thread_id="two")

    for thread_id in ("none", "two"):
        await post("/resume", 409, thread_id=thread_id, resume=True)
    await post("/resume", 404, thread_id="missing", resume=True)
    forgot = await post("/resume", 400, approval_id=asked["approval_id"])

    assert "resume" in forgot["error"]["message"]
    async with http.get(f"{server.url}/runs/{asked['run_id']}") as response:
        assert ["decision" in item for item in (await response.json())["approvals"]] == [False] * 2


async def test_a_streamed_chat_ends_at_each_pause_and_a_streamed_resume_goes_on(server, listen):
    stream = await listen(f"{server.url}/chat", body={"graph": "review", "topic": "cats"})
    seen = await stream.rest()

    for question in ("Publish cats?", "Really?"):
        [approval] = (message.data for message in seen if message.event == "interrupt")
        assert approval["value"] == question
        answer = {"approval_id": approval["approval_id"], "resume": True}
        seen = await (await listen(f"{server.url}/resume", body=answer)).rest()

    [done] = (message.data for message in seen if message.event == "done")
    assert done["output"]["verdicts"] == [True, True]


async def test_chat_reports_a_failure_safely(post):
    failed = await post("/chat", graph="broken", message="Hi")

    assert (failed["status"], failed["error"]["code"]) == ("failed", "model_error")
    assert "PRIVATE" not in repr(failed)


async def test_chat_reports_a_busy_thread_and_a_cancel(server, open_wire, post, gate):
    wire = await open_wire(server)

    async def meddle():
        await gate.reached()
        busy = await post("/chat", 409, message="Hello?", thread_id="t")
        await wire.ask("cancel", run_id="r")
        return busy

    asking = post("/chat", graph="held", message="Hi", run_id="r", thread_id="t")
    stopped, busy = await asyncio.gather(asking, meddle())

    assert (stopped["status"], busy["error"]["code"]) == ("cancelled", "thread_busy")


async def test_a_caller_that_hangs_up_does_not_stop_its_run(server, open_wire, post, gate):
    asking = asyncio.create_task(post("/chat", graph="held", message="Hi", run_id="r"))
    await gate.reached()
    asking.cancel()
    await asyncio.wait([asking])

    gate.open()

    assert (await post("/chat", graph="held", message="Hi", run_id="r"))["reply"] == "At last."


@pytest.mark.parametrize("body", [b"{", b"[]", b"{}", b"\xff", b'{"message": "Hi", "topic": 1}'])
@pytest.mark.parametrize("path", ["/chat", "/resume"])
async def test_a_bad_body_is_invalid(server, http, path, body):
    headers = {"Content-Type": "application/json"}
    async with http.post(server.url + path, data=body, headers=headers) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (400, "invalid")


async def test_a_run_the_health_and_the_schema_can_be_read(server, http, open_wire):
    run = await turn(await open_wire(server))
    expected = {
        f"/runs/{run.id}": run.snapshot,
        "/health": {"status": "ok"},
        "/schema.json": SCHEMA,
    }

    for path, body in expected.items():
        async with http.get(server.url + path) as response:
            assert await response.json() == body
    async with http.get(f"{server.url}/runs/missing") as response:
        assert (response.status, (await response.json())["error"]["code"]) == (404, "not_found")


async def test_runwire_works_mounted_in_another_application(
    aiohttp_server, stack, sqlite_url, connect, http
):
    async def form(request):
        return web.Response(text=(await request.post())["name"])

    graphs = {"chat": chat_graph(ScriptedModel(echo))}
    host = web.Application()
    host.router.add_post("/form", form)
    host.add_subapp("/agent", create_app(graphs, auth=None, settings=Settings(database=sqlite_url)))
    site = await aiohttp_server(host)
    stack.push_async_callback(site.close)

    wire = await connect(SimpleNamespace(url=str(site.make_url("/agent"))))

    assert answers(await turn(wire)) == ["You said: Hi"]
    foreign = {"Origin": "https://elsewhere.example"}
    async with http.post(site.make_url("/form"), data={"name": "Ada"}, headers=foreign) as response:
        assert await response.text() == "Ada", "Runwire's guard reached the host's own routes"


async def test_a_streamed_resume_does_not_repeat_what_an_earlier_answer_gave(server, post, listen):
    asked = await post("/chat", graph="both", message="Hi")

    for approval, text in zip(asked["approvals"], ("One.", "Two."), strict=True):
        answer = {"approval_id": approval["approval_id"], "resume": text}
        seen = await (await listen(f"{server.url}/resume", body=answer)).rest()

        assert [message.data["text"] for message in seen if message.event == "token"] == [text]
