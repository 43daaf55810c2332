"""An entry for each route of AG-UI and the AI SDK.

To these routes, a thread that the caller may not read is an empty one.
"""

import json
from uuid import uuid4

from runwire_protocol import Refusal
from tests.security.callers import OWNERS, READERS, SIGNED_IN
from tests.security.entries.entry import Entry


def _require(sign, text):
    if sign not in text:
        raise Refusal("not_found", "as if there were no such thread")


def _ag_ui(thread_id, said=None, **more):
    messages = [{"id": uuid4().hex, "role": "user", "content": said}] if said else []
    return {"threadId": thread_id, "runId": uuid4().hex, "messages": messages, **more}


def _ai_sdk(thread_id, said):
    parts = [{"type": "text", "text": said}]
    return {"id": thread_id, "messages": [{"id": uuid4().hex, "role": "user", "parts": parts}]}


def says(api, said, *, own_thread=False):
    async def attempt(caller, target):
        body = (_ag_ui if api == "ag-ui" else _ai_sdk)(
            uuid4().hex if own_thread else target.thread_id, said
        )
        await caller.fetch("POST", f"/{api}/desk", json=body)

    return attempt


async def resumes(caller, target):
    entry = {"interruptId": target.approval_id, "status": "resolved", "payload": True}
    body = _ag_ui(target.thread_id, resume=[entry])
    _require("RUN_FINISHED", await caller.fetch("POST", f"/ag-ui/{target.graph}", json=body))


async def responds(caller, target):
    part = {"state": "approval-responded", "approval": {"id": target.approval_id, "approved": True}}
    message = {"id": target.run_id, "role": "assistant", "parts": [part]}
    body = {"id": target.thread_id, "messages": [message]}
    await caller.fetch("POST", f"/ai-sdk/{target.graph}", json=body)


async def connects(caller, target):
    """The stream of a run that waits for someone else stays open."""
    ends = ("RUN_FINISHED", "RUN_ERROR", *(["MESSAGES_SNAPSHOT"] if target.graph == "bank" else []))
    await caller.stream(
        "POST",
        f"/ag-ui/{target.graph}/connect",
        json=_ag_ui(target.thread_id),
        until=lambda message: message.data["type"] in ends,
    )
    _require("MESSAGES_SNAPSHOT", caller.heard)


async def rejoins(caller, target):
    _require("start", await caller.fetch("GET", f"/ai-sdk/desk/{target.thread_id}/stream"))


def reads(api):
    async def attempt(caller, target):
        path = f"/{api}/{target.graph}/{target.thread_id}/messages"
        _require("user", await caller.fetch("GET", path))

    return attempt


def stops(api):
    async def attempt(caller, target):
        stopped = await caller.fetch("POST", f"/{api}/{target.graph}/{target.thread_id}/stop")
        _require(target.run_id, json.loads(stopped)["stopped"])

    return attempt


def _shared(api):
    run = f"POST /{api}/{{graph}}"
    thread = f"/{api}/{{graph}}/{{thread_id}}"
    yield Entry(run, says(api, "finish"), OWNERS)
    yield Entry(run, says(api, "fail", own_thread=True), SIGNED_IN, variant="to fail")
    yield Entry(f"POST {thread}/stop", stops(api), OWNERS | {"admin"}, "ask")
    for course in ("finish", "ask", "refund"):
        yield Entry(f"GET {thread}/messages", reads(api), READERS, course, f"after {course}")


ENTRIES = [
    *_shared("ag-ui"),
    *_shared("ai-sdk"),
    Entry("POST /ag-ui/{graph}", resumes, OWNERS, "ask", "to answer"),
    Entry("POST /ai-sdk/{graph}", responds, OWNERS, "ask", "to answer"),
    *(
        Entry("POST /ag-ui/{graph}/connect", connects, READERS, course, f"after {course}")
        for course in ("finish", "ask", "refund")
    ),
    *(
        Entry("GET /ai-sdk/{graph}/{thread_id}/stream", rejoins, READERS, course, f"after {course}")
        for course in ("finish", "ask")
    ),
]
