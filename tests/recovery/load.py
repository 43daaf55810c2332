"""Many people, each following one run on whichever server answers, and the audit afterwards."""

import asyncio
import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from runwire_protocol import fold
from runwire_protocol.lifecycle import ENDINGS
from tests.recovery.fault_cases import APPROVE, REJECT
from tests.support.histories import told_truly
from tests.support.turns import answers, settled

_SILENCE = 4
"""Seconds after which a person takes a server for frozen, and tries another."""
_WHOLE = ["Let me see what can be done here.", "That is settled, one way or the other."]
HASTY = ["start and cancel", "approve and cancel", "reject and cancel"]
"""Plans in which the cancel follows within milliseconds."""


@dataclass
class Person:
    """`plan` is `chat`, `approve`, `reject`, `cancel` (approve, but stop at a `seq`) or hasty."""

    run_id: str
    plan: str
    cancel_at: int
    dice: random.Random
    seen: list = field(default_factory=list)

    @property
    def finished(self):
        return bool(self.seen) and self.seen[-1]["event"] in ENDINGS

    async def see_through(self, http, servers):
        while not self.finished:
            try:
                async with asyncio.timeout(_SILENCE):
                    socket = await http.ws_connect(self.dice.choice(servers).ws_url)
                try:
                    await self._converse(socket)
                finally:
                    await _drop(socket)
            except (aiohttp.ClientError, ConnectionError, TimeoutError):
                pass
            if not self.finished:
                await asyncio.sleep(0.3)

    async def _converse(self, socket):
        """Say again all that may not have arrived, and follow on from the last `seq` seen."""
        said = []

        async def say(command, within=0, **data):
            if (command, data) not in said:
                said.append((command, data))
                await asyncio.sleep(self.dice.uniform(0, within))
                await socket.send_json({"id": len(said), "command": command, "data": data})

        if self.seen:
            await say("subscribe", run_id=self.run_id, after=len(self.seen))
        else:
            message = "Hello" if self.plan == "chat" else "pay"
            ids = {"run_id": self.run_id, "thread_id": self.run_id}
            graph = "agent" if self.plan == "start and cancel" else "paced"
            await say("start", graph=graph, message=message, **ids)
        if self.plan == "start and cancel":
            await say("cancel", within=0.06, run_id=self.run_id)
        while not self.finished:
            for asked in (each["data"] for each in self.seen if each["event"] == "interrupt"):
                answer = REJECT if "reject" in self.plan else APPROVE
                await say("resume", answers={asked["approval_id"]: answer})
                if self.plan in HASTY:
                    await say("cancel", within=0.02, run_id=self.run_id)
            if self.plan == "cancel" and len(self.seen) >= self.cancel_at:
                await say("cancel", run_id=self.run_id)
            frame = await socket.receive(timeout=_SILENCE)
            if frame.type is not aiohttp.WSMsgType.TEXT or not self._hear(json.loads(frame.data)):
                return

    def _hear(self, envelopes):
        for envelope in envelopes:
            if "seq" in envelope:
                assert envelope["seq"] == len(self.seen) + 1, (self.run_id, envelope)
                self.seen.append(envelope)
            elif envelope["event"] == "nack":
                if envelope["data"]["code"] == "unavailable":
                    return False
                assert "cancel" in self.plan, envelope
                assert envelope["data"]["code"] == "already_decided", envelope
        return True


async def _drop(socket):
    """A frozen server never answers a close."""
    with suppress(TimeoutError):
        await asyncio.wait_for(socket.close(), 0.5)


class RandomLoad:
    """People arrive one after another, while the test does its worst."""

    def __init__(self, http, servers, seed, plans):
        self.people = []
        self._http = http
        self._servers = servers
        self._dice = random.Random(seed)
        self._plans = plans

    @property
    def unfinished(self):
        return sum(not person.finished for person in self.people)

    def arrive(self, tasks):
        plan, cancel_at = self._dice.choice(self._plans), self._dice.randint(1, 25)
        dice = random.Random(self._dice.random())
        person = Person(f"run-{len(self.people)}", plan, cancel_at, dice)
        self.people.append(person)
        tasks.create_task(person.see_through(self._http, self._servers))

    async def audit(self, wire, points):
        """Check each run against its log, and return what happened how often."""
        tally, faults = Counter(), []
        for person in self.people:
            try:
                tally += await _audit(person, wire, points)
            except AssertionError as fault:  # A long run is too dear to show only its first.
                fault.add_note(person.run_id)
                faults.append(fault)
        if faults:
            raise ExceptionGroup(f"of {len(self.people)} runs", faults)
        return tally


async def _audit(person, wire, points):
    run = await wire.subscribe(person.run_id, after=0)
    assert run.events == person.seen
    snapshot = await settled(wire, run, fold(person.seen)["status"])
    payments = points.count(person.run_id, "paid")
    _check(person, run, snapshot, payments)
    await told_truly(wire, snapshot, payments)
    tally = Counter(f"cards {card['status']}" for card in snapshot["tools"])
    tally[snapshot["status"]] += 1
    tally["retractions"] += len(run.all("retract"))
    requeued = len(run.all("status", status="queued"))
    tally["legs moved"] += max(0, requeued - len(run.all("decision", outcome="answered")))
    return tally


def _check(person, run, snapshot, payments):
    whole, shown = _WHOLE[: 1 if person.plan == "chat" else 2], answers(run)
    approved = len(run.all("decision", verdicts=["approved"]))
    assert approved <= len(run.all("interrupt")) <= 1, person.run_id
    needs_approval = person.plan != "start and cancel"
    if not needs_approval:
        whole, approved = ["One moment.", "That is all."], 1
    assert payments <= approved, person.run_id
    assert len(shown) <= len(whole), shown
    assert all(text.startswith(part) for part, text in zip(shown, whole, strict=False)), shown
    match snapshot["status"]:
        case "completed":
            assert (shown, payments) == (whole, approved), person.run_id
        case "cancelled":
            assert "cancel" in person.plan
        case _:
            assert snapshot["error"]["code"] == "worker_lost", snapshot["error"]
            may_have_paid = run.all("decision") or not needs_approval
            assert may_have_paid or "3 times" in snapshot["error"]["message"], person.run_id
