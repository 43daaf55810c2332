"""A new thread's `supersteps`, and a search's `extract`."""

import pytest
from langgraph_sdk.errors import PermissionDeniedError, UnprocessableEntityError

from runwire.access.identity import STATE_WRITE
from tests.langgraph_api.agent import asking, noting, say, steps, texts
from tests.langgraph_api.stored import row_counts, with_deltas
from tests.support.versions import DELTA_CHANNEL

GUARDED = {"nodes": {"pay": {"required_scope": "finance"}}}


def step(node, values=None, **more):
    return {"updates": [{"as_node": node, "values": values, **more}]}


async def test_supersteps_give_the_history_that_langgraph_does(serve, database, sdk_for):
    sdk = await sdk_for(await serve({"g": steps(noting("a"), noting("b"))}))
    supersteps = [
        step("__input__", {"log": ["i"]}),
        step("__start__", {"log": ["i"]}),
        step("a", command={"update": {"log": ["A"]}, "goto": "a"}),
    ]
    await sdk.threads.create(thread_id="t")  # As a first request that was cut off leaves it.
    for _ in range(2):  # A request that is sent again adds nothing.
        made = await sdk.threads.create(
            thread_id="t", graph_id="g", supersteps=supersteps, if_exists="do_nothing"
        )
        assert made["values"]["log"] == ["i", "A"]
    history = await sdk.threads.get_history("t")
    assert [(each["values"]["log"], each["next"]) for each in history] == [
        (["i", "A"], ["a", "b"]),
        (["i"], ["a"]),
        ([], ["__start__"]),
    ]
    assert (await sdk.runs.wait("t", "g"))["log"] == ["i", "A", "a", "b", "b"]


async def test_a_conversation_is_brought_over_and_continued(sdk):
    said = [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello"}]
    made = await sdk.threads.create(
        graph_id="agent", supersteps=[step("model", {"messages": said})]
    )
    result = await sdk.runs.wait(made["thread_id"], "agent", input=say("more"))
    assert texts(result) == ["Hi", "Hello", "more", "You said: more"]


@DELTA_CHANNEL
async def test_supersteps_write_to_a_delta_channel(serve, sdk_for):
    sdk = await sdk_for(await serve({"g": with_deltas()}))
    made = await sdk.threads.create(supersteps=[step("a", {"log": [word]}) for word in "xyz"])
    assert made["values"]["log"] == [*"xyz"]


@pytest.mark.parametrize(
    "wrong",
    [
        step("nowhere"),
        step("a", {"nothing": 1}),
        step("a", {"log": 5}),
        step("a", command={"goto": "nowhere"}),
        step("a", command={"resume": 1}),
        step("__end__", {"log": []}),
    ],
)
async def test_a_superstep_that_is_refused_leaves_no_thread(sdk, server, wrong):
    before = await row_counts(server)
    with pytest.raises(UnprocessableEntityError, match=r"supersteps\.1"):
        await sdk.threads.create(graph_id="questions", supersteps=[step("a", {"log": [1]}), wrong])
    assert await row_counts(server) == before


async def test_supersteps_take_nobody_past_a_guard(ordinary):
    sdk = await ordinary(steps(asking("pay"), noting("send")), GUARDED)
    for caller in (
        sdk,
        await sdk.of("al", STATE_WRITE),
        await sdk.of("al", STATE_WRITE, "finance"),
    ):
        with pytest.raises(PermissionDeniedError):
            await caller.threads.create(supersteps=[step("pay", {"log": ["pay=yes"]})])
    assert await sdk.threads.count() == 1


async def test_a_search_extracts_values_by_their_paths(sdk):
    await sdk.threads.create(thread_id="t", metadata={"tags": ["a", "b"]})
    await sdk.runs.wait("t", "agent", input=say("hi"))
    paths = {
        "last": "values.messages[-1].content",
        "tag": "metadata.tags[0]",
        "beyond": "values.messages[9]",
        "no_list": "metadata[0]",
        "no_object": "metadata.tags.a",
    }
    found = await sdk.http.post("/threads/search", json={"select": ["thread_id"], "extract": paths})
    extracted = dict.fromkeys(paths) | {"last": "You said: hi", "tag": "a"}
    assert found == [{"thread_id": "t", "extracted": extracted}]


async def test_nothing_of_a_guarded_question_is_extracted(ordinary):
    def pay(state):
        return asking("the account's number")[1](state)

    sdk = await ordinary(steps(pay), GUARDED)
    await sdk.runs.wait("t", "g", input=say("hi"))
    paths = {name: name for name in ("values", "interrupts", "config", "metadata")}
    [found] = await sdk.http.post("/threads/search", json={"extract": paths})
    assert found["extracted"] == {name: found[name] for name in paths}
    assert found["interrupts"]
    assert "number" not in str(found)
