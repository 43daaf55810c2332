"""Who may see what. Live events, replay, snapshots, lists, watches and history all pass here.

The log holds each event whole. Most chunks are public and go out untouched; the others are
filtered once for each kind of viewer.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import orjson

from runwire.access import permissions
from runwire.access.guarded_values import guards_in, may_have_questions, without_questions
from runwire.access.identity import STATE_READ, LocalUser, User
from runwire.json_values import jsonable, timestamp
from runwire.policy import Policy
from runwire.store import log
from runwire.store.rows import Approval, Chunk, Run
from runwire_protocol import Snapshot
from runwire_protocol.results import ApprovalRecord, LastMessage, RunSummary

_Data = TypeVar("_Data", bound=Mapping[str, Any])

_VALUES = ("value", "schema", "args_schemas", "integers")


@dataclass(frozen=True, eq=False)
class Exposure:
    """What one graph opens to every caller."""

    policy: Policy
    output_keys: frozenset[str]


class View:
    """What one caller may see of one owner's runs of one graph."""

    __slots__ = ("_exposure", "_owner", "_state", "_user", "kind")

    def __init__(self, user: User, owner: str, exposure: Exposure) -> None:
        self._user = user
        self._owner = owner
        self._exposure = exposure
        self._state = user.has(STATE_READ)
        scopes = frozenset(user.scopes)
        self.kind: Hashable = (isinstance(user, LocalUser), scopes, user.identity == owner)
        """Views of one run that are of the same kind see the same bytes."""

    def lines(self, chunk: Chunk, after: int = 0) -> bytes:
        """The chunk's envelopes above `after`, as this caller may see them."""
        if chunk.public and after < chunk.first_seq:
            return chunk.body
        lines = chunk.body.split(b"\n")[max(0, after + 1 - chunk.first_seq) :]
        return b"\n".join(filter(None, map(self._line, lines)))

    def snapshot(self, snapshot: Snapshot) -> Snapshot:
        shown = self._with_open_output(snapshot).copy()
        shown["approvals"] = [self._approval(approval) for approval in snapshot["approvals"]]
        return shown

    def record(self, approval: Approval) -> ApprovalRecord:
        record = {
            **approval.card,
            "run_id": approval.run_id,
            "thread_id": approval.thread_id,
            "graph": approval.graph,
            "owner": approval.owner,
            "created_at": timestamp(approval.created_at),
        }
        if approval.decision:
            record["decision"] = jsonable(approval.decision)
        return cast(ApprovalRecord, self._approval(record))

    def summary(self, run: Run, approvals: Sequence[Approval]) -> RunSummary:
        summary = RunSummary(
            run_id=run.id,
            thread_id=run.thread_id,
            graph=run.graph,
            owner=run.owner,
            status=run.status,
            seq=run.seq,
            approvals=[
                self._approval(approval.card)
                for approval in approvals
                if not approval.decision and permissions.can_see_approval(self._user, approval)
            ],
            created_at=timestamp(run.created_at),
            updated_at=timestamp(run.updated_at),
        )
        if run.is_delayed and run.due_at:
            summary["due_at"] = timestamp(run.due_at)
        if run.deleted:
            summary["deleted"] = True
        return summary

    def question(self, value: Any, its_approvals: Sequence[Approval]) -> Any:
        """A question that is in a checkpoint, or None if it is guarded from this caller.

        It may have no approval yet, and then any of the graph's guards may be its own.
        """
        policy = self._exposure.policy
        guards = [each.required_scope for each in its_approvals] or [*policy.required_scopes]
        for guard in filter(None, [*guards, *guards_in(value)]):
            if not permissions.can_review(self._user, self._owner, guard, policy):
                return None
        return value

    def last_message(
        self, messages: Sequence[Mapping[str, Any]], transcript: Mapping[str, str]
    ) -> LastMessage | None:
        """The last of a state's messages that the caller may see.

        Without `state:read` that is one which the transcript, given as texts by id, also shows.
        """
        texts = set(transcript.values())
        for message in reversed(messages):
            if self._state:
                return LastMessage(type=message["type"], content=message["content"])
            text = transcript.get(message["id"], message["text"])
            if message["type"] in ("human", "ai") and text and text in texts:
                return LastMessage(type=message["type"], content=text)
        return None

    def _line(self, line: bytes) -> bytes:
        name = log.event_name(line)
        if name in log.RAW_EVENTS:
            return self._raw(line) if self._state else b""
        if name not in log.FILTERED_EVENTS:
            return line
        envelope = orjson.loads(line)
        whole = envelope["data"]
        shown = self._with_open_output(whole) if name == "done" else self._approval(whole)
        return line if shown is whole else orjson.dumps({**envelope, "data": shown})

    def _raw(self, line: bytes) -> bytes:
        """Earlier releases logged guarded questions, and a policy may have got a guard since."""
        if not may_have_questions(line):
            return line
        whole = orjson.loads(line)
        shown = without_questions(whole, self._exposure.policy)
        return line if shown == whole else orjson.dumps(shown)

    def _with_open_output(self, data: _Data) -> _Data:
        if self._state or "output" not in data:
            return data
        shown = dict(data)
        output = shown.pop("output")
        keys = self._exposure.output_keys
        if isinstance(output, dict) and keys:
            shown["output"] = {key: value for key, value in output.items() if key in keys}
        return cast(_Data, shown)

    def _approval(self, data: _Data) -> _Data:
        """Filter a card, a decision, or a card with its decision."""
        guard = data.get("required_scope")
        if guard is None:
            entitled = self._state or self._user.identity == self._owner
        else:
            entitled = permissions.can_review(self._user, self._owner, guard, self._exposure.policy)
        return data if entitled else without_values(data)


def without_values(data: _Data) -> _Data:
    """An approval's card and verdict, less what was asked and what was answered."""
    shown = {key: value for key, value in data.items() if key not in _VALUES}
    if "decision" in shown:
        shown["decision"] = without_values(shown["decision"])
    return cast(_Data, shown)
