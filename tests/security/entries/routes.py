"""An entry for each of Runwire's own routes."""

from uuid import uuid4

import aiohttp

from runwire_protocol import Refusal
from tests.security.callers import EVERYONE, OWNERS, READERS, SIGNED_IN, STATE_READERS
from tests.security.entries.entry import Entry, require_listed
from tests.security.marked_agent import APPROVE, IN_STATE, PRIVATE_STATE
from tests.support.sse import ACCEPT

MONITORS = {"observer", "observer with state:read", "admin"}


def gets(path, **options):
    async def attempt(caller, target):
        await caller.fetch("GET", path.format(**vars(target)), **options)

    return attempt


def posts(path, body, **options):
    async def attempt(caller, target):
        await caller.fetch("POST", path, json=body(target), **options)

    return attempt


async def asks_for_a_missing_asset(caller, target):
    """The console may not be built. To be told that a file is missing is to be let through."""
    try:
        await caller.fetch("GET", "/assets/missing.js")
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise


async def opens_a_socket(caller, target):
    async with caller.wire.http.ws_connect(f"{caller.wire.url}/ws") as socket:
        hello = await socket.receive()
        assert hello.type is aiohttp.WSMsgType.TEXT
        if not hello.json()[0]["data"]["authenticated"]:
            raise Refusal("unauthenticated", "only `auth` is open to this socket")


async def _until(caller, events, query):
    def found(message):
        return [envelope for envelope in message.data if envelope["event"] in events]

    message = await caller.stream("GET", "/events", params=query, headers=ACCEPT, until=found)
    envelope = found(message)[0]
    if envelope["event"] == "nack":
        raise Refusal(envelope["data"]["code"], envelope["data"]["message"])
    return envelope


async def follows(caller, target):
    await _until(caller, ("synced", "nack"), {"run": f"{target.run_id}:0"})


async def watches(caller, target):
    require_listed(target, await _until(caller, ("runs", "nack"), {"watch": "1"}))


async def rejoins_a_chat(caller, target):
    headers = ACCEPT | {"Last-Event-ID": f"{target.run_id}:1"}
    await caller.fetch("GET", "/chat?graph=desk&message=finish", headers=headers)


def with_a_ticket(path, *, starting=False):
    async def attempt(caller, target):
        new_run = uuid4().hex
        body = {"run_id": new_run} if starting else {}
        async with caller.wire.http.post(f"{caller.wire.url}/tickets", json=body) as response:
            ticket = (await response.json()).get("ticket", "none")
        bearer = caller.wire.http.headers.popall("Authorization", [])
        try:
            url = path.format(**vars(target), new_run=new_run, ticket=ticket)
            await caller.fetch("GET", url, headers=ACCEPT)
        finally:
            caller.wire.http.headers.extend(("Authorization", value) for value in bearer)

    return attempt


def turn(target):
    return {"thread_id": target.thread_id, "message": "finish"}


def get_run(target):
    return {"id": 1, "command": "get_run", "data": {"run_id": target.run_id}}


def by_approval(target):
    return {"approval_id": target.approval_id, "resume": APPROVE}


def by_thread(target):
    return {"thread_id": target.thread_id, "resume": APPROVE}


CHAT = "/chat?thread_id={thread_id}&message=finish"
RUN_EVENTS = "/runs/{run_id}/events"

ENTRIES = [
    *(Entry(f"GET {path}", gets(path), EVERYONE) for path in ("/", "/health", "/ready")),
    Entry("GET /eventsource.html", gets("/eventsource.html"), EVERYONE),
    Entry("GET /assets/{name}", asks_for_a_missing_asset, EVERYONE),
    *(
        Entry(f"GET {path}", gets(path), EVERYONE)
        for path in ("/schema.json", "/asyncapi.json", "/openapi.json")
    ),
    Entry(
        "GET /metrics", gets("/metrics"), MONITORS, refusals=dict.fromkeys(SIGNED_IN, "forbidden")
    ),
    Entry("GET /ws", opens_a_socket, SIGNED_IN),
    Entry("POST /commands", posts("/commands", get_run), READERS, reveals={PRIVATE_STATE}),
    Entry("GET /events", follows, READERS, reveals=IN_STATE),
    Entry("GET /events", watches, READERS | {"reviewer"}, "refund", "watching"),
    Entry("GET /runs/{run_id}", gets("/runs/{run_id}"), READERS, reveals={PRIVATE_STATE}),
    Entry("GET /runs/{run_id}", gets("/runs/{run_id}"), READERS, "refund", "that is guarded"),
    Entry(f"GET {RUN_EVENTS}", gets(RUN_EVENTS, headers=ACCEPT), READERS, reveals=IN_STATE),
    Entry(f"GET {RUN_EVENTS}", gets(RUN_EVENTS, headers=ACCEPT), READERS, "fail", "of a failure"),
    Entry("GET /chat", gets(CHAT, headers=ACCEPT), OWNERS, reveals={PRIVATE_STATE}),
    Entry("GET /chat", rejoins_a_chat, READERS, variant="again", reveals=IN_STATE),
    Entry("POST /chat", posts("/chat", turn), OWNERS, reveals={PRIVATE_STATE}),
    Entry("POST /chat", posts("/chat", turn, headers=ACCEPT), OWNERS, variant="streamed"),
    *(
        Entry(
            "POST /chat",
            posts("/chat", lambda target, said=said: {"graph": "bank", "message": said}),
            SIGNED_IN,
            variant=f"to {said}",
            own_thread=True,
        )
        for said in ("fail", "refund")
    ),
    Entry("POST /resume", posts("/resume", by_approval), OWNERS, "ask"),
    Entry("POST /resume", posts("/resume", by_thread), OWNERS, "ask", "by thread"),
    Entry("POST /resume", posts("/resume", by_approval), {"reviewer"}, "refund", "guarded"),
    Entry(
        "POST /resume",
        posts("/resume", by_approval, headers=ACCEPT),
        {"reviewer"},
        "refund",
        "guarded and streamed",
    ),
    Entry("GET /history", gets("/history?thread_id={thread_id}"), READERS),
    Entry(
        "GET /history",
        gets("/history?thread_id={thread_id}&values=1"),
        STATE_READERS,
        variant="with values",
        reveals=IN_STATE,
    ),
    Entry(
        "POST /tickets",
        with_a_ticket(RUN_EVENTS + "?ticket={ticket}"),
        READERS,
        variant="to read",
        reveals=IN_STATE,
    ),
    Entry(
        "POST /tickets",
        with_a_ticket(CHAT + "&run_id={new_run}&ticket={ticket}", starting=True),
        OWNERS,
        variant="to start",
    ),
]
