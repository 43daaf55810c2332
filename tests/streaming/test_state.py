"""The keys of the state that a policy opens, as `state` events."""

from typing import Annotated

import pytest
from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState

from runwire import Policy, StartupError
from tests.support.graphs import chain


class State(MessagesState):
    plan: str
    draft: str
    secret: str
    files: Annotated[list, DeltaChannel(lambda held, writes: sum(writes, held))]


def writes(**update):
    return lambda state: update


async def test_each_step_sends_the_open_keys_that_it_changed(serve, connect):
    graph = chain(
        ("a", writes(plan="Write", draft="One", secret="PRIVATE")),
        ("b", writes(plan="Write", draft="Two")),
        state=State,
    )
    policy = Policy(state_keys={"plan", "draft"})
    wire = await connect(await serve({"g": graph}, policy={"g": policy}))
    run = await wire.start(message="Hi")
    await run.ended()

    assert run.all("state") == [{"draft": "One"}, {"plan": "Write"}, {"draft": "Two"}]
    assert (await wire.ask("get_run", run_id=run.id))["state"] == {"plan": "Write", "draft": "Two"}


async def test_a_value_past_the_limit_is_left_out_and_the_thread_goes_on(serve, open_wire):
    def draft(state):
        return {"plan": "Write", "draft": "x" * int(state["messages"][-1].text)}

    policy = {"g": Policy(state_keys={"draft"})}
    server = await serve({"g": chain(draft, state=State)}, policy=policy, max_event_bytes=5000)
    wire = await open_wire(server)
    for size in ("6000", "1"):
        run = await wire.start(message=size, thread_id="t")
        await run.ended()

    assert run.all("state") == [{"draft": "x"}]


@pytest.mark.parametrize(
    ("key", "said"),
    [("plans", "Did you mean 'plan'?"), ("messages", "private"), ("files", "DeltaChannel")],
)
async def test_a_key_that_cannot_be_shown_stops_the_start(serve, key, said):
    with pytest.raises(StartupError, match=said):
        await serve(
            {"g": chain(("a", writes()), state=State)}, policy={"g": Policy(state_keys={key})}
        )
