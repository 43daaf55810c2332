"""What is past a limit is refused briefly and cheaply, and what people really send is not."""

import asyncio
import base64
import io
import json
import random
import re
import time
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

import psutil
import pytest
from langgraph.graph import START, StateGraph, add_messages

from runwire.access.identity import ADMIN
from runwire.settings import MIB
from runwire_protocol import limits
from tests.security.process_graphs import brief, failing, targets
from tests.security.tokens import SECRET, mint


def repeated(item, count):
    return f"[{','.join([item] * count)}]"


def keys(count):
    return ",".join(f'"k{number}":0' for number in range(count))


def messages(*each):
    return f'"input":{{"messages":[{",".join(each)}]}}'


def call_with(arguments):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    return json.dumps({"role": "assistant", "content": "", "tool_calls": [call]})


def past_a_limit():
    """Members of a `start` or of a run's body, and what their refusal must say."""
    empties = repeated("{}", 2_700_000)
    yield f'"modes":{repeated("0", 350_000)}', "modes.*100,000 values"
    yield f'"interrupt_before":{repeated(json.dumps("n"), 90_000)}', "interrupt_before.*1000 items"
    yield keys(90_000), "1,000 keys"
    yield f'"{"k" * 2 * MIB}":0', "1,000 characters"
    yield f'"metadata":{{"a":{empties}}}', "metadata.a.*100,000 values"
    yield f'"metadata":{{"a":{repeated("{}", 90_000)}}}', "metadata.*2,000 values"
    yield f'"metadata":{{"a":"{"x" * 7 * MIB}"}}', "metadata.*65,536 bytes"
    yield f'"context":{{{keys(90_000)}}}', "context.*1,000 keys"
    yield f'"input":{{"a":{repeated(json.dumps(""), 2_700_000)}}}', "input.a.*100,000 values"
    yield messages(*['""'] * 90_000), "input.*5,000 items"
    blocks = repeated('""', 90_000)
    yield messages(f'{{"role":"user","content":{blocks}}}'), "messages.*10,000 content blocks"
    yield messages(call_with(f'{{"a":{empties}}}')), "arguments.*100,000 values"
    yield messages(call_with("[" * 5000)), "input.messages"
    yield f'"input":{{"a":{repeated("1", 90_000)},"b":{2**64}}}', "input.b.*64 bits"


async def over_a_socket(wire, members):
    # With its id last, where a reader that stops early would miss it.
    reply = await wire.send_raw(f'{{"command":"start","data":{{{members}}},"id":"x"}}', "x")
    assert reply["data"]["code"] == "invalid"
    return json.dumps(reply)


async def posted(wire, path, text):
    headers = {"Content-Type": "application/json"}
    body = io.BytesIO(text.encode())
    async with wire.http.post(wire.url + path, data=body, headers=headers) as response:
        assert response.status in (400, 422)
        return await response.text()


async def as_a_posted_command(wire, members):
    text = f'{{"id":"x","command":"start","data":{{{members}}}}}'
    reply = await posted(wire, "/commands", text)
    assert json.loads(reply)["id"] == "x"
    return reply


async def to_the_langgraph_api(wire, members):
    return await posted(wire, "/langgraph/runs", f'{{"assistant_id":"brief",{members}}}')


async def to_chat(wire, members):
    with_input = members if members.startswith('"input"') else f'"message":"Hi",{members}'
    return await posted(wire, "/chat", f"{{{with_input}}}")


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.skipif(not psutil.LINUX, reason="It reads the peak of memory from /proc.")
@pytest.mark.parametrize(
    "send", [over_a_socket, as_a_posted_command, to_chat, to_the_langgraph_api]
)
async def test_a_refusal_is_short_names_the_limit_and_costs_little(
    spawn, open_wire, subtests, send
):
    server = await spawn(*targets("brief"), env={"RUNWIRE_JWT_SECRET": SECRET}, forked=True)
    process = psutil.Process(server.pid)
    await (await (await open_wire(server, token=mint())).start(message="Hi")).completed()
    memory = peak_memory(process)
    for members, expected in past_a_limit():
        with subtests.test(expected):
            wire = await open_wire(server, token=mint(uuid4().hex, ADMIN))
            before = sum(process.cpu_times()[:2])
            reply = await send(wire, members)
            assert sum(process.cpu_times()[:2]) - before < 0.3
            assert len(reply) < 1000
            assert re.search(expected, reply)
            assert peak_memory(process) - memory < 100 * MIB


def history(turns):
    for number in range(turns):
        call = {"id": f"c{number}", "function": {"name": "find", "arguments": '{"q": "a, b"}'}}
        yield {"role": "user", "content": [{"type": "text", "text": f"Question {number}"}]}
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
        yield {"role": "tool", "content": '[{"a": 1}, {"a": 2}]', "tool_call_id": call["id"]}
        yield {"role": "assistant", "content": "Two.", "response_metadata": {"model": "m"}}


def photo():
    data = base64.b64encode(random.Random(1).randbytes(6_000_000)).decode()
    return {"message": [{"type": "image", "base64": data, "mime_type": "image/jpeg"}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields",
    [
        photo,
        lambda: {"input": {"messages": [*history(1000), "And now?"]}},
        lambda: {"message": "Hi", "context": {"embedding": [n / 7e7 for n in range(90_000)]}},
        lambda: {"message": '1,2,"[3]",{4}\\\n' * 300_000},
    ],
    ids=["a photo", "a long history", "an embedding", "a pasted table"],
)
async def test_what_people_really_send_is_taken(wire_to, fields):
    wire = await wire_to(brief)
    assert (await (await wire.start(**fields())).completed())["answer"] == "Noted"


async def test_a_command_may_hold_exactly_so_many_values(serve, connect):
    wire = await connect(await serve({"chat": brief}, max_command_values=50))

    async def send(count):
        """The command, its id, name, data, message, context and list are seven of them."""
        return await wire.send("start", message="[{,,,}]", context={"a": [{}] * (count - 7)})

    assert (await send(50))["event"] == "ack"
    assert (await send(51))["data"]["message"] == (
        "data.context.a: a command may hold at most 50 values in all."
    )


async def test_large_commands_take_turns_over_all_connections_and_small_ones_pass_them(
    serve_with_auth, open_wire
):
    server = await serve_with_auth({"chat": brief})
    wires = [await open_wire(server, way, token=mint()) for way in ("websocket", "sse", "sse")]
    small = await open_wire(server, token=mint())
    other = await open_wire(server, token=mint("other"))
    # Only 3 KB, but each puts off the next by 0.32 s.
    large = {"thread_id": "none", "values": {"messages": [""] * 1000}}
    began = time.monotonic()
    sending = [asyncio.create_task(wire.send("update_state", **large)) for wire in wires]
    await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)
    await small.ask("ping")
    await other.send("update_state", **large)
    assert not all(task.done() for task in sending)
    await asyncio.gather(*sending)
    assert time.monotonic() - began >= 0.6


@pytest.mark.parametrize("way", ["websocket", "sse"])
async def test_large_replies_take_turns_and_small_ones_pass_them(serve_with_auth, open_wire, way):
    class State(TypedDict):
        text: str

    builder = StateGraph(State).add_node("write", lambda state: {"text": "x" * 2 * MIB})
    server = await serve_with_auth({"chat": builder.add_edge(START, "write").compile()})
    wire = await open_wire(server, way, token=mint("alice", ADMIN))
    await open_wire(server, token=mint("other"))
    await (await wire.start(input={"text": ""}, thread_id="t")).completed()
    began = time.monotonic()
    reading = [asyncio.create_task(wire.ask("get_state", thread_id="t")) for _ in range(3)]
    await asyncio.wait(reading, return_when=asyncio.FIRST_COMPLETED)
    await wire.ask("ping")
    assert not all(task.done() for task in reading)
    await asyncio.gather(*reading)
    assert time.monotonic() - began >= 0.85  # Each puts off the next by 0.44 s.


async def test_a_strangers_frame_with_many_values_is_not_parsed(serve_with_auth, open_wire):
    wire = await open_wire(await serve_with_auth({"chat": brief}))
    nack = await wire.refused("auth", token=mint(), padding=[{}] * 1000)
    assert nack["code"] == "unauthenticated"


async def test_a_socket_is_not_kept_waiting_long_for_a_turn(serve_with_auth, open_wire):
    wire = await open_wire(await serve_with_auth({"chat": brief}), token=mint())
    largest = {"thread_id": "none", "values": {"messages": [""] * 5000, "a": [0] * 90_000}}
    assert (await wire.refused("update_state", **largest))["code"] == "not_found"
    assert (await wire.refused("update_state", **largest))["code"] == "rate_limited"
    await wire.ask("ping")


@pytest.mark.parametrize("others", [0, 1])
async def test_input_that_stalls_other_users_puts_off_the_next(serve_with_auth, open_wire, others):
    def slow_reducer(old, new):
        until = time.thread_time() + (0.15 if new else 0)
        while time.thread_time() < until:
            pass
        return new

    class State(TypedDict):
        rows: Annotated[list, slow_reducer]

    builder = StateGraph(State).add_node("idle", lambda state: None).add_edge(START, "idle")
    server = await serve_with_auth({"chat": builder.compile()})
    wire = await open_wire(server, token=mint("alice", ADMIN))
    for _ in range(others):
        await open_wire(server, token=mint("other"))
    await (await wire.start(input={"rows": [0] * 30_000})).completed()
    reply = await wire.send("update_state", thread_id="none", values={"rows": [0] * 30_000})
    assert reply["data"]["code"] == ("rate_limited" if others else "not_found")


async def test_any_key_that_becomes_messages_has_their_limit(wire_to):
    class State(TypedDict):
        history: Annotated[list, add_messages]

    builder = StateGraph(State).add_node("idle", lambda state: None).add_edge(START, "idle")
    wire = await wire_to(builder.compile())
    nack = await wire.refused("start", input={"history": [""] * 5001})
    assert nack["message"] == "input.history: may have at most 5,000 items."


@pytest.mark.parametrize(
    "message",
    ["word " * 5000, [{"type": "text", "text": "See"}, {"type": "image", "url": "data:,a"}]],
    ids=["text", "blocks"],
)
async def test_a_large_message_is_whole_in_a_fork_and_a_replay(wire_to, message):
    wire = await wire_to(brief)
    run = await wire.start(message=message)
    said = (await run.completed())["messages"][0]
    history = await wire.ask("get_history", thread_id=run.thread_id, order="asc")
    at = {"thread_id": run.thread_id, "checkpoint_id": history["checkpoints"][1]["checkpoint_id"]}
    for command, data in (("fork", {"from_run_id": run.id}), ("replay", at)):
        again = await wire.subscribe((await wire.ask(command, **data))["run_id"], 0)
        assert (await again.completed())["messages"][0] == said


async def test_a_run_stored_with_more_than_the_limits_opens_and_is_retried_and_forked(
    serve, open_wire, monkeypatch
):
    server = await serve({"chat": failing})
    wire = await open_wire(server)
    metadata = {"a": ["x" * 100] * 3000}
    blocks = {"role": "user", "content": ["x"] * 10_001}
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(limits, "MAX_METADATA_VALUES", 10**9)
        earlier_version.setattr(limits, "MAX_METADATA_BYTES", 10**9)
        earlier_version.setattr(limits, "MAX_MESSAGE_PARTS", 10**9)
        run = await wire.start(input={"messages": [blocks, "Hi"]}, metadata=metadata)
        await run.ended()
    assert (await wire.ask("get_run", run_id=run.id))["metadata"] == metadata
    for command, more in (("retry", {}), ("fork", {}), ("fork", {"message": "Again"})):
        started = await wire.ask(command, from_run_id=run.id, **more)
        again = await (await wire.subscribe(started["run_id"], 0)).ended()
        assert (again["metadata"], again["error"]["code"]) == (metadata, "graph_error")


async def test_a_malformed_content_block_is_refused(wire_to):
    wire = await wire_to(brief)
    nack = await wire.refused("start", message=[{"type": "non_standard", "value": True}])
    assert nack["message"] == "input.messages: a content block is malformed."


async def test_a_run_whose_input_a_reducer_refused_cannot_be_retried(wire_to):
    wire = await wire_to(brief)
    run = await wire.start(input={"messages": [{"type": "remove", "content": "", "id": "none"}]})
    await run.ended()
    assert (await wire.refused("retry", from_run_id=run.id))["code"] == "conflict"


@pytest.mark.parametrize(
    "wanted",
    [{"a": {"b": 1}}, {"a": {"$gt": [1]}}, {"a": 2**63}, dict.fromkeys(map(str, range(999)))],
)
async def test_no_filter_breaks_the_store(serve, http, database, wanted):
    server = await serve({"chat": brief})
    url = f"{server.url}/langgraph/store/items/search"
    async with http.post(url, json={"filter": wanted}) as response:
        assert response.status in (200, 422)
