"""An entry for each command."""

from runwire_protocol import Refusal
from tests.security.callers import (
    CALLERS,
    OWNERS,
    READERS,
    SIGNED_IN,
    STATE_READERS,
    STATE_WRITERS,
)
from tests.security.entries.entry import Entry, require_listed
from tests.security.marked_agent import APPROVE, IN_STATE, PRIVATE_STATE, RAW_MODES

NOTES = {"notes": "edited"}
BUSY = ("reject", "enqueue", "interrupt", "rollback")


def _data(target, ids, data):
    """`ids` are fields of the target. `from_run_id` takes its `run_id`."""
    return {name: getattr(target, name.removeprefix("from_")) for name in ids} | data


def asks(command, *ids, **data):
    async def attempt(caller, target):
        await caller.wire.ask(command, **_data(target, ids, data))

    return attempt


def starts(command, *ids, **data):
    async def attempt(caller, target):
        run = await caller.wire.start(command, **_data(target, ids, data))
        if data.get("if_busy") != "enqueue":
            await run.until(lambda: run.all("interrupt") or set(run.names) & {"done", "error"})

    return attempt


def lists(command, *ids, **data):
    async def attempt(caller, target):
        require_listed(target, await caller.wire.ask(command, **_data(target, ids, data)))

    return attempt


async def finds_by_id(caller, target):
    require_listed(target, await caller.wire.ask("list_runs", find=target.run_id))


async def counts(caller, target):
    if not (await caller.wire.ask("get_run_stats", find=target.run_id))["total"]["completed"]:
        raise Refusal("not_found", "left out")


def subscribes(after):
    async def attempt(caller, target):
        await caller.wire.subscribe(target.run_id, after)

    return attempt


def watches(*ids):
    async def attempt(caller, target):
        watch = await caller.wire.watch(**_data(target, ids, {}))
        await caller.wire.unwatch(watch)
        require_listed(target, watch.runs)

    return attempt


def resumes(**data):
    async def attempt(caller, target):
        await caller.wire.ask("resume", answers={target.approval_id: APPROVE}, **data)

    return attempt


async def authenticates(caller, target):
    bearer = caller.wire.http.headers.get("Authorization", "Bearer nothing")
    await caller.wire.ask("auth", token=bearer.removeprefix("Bearer "))


async def unwatches(caller, target):
    await caller.wire.unwatch(await caller.wire.watch())


async def cancels(caller, target):
    await caller.wire.ask("cancel", run_id=target.run_id)
    await (await caller.wire.subscribe(target.run_id)).ended()


async def finds_it_busy(caller, target):
    nack = await caller.wire.refused("start", thread_id=target.thread_id, message="finish")
    if nack["code"] != "thread_busy":
        raise Refusal(nack["code"], nack["message"])


def start(variant, allowed, *, course="finish", reveals=frozenset(), values=False, **data):
    said = {} if "input" in data else {"message": "finish"}
    attempt = starts("start", "thread_id", **said, **data)
    return Entry(
        "start",
        attempt,
        allowed,
        course,
        variant,
        reveals,
        under_handlers=OWNERS if values else frozenset(),
    )


def replays(**data):
    return starts("replay", "thread_id", "checkpoint_id", **data)


def updates_state():
    return asks("update_state", "thread_id", values=NOTES)


REVIEWER = frozenset({"reviewer"})
NOBODY = frozenset()
HUMAN = {"messages": [{"role": "user", "content": "finish"}]}

ENTRIES = [
    Entry("auth", authenticates, SIGNED_IN, socket_only=True),
    Entry("ping", asks("ping"), SIGNED_IN),
    Entry("list_graphs", asks("list_graphs"), SIGNED_IN),
    # Following
    Entry(
        "subscribe", subscribes(None), READERS, variant="for a snapshot", reveals={PRIVATE_STATE}
    ),
    Entry("subscribe", subscribes(0), READERS, variant="from the start", reveals=IN_STATE),
    Entry("subscribe", subscribes(0), READERS, "fail", "to a failure"),
    Entry("subscribe", subscribes(0), READERS, "ask", "to an approval"),
    Entry("subscribe", subscribes(0), READERS, "refund", "to a guarded approval"),
    Entry("unsubscribe", asks("unsubscribe", "run_id"), SIGNED_IN, socket_only=True),
    Entry("watch", watches(), READERS, "ask"),
    Entry("watch", watches("thread_id"), READERS, "ask", "one thread"),
    Entry("watch", watches(), READERS | REVIEWER, "refund", "a guarded approval"),
    Entry("unwatch", unwatches, SIGNED_IN, socket_only=True),
    # Reading
    Entry("get_run", asks("get_run", "run_id"), READERS, reveals={PRIVATE_STATE}),
    Entry("get_run", asks("get_run", "run_id"), READERS, "refund", "with a guarded approval"),
    Entry("get_drawing", asks("get_drawing", "run_id"), READERS),
    Entry("get_thread", asks("get_thread", "thread_id"), READERS, reveals={PRIVATE_STATE}),
    Entry("get_thread", asks("get_thread", "thread_id"), READERS, "refund", "that is guarded"),
    Entry("get_history", asks("get_history", "thread_id"), READERS),
    Entry("get_history", asks("get_history", "thread_id"), READERS, "fail", "of a failure"),
    Entry(
        "get_history",
        asks("get_history", "thread_id", values=True),
        STATE_READERS,
        variant="with values",
        reveals=IN_STATE,
    ),
    Entry("get_state", asks("get_state", "thread_id"), STATE_READERS, reveals=IN_STATE),
    Entry("get_usage", asks("get_usage"), SIGNED_IN),
    Entry(
        "get_usage",
        asks("get_usage", user=CALLERS["owner"][0]),
        READERS,
        variant="of the owner",
        refusals=dict.fromkeys(SIGNED_IN - READERS, "forbidden"),
    ),
    Entry("list_runs", lists("list_runs"), READERS, "ask"),
    Entry("list_runs", lists("list_runs", "thread_id"), READERS, "refund", "of a guarded thread"),
    Entry("list_runs", lists("list_runs", owner="alice"), READERS, "ask", "of an owner"),
    Entry("list_runs", finds_by_id, READERS, variant="by an id"),
    Entry("get_run_stats", counts, READERS),
    Entry("list_threads", lists("list_threads"), READERS, "refund"),
    Entry("list_threads", lists("list_threads", query="refund"), READERS, "refund", "by a word"),
    Entry("list_approvals", lists("list_approvals"), READERS, "ask"),
    Entry("list_approvals", lists("list_approvals"), READERS | REVIEWER, "refund", "guarded"),
    # Running
    Entry(
        "start",
        starts("start", graph="desk", message="fail"),
        SIGNED_IN,
        variant="a thread",
        own_thread=True,
    ),
    start("a turn", OWNERS, reveals={PRIVATE_STATE}),
    start("with human input", OWNERS, input=HUMAN),
    start("with any input", STATE_WRITERS, input=HUMAN | NOTES, values=True),
    start("with raw modes", OWNERS & STATE_READERS, modes=[*RAW_MODES, "events"], reveals=IN_STATE),
    start("with a breakpoint before", STATE_WRITERS, interrupt_before=["plan"]),
    start("with a breakpoint after", STATE_WRITERS, interrupt_after=["plan"]),
    Entry("start", finds_it_busy, OWNERS, "ask", "on a busy thread"),
    *(start(f"with {way}", OWNERS, course="ask", if_busy=way) for way in BUSY[1:]),
    Entry("cancel", cancels, OWNERS | {"admin"}, "refund"),
    Entry("retry", starts("retry", "from_run_id"), OWNERS, "fail"),
    Entry("fork", starts("fork", "from_run_id"), OWNERS),
    Entry("update_thread", asks("update_thread", "thread_id", title="Renamed"), OWNERS),
    Entry("delete_thread", asks("delete_thread", "thread_id"), OWNERS | {"admin"}),
    # Deciding, and changing state
    Entry("resume", resumes(), OWNERS, "ask"),
    Entry(
        "resume",
        resumes(update=NOTES),
        STATE_WRITERS,
        "ask",
        "with an update",
        under_handlers=OWNERS,
    ),
    Entry("resume", resumes(), REVIEWER, "refund", "a guarded approval"),
    Entry(
        "resume",
        resumes(update=NOTES),
        NOBODY,
        "refund",
        "a guarded approval with an update",
        refusals={"reviewer": "forbidden"},
    ),
    Entry("replay", replays(), STATE_WRITERS, reveals=IN_STATE),
    Entry("replay", replays(update=NOTES), STATE_WRITERS, variant="with an update"),
    Entry("replay", replays(update=NOTES), NOBODY, "refund", "with an update, past a guard"),
    Entry("update_state", updates_state(), STATE_WRITERS, under_handlers=OWNERS),
    Entry("update_state", updates_state(), NOBODY, "refund", "past a guard"),
]
