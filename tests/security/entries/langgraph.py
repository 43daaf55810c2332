"""An entry for each route of the LangGraph API, all of which needs `state:read`."""

import json

import aiohttp

from runwire_protocol import Refusal
from tests.security.callers import (
    EVERYONE,
    OWNERS,
    SIGNED_IN,
    STATE_READERS,
    STATE_SCOPED,
    STATE_WRITERS,
)
from tests.security.entries.entry import Entry, require_listed
from tests.security.marked_agent import (
    APPROVE,
    ASKED_ARGUMENT,
    IN_STATE,
    PRIVATE_STATE,
    TOOL_RESULT,
)

THREAD = "/threads/{thread_id}"
RUN = THREAD + "/runs/{run_id}"
STATE_OWNERS = OWNERS & STATE_SCOPED
FINISH = {"messages": [{"type": "human", "content": "finish"}]}
ITEM = {"namespace": ["notes"], "key": "tea"}
MODES = ["values", "updates", "messages-tuple", "tools", "checkpoints"]
CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "tasks"]


def entry(name, allowed, body=None, *, attempt=None, **more):
    """By default, the attempt sends `body`, or `body(target)`, and reads the reply."""
    method, path = name.split()

    async def sends(caller, target):
        url = "/langgraph" + path.format(**vars(target), assistant_id=target.graph)
        if attempt:
            return await attempt(caller, target, url)
        return await caller.fetch(method, url, json=body(target) if callable(body) else body)

    refusals = dict.fromkeys(SIGNED_IN - STATE_SCOPED, "forbidden")
    return Entry(f"{method} /langgraph{path}", sends, allowed, refusals=refusals, **more)


def run(**fields):
    return lambda target: {"assistant_id": target.graph, "stream_mode": MODES, **fields}


def input_within_the_turn(target):
    return {**from_within_the_turn(target), "input": FINISH}


def from_within_the_turn(target):
    return {"assistant_id": target.graph, "checkpoint_id": target.checkpoint_id}


async def searches(caller, target, url):
    require_listed(target, await caller.fetch("POST", url, json={"ids": [target.thread_id]}))


async def gets_an_item(caller, target, url):
    await caller.fetch("GET", url, params={"namespace": "notes", "key": "tea"})


async def counts(caller, target, url):
    if await caller.fetch("POST", url, json={"ids": [target.thread_id]}) == "0":
        raise Refusal("not_found", "left out")


async def _joins(caller, run):
    url = f"/langgraph/threads/{run['thread_id']}/runs/{run['run_id']}/join"
    await caller.fetch("GET", url)


async def starts_and_joins(caller, target, url):
    await _joins(
        caller, json.loads(await caller.fetch("POST", url, json=run(input=FINISH)(target)))
    )


async def starts_a_batch(caller, target, url):
    batch = [run(input=FINISH, thread_id=target.thread_id)(target)]
    await _joins(caller, *json.loads(await caller.fetch("POST", url, json=batch)))


def prunes(strategy):
    async def attempt(caller, target, url):
        body = {"thread_ids": [target.thread_id], "strategy": strategy}
        if not json.loads(await caller.fetch("POST", url, json=body))["pruned_count"]:
            raise Refusal("not_found", "left out")

    return attempt


def commands(method, params):
    async def attempt(caller, target, url):
        command = {"id": 1, "method": method, "params": params(target)}
        reply = json.loads(await caller.fetch("POST", url, json=command))
        await _joins(caller, {"thread_id": target.thread_id, **reply["result"]})

    return attempt


async def follows_the_thread(caller, target, url):
    headers = {"Last-Event-ID": "-"}
    await caller.stream("GET", url, headers=headers, until=lambda said: "run_done" in said.text)


def _is_last(event):
    return (event["params"]["namespace"], event["params"]["data"].get("event")) == ([], "completed")


async def subscribes(caller, target, url):
    await caller.stream("POST", url, json={"channels": CHANNELS}, until=lambda m: _is_last(m.data))


async def subscribes_on_a_socket(caller, target, url):
    try:
        socket = await caller.wire.http.ws_connect(caller.wire.url + url, max_msg_size=0)
    except aiohttp.WSServerHandshakeError as error:
        raise Refusal({401: "unauthenticated", 403: "forbidden"}[error.status], "") from None
    async with socket:
        subscribe = {"method": "subscription.subscribe", "params": {"channels": CHANNELS}}
        await socket.send_json({"id": 1, **subscribe})
        async for frame in socket:
            caller.wire.received.append(said := frame.json())
            if said["type"] == "error":
                assert said["message"] == "There is no such thread."
                raise Refusal("not_found", said["message"])
            if said["type"] == "event" and _is_last(said):
                return
    raise AssertionError("the socket closed early")


def is_unsupported(method):
    async def attempt(caller, target):
        try:
            await caller.fetch(method, "/langgraph/of-a-later-client")
        except Refusal as refusal:
            if "does not support" not in refusal.message:
                raise

    refusals = dict.fromkeys(SIGNED_IN, "forbidden")
    return Entry(f"{method} /langgraph/{{rest}}", attempt, STATE_SCOPED, refusals=refusals)


ENTRIES = [
    entry("GET /ok", EVERYONE),
    entry("GET /info", STATE_SCOPED, under_handlers=EVERYONE),
    entry("PUT /store/items", STATE_SCOPED, ITEM | {"value": {}}),
    entry("GET /store/items", STATE_SCOPED, attempt=gets_an_item),
    entry("DELETE /store/items", STATE_SCOPED, ITEM),
    entry("POST /store/items/search", STATE_SCOPED),
    entry("POST /store/namespaces", STATE_SCOPED),
    entry("POST /assistants/search", STATE_SCOPED),
    entry("POST /assistants/count", STATE_SCOPED),
    *(
        entry(f"GET /assistants/{{assistant_id}}{part}", STATE_SCOPED)
        for part in ("", "/graph", "/schemas")
    ),
    entry(
        "POST /threads",
        STATE_OWNERS,
        lambda target: {"thread_id": target.thread_id, "if_exists": "do_nothing"},
    ),
    entry(f"POST {THREAD}/copy", STATE_OWNERS, reveals=IN_STATE),
    entry(f"POST {THREAD}/copy", STATE_OWNERS, course="refund", variant="that is guarded"),
    *(
        entry("POST /threads/prune", STATE_OWNERS | {"admin"}, attempt=prunes(each), variant=each)
        for each in ("delete", "keep_latest")
    ),
    entry(f"PATCH {THREAD}", STATE_OWNERS, {"ttl": {"ttl": 60}}, variant="with a ttl"),
    entry(f"PATCH {THREAD}/state", STATE_OWNERS, {"metadata": {"title": "Mine"}}),
    entry(f"DELETE {RUN}", STATE_OWNERS | {"admin"}),
    entry("GET /runs/{run_id}/stream", STATE_READERS, reveals=IN_STATE),
    entry("POST /runs/batch", STATE_OWNERS, attempt=starts_a_batch),
    entry(
        "POST /runs/cancel",
        STATE_OWNERS | {"admin"},
        lambda target: {"thread_id": target.thread_id, "run_ids": [target.run_id]},
    ),
    entry("POST /threads/search", STATE_READERS, attempt=searches, reveals={PRIVATE_STATE}),
    entry("POST /threads/count", STATE_READERS, attempt=counts),
    entry(f"GET {THREAD}", STATE_READERS, reveals=IN_STATE),
    entry(f"PATCH {THREAD}", STATE_OWNERS, {"metadata": {"title": "Mine"}}),
    entry(f"DELETE {THREAD}", STATE_OWNERS | {"admin"}),
    entry(f"GET {THREAD}/state", STATE_READERS, course="ask", reveals={ASKED_ARGUMENT}),
    entry(f"GET {THREAD}/state/{{checkpoint_id}}", STATE_READERS, reveals={PRIVATE_STATE}),
    entry(f"POST {THREAD}/state/checkpoint", STATE_READERS, reveals=IN_STATE),
    entry(f"POST {THREAD}/history", STATE_READERS, reveals=IN_STATE),
    entry(
        f"POST {THREAD}/state", STATE_WRITERS, {"values": {"notes": "Mine"}}, under_handlers=OWNERS
    ),
    entry(f"GET {THREAD}/stream", STATE_READERS, attempt=follows_the_thread, reveals=IN_STATE),
    entry(f"GET {THREAD}/runs", STATE_READERS),
    entry(f"GET {RUN}", STATE_READERS),
    entry(f"GET {RUN}/stream", STATE_READERS, reveals=IN_STATE),
    entry(f"GET {RUN}/stream", STATE_READERS, course="refund", variant="that is guarded"),
    entry(f"GET {RUN}/join", STATE_READERS, reveals=IN_STATE),
    entry(f"POST {RUN}/cancel", STATE_OWNERS | {"admin"}),
    entry("POST /runs", STATE_SCOPED, attempt=starts_and_joins, reveals=IN_STATE, own_thread=True),
    entry("POST /runs/stream", STATE_SCOPED, run(input=FINISH), reveals=IN_STATE, own_thread=True),
    entry("POST /runs/wait", STATE_SCOPED, run(input=FINISH), reveals=IN_STATE, own_thread=True),
    entry(f"POST {THREAD}/runs", STATE_OWNERS, attempt=starts_and_joins),
    entry(f"POST {THREAD}/runs/stream", STATE_OWNERS, run(input=FINISH), reveals=IN_STATE),
    *(
        entry(f"POST {THREAD}/runs/wait", allowed, body, course=course, variant=variant)
        for variant, allowed, course, body in (
            ("to resume", STATE_OWNERS, "ask", run(command={"resume": APPROVE})),
            ("to stop early", STATE_WRITERS, "finish", run(input=FINISH, interrupt_after=["plan"])),
            ("to go to", STATE_WRITERS, "ask", run(command={"goto": "audit"})),
            ("to regenerate", STATE_OWNERS, "finish", from_within_the_turn),
            ("to give input within a turn", STATE_WRITERS, "finish", input_within_the_turn),
            ("to dismiss", STATE_OWNERS, "refund", run(command={"goto": "__end__"})),
            (
                "to resume and go to",
                STATE_WRITERS,
                "ask",
                run(command={"resume": APPROVE, "goto": "audit"}),
            ),
            (
                "to resume and stop",
                STATE_WRITERS,
                "ask",
                run(command={"resume": APPROVE}, interrupt_after=["audit"]),
            ),
            ("to resume a guarded one", set(), "refund", run(command={"resume": APPROVE})),
        )
    ),
    entry(
        f"POST {THREAD}/runs/wait",
        STATE_WRITERS,
        run(command={"update": {"notes": "Mine"}}),
        course="ask",
        variant="to update",
        under_handlers=OWNERS,
    ),
    entry(
        f"POST {THREAD}/commands",
        STATE_OWNERS,
        attempt=commands("run.start", lambda target: {"assistant_id": "desk", "input": FINISH}),
    ),
    entry(
        f"POST {THREAD}/commands",
        STATE_OWNERS,
        attempt=commands(
            "input.respond",
            lambda target: {"interrupt_id": target.approval_id, "response": APPROVE},
        ),
        course="ask",
        variant="to respond",
        reveals={TOOL_RESULT},
    ),
    entry(f"POST {THREAD}/stream/events", STATE_READERS, attempt=subscribes, reveals=IN_STATE),
    entry(
        f"GET {THREAD}/stream/events",
        STATE_READERS,
        attempt=subscribes_on_a_socket,
        reveals=IN_STATE,
    ),
    *map(is_unsupported, ("GET", "POST", "PUT", "PATCH", "DELETE")),
]
