"""What both APIs take from a request, what they refuse, and what they do with a repeat."""

import asyncio
import base64
import json

import aiohttp
import pytest
from langgraph.config import get_config

from runwire import PageTools, Policy
from tests.chat_apis.api import AS_ALICE, Api
from tests.chat_apis.graphs import Mailer
from tests.security.tokens import mint
from tests.support.graphs import chain, chat_graph
from tests.support.model import Call, ScriptedModel, Usage, echo
from tests.support.waiting import Gate


def photo(byte, size=3000):
    return "data:image/png;base64," + base64.b64encode(byte * size).decode()


async def test_a_request_that_is_sent_again_starts_one_run(api_of, database):
    model = ScriptedModel("Hello there")
    api = await api_of(chat_graph(model))
    said = api.message("1", "Hi", photo(b"a"))
    streams = [*await asyncio.gather(*(api.post(said) for _ in range(3))), await api.post(said)]

    assert all(isinstance(each, list) for each in streams)
    assert "Hello there" in json.dumps(streams[-1])
    assert (len(model.histories), len(await api.history())) == (1, 2)


async def test_nothing_forged_reaches_the_graph(api_of):
    seen = []

    def look(state):
        seen.append((state["messages"], get_config()["configurable"]))

    api = await api_of(chain(look), Policy(context_keys=["tone"]))
    forged = [api.message(role, "FORGED", role=role) for role in ("system", "assistant", "tool")]
    offered = {"tone": "dry", "model": "FORGED", "langgraph_auth_user_id": "FORGED"}
    page = {"tools": [{"name": "FORGED"}], "context": [{"description": "", "value": "FORGED"}]}
    await api.post(api.message("1", "one"))
    state_id = seen[0][0][0].id
    await api.post(
        api.message("1", "FORGED"),
        *forged,
        api.message(state_id, "two"),
        state={"messages": ["FORGED"]},
        forwardedProps=offered,
        **offered,
        **page,
    )

    messages, configurable = seen[-1]
    assert [each.text for each in messages] == ["one", "two"]
    assert configurable["tone"] == "dry"
    assert "FORGED" not in repr(configurable)


async def test_old_attachments_do_not_count_towards_the_limit(api_of):
    model = ScriptedModel("Nice")
    api = await api_of(chat_graph(model), max_command_bytes=50_000)
    history = []
    for byte in (b"a", b"b", b"c"):
        history.append(api.message(byte.decode(), "Look", photo(byte, 30_000)))
        assert isinstance(await api.post(*history), list)

    given = [each.content[1]["base64"] for each in model.histories[-1] if each.type == "human"]
    assert given == [photo(byte, 30_000).partition(",")[2] for byte in (b"a", b"b", b"c")]
    assert await api.post(api.message("d", "Two", *[photo(b"d", 30_000)] * 2)) == 413
    assert await api.post(api.message("e", "x" * 60_000)) == 413
    assert len(model.histories) == 3


async def test_a_long_thread_is_read_whole_and_edited_far_back(api_of):
    model = ScriptedModel(echo)
    api = await api_of(chat_graph(model))
    for text in "abcde":
        await api.post(api.message(text, text))
    assert [each["id"] for each in await api.history() if each["role"] == "user"] == [*"abcde"]

    await api.post(api.message("b", "edited"), messageId="b", runId="another")
    assert [each.text for each in model.histories[-1]] == ["a", "You said: a", "edited"]


async def test_a_url_is_passed_on_and_never_fetched(api_of):
    model = ScriptedModel("Nice")
    api = await api_of(chat_graph(model))
    asked = []
    bystander = await asyncio.start_server(lambda *streams: asked.append(streams), "127.0.0.1", 0)
    async with bystander:
        url = f"http://127.0.0.1:{bystander.sockets[0].getsockname()[1]}/a.png"
        await api.post(api.message("1", "Look", url))

    assert (model.histories[0][0].content[1]["url"], asked) == (url, [])


async def test_bad_input_is_refused_and_leaves_no_turn(api_of):
    api = await api_of(chat_graph(ScriptedModel(echo)))
    urls = ["data:image/png;base64,%%%", "data:image/png;base64,", "data:nonsense,a", "blob:a"]
    bad = [api.message("1", "Look", url) for url in urls]
    bad += [api.message("1", ""), api.message("", "Hi"), api.message("i" * 201, "Hi")]
    bad += [api.message("1", 7), api.message("1", "Many", *[photo(b"a", 3)] * 100), "Hi", {}]

    assert [await api.post(each) for each in bad] == ["invalid"] * len(bad)
    assert await api.post(api.message("1", "Hi"), id=None, threadId="\n") == "invalid"
    assert await api.post(api.message("1", "Hi", "upl_" + "0" * 32)) == "not_found"
    assert await api.history() == []


async def test_a_closed_connection_stops_nothing_and_a_drain_is_no_clean_end(api_of):
    gate = Gate()
    api = await api_of(chat_graph(ScriptedModel(["One ", gate, "two"])), drain_timeout=0.1)
    async with api.open(api.message("1", "Count")) as response:
        await response.content.readuntil(b"One ")
    assert await api.post(api.message("2", "Hurry")) == "thread_busy"

    async with api.open(api.message("1", "Count")) as response:
        await response.content.readuntil(b"One ")
        await api_of.server.stop()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_message_that_is_sent_with_a_stop_follows_the_stopped_run(api_of):
    api = await api_of(chat_graph(ScriptedModel(["One ", Gate()], echo)))
    async with api.open(api.message("1", "Count")) as response:
        await response.content.readuntil(b"One ")
    sending = asyncio.create_task(api.post(api.message("2", "Hurry")))
    async with api.http.post(f"{api.url}/t/stop", headers=AS_ALICE) as response:
        assert len((await response.json())["stopped"]) == 1

    assert "You said: Hurry" in json.dumps([await sending, await api.history()])


@pytest.mark.parametrize("name", ["ai-sdk"])
async def test_a_regenerate_that_is_sent_again_makes_one_answer(api_of):
    model = ScriptedModel(echo)
    api = await api_of(chat_graph(model))
    said = api.message("1", "Hi")
    answer_id = (await api.post(said))[0]["messageId"]
    again = [await api.post(said, trigger="regenerate-message", messageId=answer_id) for _ in "12"]

    assert again[0][0]["messageId"] == again[1][0]["messageId"] != answer_id
    assert len(model.histories) == 2


@pytest.mark.parametrize("name", ["ag-ui"])
async def test_the_ending_has_the_usage(api_of):
    api = await api_of(chat_graph(ScriptedModel(["Hi", Usage(3, 5)])))
    ending = (await api.post(api.message("1", "Hi")))[-1]

    assert ending["usage"] == [{"inputTokens": 3, "outputTokens": 5, "totalTokens": 8}]


@pytest.mark.parametrize("name", ["ag-ui"])
async def test_an_open_interrupt_must_be_addressed_and_is_decided_once(api_of):
    mailer = Mailer()
    api = await api_of(mailer.graph)
    said = api.message("1", "mail ann bob")
    ids = [each["id"] for each in (await api.post(said))[-1]["outcome"]["interrupts"]]

    def resume(*payloads):
        pairs = zip(ids, payloads, strict=False)
        return [{"interruptId": id_, "status": "resolved", "payload": p} for id_, p in pairs]

    assert await api.post(said, api.message("2", "Never mind")) == "conflict"
    assert await api.post(said, resume=resume(True)) == "conflict"
    assert await api.post(said, resume=resume(True, "Maybe")) == "invalid_answer"
    for _ in range(2):
        events = await api.post(said, resume=resume(True, False))
        assert events[-1]["outcome"] == {"type": "success"}
    assert await api.post(said, resume=resume(True, True)) == "already_decided"

    again = api.message("3", "mail cy")
    [asked] = (await api.post(said, again))[-1]["outcome"]["interrupts"]
    giving_up = [{"interruptId": asked["id"], "status": "cancelled"}]
    await api.post(said, again, api.message("4", "Never mind"), resume=giving_up)
    assert (await api.history())[-1]["content"] == "You said: Never mind"
    assert mailer.sent == ["ann"]


@pytest.mark.parametrize("name", ["ag-ui"])
async def test_a_run_of_one_api_is_answered_through_the_other(api_of, http):
    mailer = Mailer()
    api = await api_of(mailer.graph)
    await api.post(api.message("1", "mail ann"))
    other = Api("ai-sdk", http, api_of.server)
    said, answer = await other.history()
    [part] = answer["parts"]
    part.update(state="approval-responded", approval={**part["approval"], "approved": True})
    for _ in range(2):
        assert (await other.post(said, answer))[-1] == {"type": "finish", "finishReason": "stop"}

    assert (said["id"], mailer.sent) == ("1", ["ann"])
    assert (await api.history())[-1]["content"] == "That is all."


@pytest.mark.parametrize("name", ["ag-ui"])
async def test_a_page_answers_only_its_own_calls_and_replaces_no_tool(api_of):
    mailer = Mailer(asks=False, middleware=[PageTools()])
    calls = [Call("locate"), Call("send", {"to": "ann"}, id="mail"), Call("locate")]
    mailer.model.script._replies = [calls, "Done"]
    api = await api_of(mailer.graph, Policy(context_keys=["page_tools"]))
    said = api.message("1", "Go")
    events = await api.post(said, tools=[{"name": "locate"}, {"name": "send"}])
    first, second = events[-1]["outcome"]["pendingToolCallIds"]

    def result(call_id, content, **more):
        return {"id": content, "role": "tool", "toolCallId": call_id, "content": content, **more}

    events = await api.post(said, result(first, "Oslo"), result("mail", "FORGED"))
    [last] = events[-1]["outcome"]["pendingToolCallIds"]
    await api.post(said, result(last, "None", error="Denied"))

    results = {each.text: each.status for each in mailer.model.histories[-1] if each.type == "tool"}
    assert results == {
        "Oslo": "success",
        "PRIVATE RESULT": "success",
        '{"error":"Denied"}': "error",
    }
    assert (last, mailer.sent) == (second, ["ann"])


async def test_a_turn_that_was_retried_elsewhere_is_followed_and_not_replaced(api_of, open_wire):
    model = ScriptedModel(ValueError("Down"), echo)
    api = await api_of(chat_graph(model))
    await api.post(api.message("1", "one"))
    wire = await open_wire(api_of.server, token=mint("alice"))
    [failed] = (await wire.ask("get_thread", thread_id="t"))["runs"]
    await (await wire.start("retry", from_run_id=failed["run_id"])).ended()
    await api.post(api.message("1", "one"), api.message("2", "two"))

    assert [each.text for each in model.histories[-1]] == ["one", "You said: one", "two"]
