"""From a thread's staged checkpoints to its runs."""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import START

from runwire.graphs import messages
from runwire.graphs.approvals.questions import Questions
from runwire.graphs.checkpoints.branch_saver import finished_tasks
from runwire.graphs.events.tasks import Observed
from runwire.graphs.execution.outcomes import failure
from runwire.graphs.execution.output import read_output
from runwire.graphs.execution.repair import Repair
from runwire.graphs.importing.lineage import Lineage, Link
from runwire.graphs.importing.points import Point, identified, read_point
from runwire.graphs.importing.replaying import Replay, is_recorded
from runwire.graphs.importing.sources.source import SourceThread
from runwire.graphs.importing.staging import StagingHead, saver_of
from runwire.graphs.importing.turn import Turn
from runwire.graphs.importing.waiting import ask_again
from runwire.graphs.loading import inputs
from runwire.graphs.state.pending import GraphCheckpoint, current_checkpoints
from runwire.graphs.state.thread_state import ThreadState
from runwire.graphs.tools.executions import Executions
from runwire.graphs.tools.open_calls import OpenCalls
from runwire.json_values import exact
from runwire.policy import Policy
from runwire.store.rows import Request


class Turns:
    """`request` is what each run's own is made from."""

    def __init__(
        self,
        state: ThreadState,
        lineage: Lineage,
        source: SourceThread,
        policy: Policy,
        request: Request,
    ) -> None:
        self._state = state
        self._lineage = lineage
        self._source = source
        self._policy = policy
        self._request = request
        self._turns: list[Turn] = []
        self._ending_at: dict[str | None, Turn] = {}
        self._beginning_at: dict[str, Turn] = {}
        self._owned: set[str] = set()
        self._withheld = 0

    async def read(self) -> list[Turn]:
        """Each after its parent. The last is the thread's head."""
        for line in self._lineage.lines():
            await self._read_line(line)
        if self._withheld:
            self._source.notes.append(
                f"{self._withheld} of its replies are not in the transcript: no checkpoint says "
                "which node wrote them, and some nodes are hidden."
            )
        return self._turns

    async def _read_line(self, line: Sequence[Link]) -> None:
        first = line[0]
        point = await self._point(first, None)
        turn = Turn(
            self._request.copy(), self._ending_at.get(first.parent_id), first.parent_id, point.time
        )
        if first.has_input:
            await self._take_input(turn, point, line[1:2])
            turn.first = self._beginning_at.setdefault(first.id, turn)
            replay = self._replay(turn, point.history)
        else:
            replay = await self._unrecorded(self._replay(turn, []), None, point)
        self._reach(replay.turn, point)
        for link in line[1:]:
            before, point = point, await self._point(link, point)
            if is_recorded(before, point) or _only_took_input(before, point):
                await replay.step("", before, point)
            else:
                replay = await self._unrecorded(replay, before, point)
            self._reach(replay.turn, point)
        if point.id == self._lineage.head_id:
            await self._end_head(replay, point)
        elif point.tasks:
            self._stop(replay, point, "superseded")
        else:
            await self._complete(replay)
        self._ending_at[point.id] = replay.turn

    async def _point(self, link: Link, before: Point | None) -> Point:
        assert isinstance(self._state.branch_head, StagingHead)
        await self._state.branch_head.deliver()
        return await read_point(self._state, "", link.id, before)

    async def _saved(self, checkpoint_id: str | None) -> CheckpointTuple:
        saved = await saver_of(self._state).aget_tuple(self._state.at("", checkpoint_id))
        assert saved
        return saved

    def _replay(self, turn: Turn, history: Sequence[BaseMessage]) -> Replay:
        self._turns.append(turn)
        return Replay(turn, self._state, self._lineage, self._policy, history)

    def _reach(self, turn: Turn, point: Point) -> None:
        turn.checkpoint_id = point.id
        turn.updated_at = point.time
        if point.id not in self._owned:
            self._owned.add(point.id)
            turn.own_checkpoint_ids.append(point.id)

    async def _take_input(self, turn: Turn, point: Point, following: Sequence[Link]) -> None:
        """Its messages are taken from the state if they got there, since that gave them ids."""
        given = (await self._saved(point.id)).checkpoint["channel_values"][START]
        said = [*identified(messages.returned(given)).values()]
        for link in following:
            after = await self._point(link, point)
            if _only_took_input(point, after):
                said = after.changed_since(point) or said
        plain = exact(given)
        if isinstance(plain, dict) and "messages" in plain:
            plain["messages"] = [inputs.stored(message) for message in said]
        turn.request["input"] = plain
        if human := [message for message in said if message.type == "human"]:
            turn.message = messages.transcript_message(human[-1])
            turn.request["message"] = inputs.abridged_message(plain) or turn.message

    async def _unrecorded(self, replay: Replay, before: Point | None, point: Point) -> Replay:
        """Each message of a person's begins a turn. Return the replay of the last."""
        for message in point.added_to(before):
            is_own_input = replay.turn.message and replay.turn.message["text"] == message.text
            is_middlewares = "lc_source" in message.additional_kwargs  # Such as a summary.
            is_due_input = before is not None and START in before.state.next and is_own_input
            if message.type != "human" or is_middlewares or is_due_input:
                replay.unrecorded(message, is_edit=point.source == "update")
                continue
            earlier = replay.turn
            if not replay.is_blank:
                if earlier.checkpoint_id is None:
                    earlier.checkpoint_id, earlier.updated_at = point.id, point.time
                await self._complete(replay)
                turn = Turn(self._request.copy(), earlier, earlier.checkpoint_id, point.time)
                replay = self._replay(turn, point.history)
            replay.turn.message = replay.turn.request["message"] = messages.transcript_message(
                message
            )
        return replay

    async def _complete(self, replay: Replay) -> None:
        turn = replay.turn
        replay.translator.finish()
        self._close(replay)
        texts = [data["text"] for event, data in turn.shown if event == "message" and data["text"]]
        done: dict[str, Any] = {"ok": True, "answer": texts[-1] if texts else ""}
        last = await self._saved(turn.checkpoint_id)
        output = await read_output(self._state.graph, last.config, last.checkpoint)
        if output not in (None, {}):
            done["output"] = output
        turn.ending = ("done", {**done, "checkpoint_id": turn.checkpoint_id})

    def _stop(self, replay: Replay, point: Point, reason: str) -> None:
        """A retry gives the graph the turn's input again, so one with none cannot be retried."""
        replay.translator.close("cancelled")
        self._close(replay)
        has_failed = any(task.error for task in point.tasks)
        if has_failed and "input" in replay.turn.request:
            replay.turn.ending = ("error", {**failure(Exception()).event(uuid4().hex)})
        else:
            replay.turn.ending = ("cancelled", {"reason": reason})

    def _close(self, replay: Replay) -> None:
        replay.close()
        self._withheld += replay.withheld

    async def _end_head(self, replay: Replay, point: Point) -> None:
        state = self._state
        state.branch_head.head = point.id
        checkpoints = await current_checkpoints(state.graph, state.at(""))
        writes = (await self._saved(point.id)).pending_writes or []
        asking = {task_id for task_id, channel, _ in writes if channel == INTERRUPT}
        had_question = bool(asking - finished_tasks(writes).keys())
        await replay.step("", point, None)
        if self._source.can_go_on:
            await ask_again(replay, state, checkpoints, self._policy)
        if replay.turn.approvals:
            replay.translator.pause()
            self._close(replay)
            return
        if had_question and self._source.can_go_on:
            self._source.notes.append(
                "Its question was not brought: it was answered before a failure, "
                "or no node now asks it."
            )
        if not (point.tasks or had_question or not self._source.can_go_on):
            await self._complete(replay)
            return
        self._source.notes.append("Its last turn had not ended, and is now stopped.")
        await self._repair(replay, checkpoints)
        self._stop(replay, point, "requested")

    async def _repair(self, replay: Replay, checkpoints: Sequence[GraphCheckpoint]) -> None:
        """As after a crash, since any call that is due may have begun."""
        state = self._state
        turn = replay.turn
        config = state.at("")
        config["metadata"] = {**config["metadata"], "run_id": turn.id}
        questions = Questions([], Observed(), self._policy, config["configurable"]["thread_id"], "")
        executions = Executions([], replay.cards, questions, saver_of(state).serde)
        calls = OpenCalls(executions, replay.cards, self._policy, [], {}, crashed=True)
        state.branch_head.saved = []
        repair = Repair(state.graph, config, checkpoints, replay.translator, calls)
        await repair.run(messages.messages(turn.request.get("input")))
        turn.own_checkpoint_ids += state.branch_head.saved
        turn.checkpoint_id = state.branch_head.head


def _only_took_input(before: Point, after: Point) -> bool:
    return before.state.next == (START,) and after.step == before.step + 1
