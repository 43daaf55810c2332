"""What a graph redacts is redacted wherever Runwire shows it."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, SummarizationMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.types import interrupt

from tests.steering.actions import answer
from tests.support.graphs import chain, chat_node
from tests.support.model import ScriptedModel
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate

EMAIL = "ann@example.org"
CARD = "4111 1111 1111 1111"
SAID = f"Mail {EMAIL} about card {CARD}"
REDACTED = "Mail [REDACTED_EMAIL] about card [REDACTED_CREDIT_CARD]"
NOTES = "Private notes for the model alone. " * 20
CHAT = ("chat", chat_node(ScriptedModel("Done")))


def guarded_agent(*replies):
    middleware = [PIIMiddleware("email"), PIIMiddleware("credit_card")]
    return create_agent(ScriptedModel(*(replies or ["Done"])), middleware=middleware)


def said(snapshot):
    return [item["text"] for item in snapshot["messages"] if item["role"] == "user"]


async def all_that_is_shown(wire, thread_id):
    """The transcript, the title, and each run's events from the first."""
    transcript = await wire.ask("get_thread", thread_id=thread_id)
    shown = [transcript, await wire.ask("list_threads"), await wire.ask("list_runs")]
    for run in transcript["runs"]:
        shown.append((await wire.subscribe(run["run_id"], after=0)).events)
    return json.dumps(shown)


async def title(wire):
    [thread] = (await wire.ask("list_threads"))["items"]
    return thread["title"]


def rewriting(change):
    def rewrite(state):
        last = state["messages"][-1]
        return {"messages": [HumanMessage(change(last.text), id=last.id)]}

    return rewrite


def without_email(text):
    return text.replace(EMAIL, "<EMAIL>")


def in_place(state):
    state["messages"][-1].content = without_email(state["messages"][-1].text)


def in_exchange(state):
    last = state["messages"][-1]
    return {"messages": [RemoveMessage(last.id), HumanMessage(without_email(last.text))]}


async def test_the_middlewares_redaction_reaches_the_screen_the_title_and_the_log(
    wire_to, database
):
    wire = await wire_to(guarded_agent())

    run = await turn(wire, SAID, thread_id="t")

    assert said(run.snapshot) == [REDACTED]
    assert await title(wire) == REDACTED
    shown = await all_that_is_shown(wire, "t")
    assert EMAIL not in shown
    assert CARD not in shown


async def test_it_is_redacted_while_the_run_still_goes_on(wire_to):
    thinking = Gate()
    wire = await wire_to(guarded_agent([thinking, "Done"]))
    run = await wire.start(message=SAID, thread_id="t")

    await run.until(lambda: run.events and said(run.snapshot) == [REDACTED])

    assert await title(wire) == REDACTED
    assert EMAIL not in await all_that_is_shown(wire, "t")


async def test_an_agent_that_is_a_subgraph_redacts_too(wire_to):
    wire = await wire_to(chain(("agent", guarded_agent())))
    assert said((await turn(wire, SAID)).snapshot) == [REDACTED]


async def test_a_fork_never_shows_the_original_again(wire_to):
    wire = await wire_to(guarded_agent())
    first = await turn(wire, SAID)

    fork = await wire.start("fork", from_run_id=first.id)

    assert said(await settled(wire, fork)) == [REDACTED]
    assert "4111" not in json.dumps([each["data"].get("text") for each in fork.events])
    assert EMAIL not in json.dumps(fork.events)


async def test_a_redaction_after_a_pause_reaches_the_stored_snapshot(wire_to):
    ask = ("ask", lambda state: interrupt("?") and None)
    wire = await wire_to(chain(ask, rewriting(without_email), CHAT))
    run = await wire.start(message=SAID, thread_id="t")
    await run.waiting()

    await answer(wire, run.all("interrupt")[0], True)

    assert said(await settled(wire, run)) == [without_email(SAID)]
    assert EMAIL not in await all_that_is_shown(wire, "t")


async def test_a_turn_that_was_stopped_first_is_redacted_with_the_next(wire_to):
    held = Gate()

    async def wait(state):
        await held.wait()

    def redact_all(state):
        human = [each for each in state["messages"] if each.type == "human"]
        return {"messages": [HumanMessage(without_email(each.text), id=each.id) for each in human]}

    wire = await wire_to(chain(wait, redact_all, CHAT))
    stopped = await wire.start(message=SAID, thread_id="t")
    await held.reached()
    await wire.ask("cancel", run_id=stopped.id)
    await stopped.ended()
    held.open()

    await turn(wire, "Go on", thread_id="t")

    assert await title(wire) == without_email(SAID)
    assert EMAIL not in await all_that_is_shown(wire, "t")


async def test_a_photo_stays_with_its_redacted_caption(wire_to):
    photo = {"type": "image", "url": "https://example.com/a.png"}
    wire = await wire_to(chain(rewriting(without_email), CHAT))

    run = await turn(wire, [{"type": "text", "text": SAID}, photo])

    caption = {"type": "text", "text": without_email(SAID)}
    assert run.snapshot["messages"][0]["blocks"] == [caption, photo]


REWRITES = {
    "under its id": ([rewriting(without_email)], without_email(SAID)),
    "in place": ([in_place], without_email(SAID)),
    "in exchange": ([in_exchange], without_email(SAID)),
    "wholly": ([rewriting(lambda text: "[removed]")], "[removed]"),
    "enriched": ([rewriting(lambda text: NOTES + text)], SAID),
    "enriched, then redacted": (
        [("a", rewriting(lambda text: f"VIP. {text}")), ("b", rewriting(without_email))],
        without_email(SAID),
    ),
    "redacted, then enriched": (
        [("a", rewriting(without_email)), ("b", rewriting(lambda text: NOTES + text))],
        without_email(SAID),
    ),
    "both at once": (
        [rewriting(lambda text: NOTES + without_email(text))],
        f"Mail ***@***.*** about card {CARD}",
    ),
    "swapped for a prompt": ([rewriting(lambda text: NOTES)], SAID),
}


@pytest.mark.parametrize("name", REWRITES)
async def test_what_a_node_takes_out_goes_and_what_it_adds_stays_private(wire_to, name):
    nodes, expected = REWRITES[name]
    wire = await wire_to(chain(*nodes, CHAT))

    run = await turn(wire, SAID)

    assert said(run.snapshot) == [expected]
    assert await title(wire) == expected


async def test_a_summary_or_a_trim_of_earlier_turns_changes_no_transcript(wire_to):
    def trim(state):
        earlier = [each for each in state["messages"][:-1] if each.type == "human"]
        return {"messages": [HumanMessage(each.text[:4], id=each.id) for each in earlier]}

    summarising = SummarizationMiddleware(
        ScriptedModel("A summary"), trigger=("messages", 3), keep=("messages", 1)
    )
    agent = create_agent(ScriptedModel("Done"), middleware=[summarising])
    wire = await wire_to(chain(trim, ("agent", agent)))
    turns = ["First of all", "Second thing", "Third thing"]
    for text in turns:
        await turn(wire, text, thread_id="t")

    transcript = await wire.ask("get_thread", thread_id="t")

    assert [text for run in transcript["runs"] for text in said(run)] == turns


@pytest.mark.parametrize("nested", [False, True])
async def test_an_answer_that_the_middleware_redacts_is_never_sent_raw(wire_to, nested):
    middleware = [PIIMiddleware("email", apply_to_output=True)]
    agent = create_agent(ScriptedModel(f"Write to {EMAIL} today"), middleware=middleware)
    wire = await wire_to(chain(("agent", agent)) if nested else agent)

    run = await turn(wire)

    assert answers(run) == ["Write to [REDACTED_EMAIL] today"]
    assert EMAIL not in json.dumps(run.events)


async def test_an_answer_that_the_middleware_blocks_is_never_sent(wire_to):
    middleware = [PIIMiddleware("email", strategy="block", apply_to_output=True)]
    wire = await wire_to(create_agent(ScriptedModel(f"Write to {EMAIL}"), middleware=middleware))

    run = await turn(wire, status="failed")

    assert answers(run) == []
    assert EMAIL not in json.dumps(run.events)


async def test_an_agent_that_redacts_only_input_still_streams(wire_to):
    wire = await wire_to(guarded_agent(["One ", Gate()]))
    await (await wire.start(message=SAID)).shows("One ")
