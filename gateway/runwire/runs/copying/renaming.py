"""The ids that a copy's runs and approvals have, and all that names them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast
from uuid import NAMESPACE_URL, uuid5

import orjson

from runwire.store import log
from runwire.store.rows import Approval, Chunk, Run, Thread

_Data = TypeVar("_Data", bound=Mapping[str, Any])

_WITH_IDS = frozenset({"created", "status", "interrupt", "decision"})
"""The events of a run that has not ended whose `data` names a thread, a run or an approval."""


@dataclass(frozen=True)
class Renaming:
    """Each new id is worked out from the old one, so that a long thread needs no table of them."""

    target: Thread

    def id(self, old: str) -> str:
        return str(uuid5(NAMESPACE_URL, f"{self.target.id}/{old}"))

    def run(self, run: Run) -> Run:
        """Its usage, its timing and its callbacks were the original's."""
        return replace(
            run,
            id=self.id(run.id),
            thread_id=self.target.id,
            owner=self.target.owner,
            turn_run_id=self.id(run.turn_run_id),
            parent_run_id=run.parent_run_id and self.id(run.parent_run_id),
            usage=None,
            first_token_ms=None,
            due_at=None,
            behind_key=None,
            has_next=False,
        )

    def approval(self, approval: Approval) -> Approval:
        """Nobody has been sent it yet."""
        return replace(
            approval,
            id=self.id(approval.id),
            run_id=self.id(approval.run_id),
            thread_id=self.target.id,
            owner=self.target.owner,
            card=self.data(approval.card),
            decision=approval.decision and self.data(approval.decision),
            place={**approval.place, "sent": {}},
            key_id=self.target.key_id,
        )

    def data(self, data: _Data) -> _Data:
        """A snapshot, a card, a decision or another event's data."""
        new = {**data}
        for key in new.keys() & {"run_id", "parent_run_id", "approval_id"}:
            new[key] = self.id(new[key])
        if "thread_id" in new:
            new["thread_id"] = self.target.id
        if "decision" in new:
            new["decision"] = self.data(new["decision"])
        if "approvals" in new:
            new["approvals"] = [*map(self.data, new["approvals"])]
        return cast(_Data, new)

    def chunk(self, run: Run, chunk: Chunk) -> Chunk:
        """Other events stay as they are encoded: parsing would round a large integer."""
        old, new = (b'"run_id":"%b"' % each.encode() for each in (run.id, self.id(run.id)))

        def renamed(line: bytes) -> bytes:
            line = line.replace(old, new, 1)
            if not line or log.event_name(line) not in _WITH_IDS:
                return line
            envelope = orjson.loads(line)
            return orjson.dumps({**envelope, "data": self.data(envelope["data"])})

        return replace(chunk, body=b"\n".join(map(renamed, chunk.body.split(b"\n"))))
