"""What is malformed, unsupported or past a limit."""

import pytest
from langgraph_sdk.errors import APIStatusError, RateLimitError, UnprocessableEntityError

from runwire import JwtAuth
from runwire.access.identity import STATE_READ
from runwire.langgraph_api import assistant_models, models
from tests.langgraph_api.agent import BEGINNING, drained, say, until_shown
from tests.security.tokens import SECRET, mint

RUN = {"assistant_id": "agent", "input": say("hi")}
MALFORMED = [
    ("/threads", {"thread_id": "a\0"}, "thread_id"),
    ("/threads", {"metadata": {"graph_id": 5}}, "metadata.graph_id"),
    ("/threads", [], "body"),
    ("/threads", {"ttl": {"ttl": 0}}, "ttl"),
    ("/threads", {"ttl": {"ttl": 1, "strategy": "archive"}}, "ttl.strategy"),
    ("/threads", {"supersteps": [{"updates": []}]}, "supersteps"),
    ("/threads/search", {"extract": {"a": "owner"}}, "extract"),
    ("/threads/search", {"extract": {f"a{n}": "values" for n in range(11)}}, "extract"),
    ("/threads/prune", {"thread_ids": ["t"], "strategy": "oldest"}, "strategy"),
    ("/threads/prune", {"thread_ids": ["t"] * 1001}, "thread_ids"),
    ("/runs/batch", RUN, "array"),
    ("/runs/batch", [RUN] * 101, "100"),
    ("/runs/batch", [RUN, 5], "run 1"),
    ("/runs/cancel", {}, "status"),
    ("/runs/cancel", {"thread_id": "t", "status": "all"}, "status"),
    ("/threads/search", {"limit": -1}, "limit"),
    ("/threads/search", {"status": "asleep"}, "status"),
    ("/threads/t/history", {"before": 5}, "before"),
    ("/threads/t/state", {"values": "x"}, "values"),
    ("/threads/t/state", {"values": {"nothing": 1}}, "values.nothing"),
    ("/threads/t/state/checkpoint", {"checkpoint": {"checkpoint_id": 5}}, "checkpoint_id"),
    ("/threads/t/runs", {}, "assistant_id"),
    ("/threads/t/runs", {"assistant_id": "agent"}, "input"),
    ("/threads/t/runs", RUN | {"input": {"messages": [5]}}, "input.messages"),
    ("/threads/t/runs", RUN | {"command": {"goto": [5]}}, "command.goto"),
    ("/threads/t/runs", RUN | {"config": {"configurable": []}}, "config.configurable"),
    ("/threads/t/runs", RUN | {"interrupt_before": ["nowhere"]}, "interrupt_before"),
    ("/threads/t/runs/stream", RUN | {"stream_mode": ["tokens"]}, "stream_mode"),
    ("/threads/t/runs/wait", RUN | {"multitask_strategy": "race"}, "multitask_strategy"),
    ("/threads/t/runs/x/cancel?action=undo", None, "action"),
    ("/threads/t/commands", {"id": 1}, "method"),
    ("/threads/t/commands", {"id": 1, "method": "input.respond"}, "interrupt_id"),
    ("/threads/t/stream/events", {"channels": ["gossip"]}, "channels"),
    ("/runs/wait", RUN | {"input": "hi"}, "input"),
    ("/runs/wait", RUN | {"stream_mood": "values"}, "stream_mood"),
]
ODD_VALUES = [None, True, -1, 2**63, 1.5, "", "\0", "x" * 300, [], [None], [[]], {}, {"": {}}]
NESTED = {
    "checkpoint": ["checkpoint_id", "checkpoint_ns", "configurable"],
    "command": ["resume", "update", "goto"],
    "config": ["configurable", "recursion_limit"],
    "input": ["messages"],
    "values": ["messages"],
}


async def test_a_malformed_body_gets_422_with_the_field_and_changes_nothing(sdk):
    await sdk.threads.create(thread_id="t", graph_id="agent")
    for path, body, field in MALFORMED:
        with pytest.raises(UnprocessableEntityError) as raised:
            await sdk.http.post(path, json=body)
        assert field in raised.value.message, (path, body)
        assert raised.value.body["detail"] == raised.value.message
    assert (await sdk.threads.count(), await sdk.runs.list("t")) == (1, [])


@pytest.mark.parametrize(
    ("path", "valid", "kind"),
    [
        ("/threads", {}, models.NewThread),
        ("/threads/search", {}, models.ThreadSearch),
        ("/assistants/search", {}, assistant_models.AssistantSearch),
        ("/threads/t/history", {}, models.History),
        ("/threads/t/state", {}, models.StateWrite),
        ("/threads/t/state/checkpoint", {}, models.StateRead),
        ("/threads/t/runs/wait", {"assistant_id": "questions"}, models.NewRun),
    ],
)
async def test_no_odd_value_in_any_field_is_a_server_fault(sdk, path, valid, kind):
    await sdk.runs.wait("t", "questions", input={}, if_not_exists="create")
    changes = [{field: value} for field in kind.model_fields for value in ODD_VALUES]
    for field, keys in NESTED.items():
        if field in kind.model_fields:
            changes += [{field: {key: value}} for key in keys for value in ODD_VALUES]
    for change in changes:
        response = await sdk.http.client.post(path, json=valid | change)
        assert response.status_code != 500, change
        assert '"internal"' not in response.text, change


async def test_what_is_not_supported_gets_501_with_its_name(sdk, thread):
    for name, call in {
        "feedback_keys": lambda: drained(sdk.runs.stream(thread, **RUN, feedback_keys=["score"])),
        "POST /threads/t/rewind": lambda: sdk.http.post("/threads/t/rewind", json={}),
    }.items():
        with pytest.raises(APIStatusError) as raised:
            await call()
        assert raised.value.response.status_code == 501
        assert name in raised.value.response.json()["message"]


async def test_a_socket_answers_a_bad_command_and_stays_open(server, thread, http):
    subscribe = {"id": 4, "method": "subscription.subscribe", "params": {"channels": ["values"]}}
    async with http.ws_connect(f"{server.url}/langgraph/threads/{thread}/stream/events") as socket:
        for said, code, word in [
            ("{", "invalid_argument", "JSON"),
            ('{"id": 2, "method": "run.start"}', "invalid_argument", "assistant_id"),
            ('{"id": 3, "method": "state.undo"}', "not_supported", "state.undo"),
        ]:
            await socket.send_str(said)
            reply = await socket.receive_json()
            assert (reply["error"], word in reply["message"]) == (code, True)
        await socket.send_json(subscribe)
        made = (await socket.receive_json())["result"]
        await socket.send_json({"id": 5, "method": "subscription.unsubscribe", "params": made})
        assert await socket.receive_json() == {"type": "success", "id": 5, "result": {}}


async def test_a_stream_past_the_callers_connections_starts_nothing(serve, sdk_for, agent):
    server = await serve({"agent": agent.graph}, JwtAuth(SECRET), max_connections=1)
    sdk = await sdk_for(server, mint("al", STATE_READ))
    held = sdk.runs.stream(None, "agent", input=say("story"), stream_mode="messages-tuple")
    await until_shown(held, BEGINNING)
    with pytest.raises(RateLimitError, match="connections"):
        await drained(sdk.runs.stream(None, **RUN))
    assert await sdk.threads.count() == 1
    await held.aclose()
