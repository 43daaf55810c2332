"""Which assistant messages are shown. Tokens are drafts, and what a task writes is final.

A node may stream several model calls and then write something else. For example:

    answer = await model.ainvoke(...)                    streams the draft "Paris."
    grade = await grader.ainvoke(...)                    streams the draft "GRADE: pass"
    return {"messages": [AIMessage("Paris. [1]")]}

When the task ends, what it wrote is shown under the state's id. A written message takes the place
of the draft that has its id, or else of the next draft that is left. The other drafts are taken
back. Text is never compared, so the screen ends the same whichever draft a message came from.

To a task that runs a subgraph, the subgraph's messages are drafts too. So a run ends with the
messages that it added to the root graph's state. Only if it added none do drafts stay: those whose
task wrote some text under another key.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage

from runwire.graphs import messages, replies
from runwire.graphs.events.output_redaction import OutputRedaction
from runwire.graphs.events.screen import Screen, Shown, Stage
from runwire.graphs.events.tasks import Emit, ModelCall, Task, is_within, segments
from runwire.graphs.events.writes import Writes
from runwire.graphs.langgraph_private import is_marked_internal, is_middleware
from runwire.policy import Policy
from runwire_protocol import Snapshot


@dataclass(slots=True, eq=False)
class Draft:
    """The output of one model call, or a message that a node pushed, until its task ends."""

    shown: Shown
    given_id: str | None
    call: ModelCall | None = None
    private: bool = False
    """Never to be sent."""
    sends: bool = True
    """If not, it is sent only if its task writes it."""

    @property
    def ids(self) -> set[str | None]:
        """A provider may give the whole reply another id than its first chunk."""
        result = self.call and self.call.result
        return {self.given_id, result.id} if result else {self.given_id}


class AssistantMessages:
    def __init__(self, emit: Emit, policy: Policy, earlier: Snapshot | None) -> None:
        self.screen = Screen(emit, earlier, reasoning=policy.reasoning)
        self.redaction = OutputRedaction()
        self._policy = policy
        self._drafts: dict[Shown, Draft] = {}
        self._own: set[str] = set()
        """The ids of the messages that this run has written for people to see."""
        self._not_to_show: set[str] = set()
        """The ids of earlier turns' messages, and of hidden ones."""
        self._without_id: dict[int, tuple[Any, str]] = {}
        """A reducer may keep tuples or dicts. Those are known as objects, and so are kept alive."""
        self._in_checkpoint: set[str] = set()
        for shown in self.screen.messages.values():
            if shown.stage in ("written", "in_state"):
                self._own.add(shown.id)
            elif shown.stage != "kept":
                self._drafts[shown] = Draft(shown, shown.id)

    @property
    def answer(self) -> str:
        """The last message that was written or, if none was, the last draft that stays."""
        candidates = self._at("in_state") or self.screen.messages.values()
        said = [shown for shown in candidates if not replies.is_blank(shown.content)]
        return said[-1].text if said else ""

    def id_of(self, entry: Any) -> str:
        """The state's id for an item of `messages`, or one that stands for it during this leg."""
        own_id = messages.message_id(entry)
        if own_id:
            return own_id
        if id(entry) not in self._without_id:
            self._without_id[id(entry)] = (entry, str(uuid4()))
        return self._without_id[id(entry)][1]

    def note_history(self, entries: Iterable[Any]) -> None:
        self._not_to_show.update(map(self.id_of, entries))

    def checkpointed(self, entries: Iterable[Any]) -> None:
        """Take back what has left the root graph's `messages`, as a graph's own reducer decides."""
        if not self._own:
            return
        present = self._own.intersection(map(messages.message_id, entries))
        self._remove(self._in_checkpoint - present)
        self._in_checkpoint = present

    def begin(self, task: Task, call: ModelCall, first: AIMessage) -> Draft:
        if call.attempt > task.attempt:
            task.attempt = call.attempt
            self.retract_task(task.id)
        metadata = call.metadata
        draft = self._new_draft(task, first.id, metadata)
        draft.call = call
        has_hidden_tag = not self._policy.hidden_tags.isdisjoint(metadata.get("tags", ()))
        draft.private = task.hidden or has_hidden_tag
        is_internal = call.internal or is_marked_internal(metadata) or is_middleware(task.node)
        is_raw = self.redaction.covers(task)
        draft.sends = not (draft.private or is_internal or task.in_tool or is_raw)
        return draft

    def add(self, draft: Draft, chunk: AIMessage) -> None:
        is_repeat = type(chunk) is AIMessage and draft.shown.streamed
        if draft.sends and not is_repeat:
            self.screen.stream(draft.shown, messages.thought(chunk), messages.text(chunk))

    def push(self, task: Task, message: AIMessage, metadata: Mapping[str, Any]) -> None:
        """Show what a node gave to `push_message`."""
        if task.hidden or task.in_tool:
            return
        earlier = (draft for draft in self._drafts.values() if message.id in draft.ids)
        draft = next(earlier, None) or self._new_draft(task, message.id, metadata)
        if isinstance(message, AIMessageChunk):
            self.add(draft, message)
        elif not replies.is_blank(replies.content(message)):
            self.screen.finish(draft.shown, replies.content(message) | _DRAFT, "unwritten")

    def settle(self, task: Task, writes: Writes) -> None:
        """A task has finished."""
        drafts = self._take_drafts(task, writes.is_entrypoint)
        by_id = {each: draft for draft in drafts for each in draft.ids if each}
        self._not_to_show.update(each for each, draft in by_id.items() if draft.private)
        if task.in_tool and not task.hidden:
            return
        given = set(map(self.id_of, task.given)) if writes.touch_messages else set()
        written = self._to_show(task, writes, given, by_id)
        removed = given if writes.replace_messages else writes.removed_ids
        self._remove(each for each in removed - written.keys() if self._may_change(task, each))

        unwritten = [draft for draft in drafts if draft.ids.isdisjoint(written)]
        left_out = [
            shown
            for shown in self._at("written", "kept")
            if shown.id not in written and _encloses(task, shown, writes.is_entrypoint)
        ]
        is_root = not task.ns and not writes.is_functions_result
        replaceable = [*self._at("kept"), *left_out] if is_root else left_out
        places = self._places(written, by_id, unwritten, replaceable)
        calls = {draft.shown: draft.call for draft in drafts}
        for message_id, message in written.items():
            place = places.get(message_id)
            call = calls.get(place) if place else None
            self._show(task, message_id, message, place, call, "in_state" if is_root else "written")

        may_stay = not written and not self._at("in_state")
        replaced = set(places.values())
        for draft in unwritten:
            if draft.shown not in replaced and self.screen.has(draft.shown):
                self._leave(draft, stays=may_stay and _is_whole(draft) and writes.has_other_text)
        for shown in left_out:
            if shown not in replaced:
                self._leave(Draft(shown, shown.id), stays=may_stay)
        if is_root and written:
            self._retract_superseded()

    def reply_with(self, task: Task, result: BaseMessage) -> None:
        """Show a tool's result as the assistant's reply."""
        self._show(task, result.id or str(uuid4()), result, None, None, "in_state")
        self._retract_superseded()

    def close(self, task_id: str | None = None) -> None:
        """End the drafts of a task that has not finished, or of all tasks."""
        for draft in self._drafts.values():
            is_open = draft.shown.stage == "streaming" and self.screen.has(draft.shown)
            if is_open and task_id in (None, draft.shown.task_id):
                self.screen.finish(draft.shown, _draft_content(draft), "unwritten")
                draft.sends = False

    def retract_task(self, task_id: str) -> None:
        """A task is running again: take back what its earlier attempt showed."""
        for shown in [*self._drafts, *self.screen.messages.values()]:
            if shown.task_id == task_id:
                self._discard(shown)

    def discard(self, task: Task) -> None:
        """The graph has gone on without a task that failed: take back all that it showed."""
        self.retract_task(task.id)
        for shown in [*self._drafts, *self.screen.messages.values()]:
            if shown.stage != "in_state" and _encloses(task, shown, is_entrypoint=False):
                self._discard(shown)

    def _new_draft(self, task: Task, given_id: str | None, metadata: Mapping[str, Any]) -> Draft:
        # A cache may give one id to several replies.
        is_free = given_id and given_id not in self.screen.messages
        enclosing = segments(metadata.get("langgraph_checkpoint_ns", ""))[:-1]
        shown = Shown(str(given_id if is_free else uuid4()), task.origin(), enclosing)
        self._drafts[shown] = Draft(shown, given_id)
        return self._drafts[shown]

    def _take_drafts(self, task: Task, is_entrypoint: bool) -> list[Draft]:
        """Its own, and those of tasks inside it that failed or handed over to their parent."""
        taken = [
            draft
            for shown, draft in self._drafts.items()
            if shown.task_id == task.id or _encloses(task, shown, is_entrypoint)
        ]
        for draft in taken:
            draft.sends = False
            del self._drafts[draft.shown]
        return taken

    def _to_show(
        self, task: Task, writes: Writes, given: set[str], drafts: Mapping[str, Draft]
    ) -> dict[str, AIMessage]:
        """The assistant messages that a task has added, or has written again, by id."""
        written = {}
        for entry, message in writes.messages:
            if not isinstance(message, AIMessage):
                continue
            message_id = self.id_of(entry)
            is_new = message_id not in given and message_id not in self._not_to_show
            if message_id in drafts:
                is_shown = not drafts[message_id].private
            elif message_id in self._own:
                is_shown = self._may_change(task, message_id)
            else:
                is_shown = is_new and not task.hidden
            if is_shown:
                written[message_id] = message
            elif message_id not in self._own:
                self._not_to_show.add(message_id)
        return written

    def _may_change(self, task: Task, message_id: str) -> bool:
        """A subgraph has only a copy of the messages from outside it."""
        shown = self.screen.messages.get(message_id)
        return not task.in_tool and (shown is None or is_within(shown.ns, task.ns))

    def _places(
        self,
        written: Mapping[str, AIMessage],
        drafts: Mapping[str, Draft],
        unwritten: Sequence[Draft],
        replaceable: Sequence[Shown],
    ) -> dict[str, Shown]:
        """Where on the screen each written message goes. One with no place goes at the end."""
        on_screen = self.screen.messages
        places = {each: on_screen[each] for each in written if each in on_screen}
        places |= {each: drafts[each].shown for each in written.keys() & drafts}
        rebuilt = {each for each in written if each not in places and messages.text(written[each])}
        # The task's first drafts are taken, and if those are too few, the latest of the others.
        free = [draft.shown for draft in unwritten if draft.shown.text and _is_whole(draft)]
        lacking = len(rebuilt) - len(free)
        if lacking > 0:
            others = [shown for shown in dict.fromkeys(replaceable) if shown.id not in written]
            free = [*others[-lacking:], *free]
        last = -1
        for message_id in written:
            # A place that lies before an earlier message's would put the two out of order.
            in_order = [shown for shown in free if shown.position > last]
            if message_id in rebuilt and in_order:
                places[message_id] = in_order[0]
            if message_id in places:
                last = max(last, places[message_id].position)
        return places

    def _show(
        self,
        task: Task,
        message_id: str,
        message: BaseMessage,
        place: Shown | None,
        call: ModelCall | None,
        stage: Stage,
    ) -> None:
        self._own.add(message_id)
        shown = place if place and self.screen.has(place) else self.screen.messages.get(message_id)
        message = self.redaction.applied(task, message)
        content = replies.content(message)
        if call and call.result:  # A rebuilt message has lost these.
            content = replies.about(call.result) | content
        elif shown and shown.id == message_id:
            content = {k: v for k, v in shown.content.items() if k in replies.ABOUT} | content
        if shown is None:
            shown = Shown(message_id, task.origin(), task.ns)
            self.screen.stream(shown, messages.thought(message), content["text"])
        is_emptied = replies.is_blank(content) and bool(shown.text)
        if is_emptied:
            self.screen.retract(shown)
        elif self.screen.has(shown) or not replies.is_blank(content):
            self.screen.finish(shown, content, stage, message_id)

    def _leave(self, draft: Draft, *, stays: bool) -> None:
        """Deal with a draft that its task did not write."""
        if stays:
            self.screen.finish(draft.shown, _draft_content(draft), "kept")
        else:
            self.screen.retract(draft.shown)

    def _retract_superseded(self) -> None:
        if self._at("in_state"):
            for shown in self._at("kept"):
                self.screen.retract(shown)

    def _remove(self, message_ids: Iterable[str]) -> None:
        for message_id in list(message_ids):
            if message_id in self.screen.messages:
                self.screen.retract(self.screen.messages[message_id])

    def _discard(self, shown: Shown) -> None:
        draft = self._drafts.pop(shown, None)
        if draft:
            draft.sends = False
        self.screen.retract(shown)

    def _at(self, *stages: Stage) -> list[Shown]:
        return [shown for shown in self.screen.messages.values() if shown.stage in stages]


_DRAFT = {"draft": True}


def _encloses(task: Task, shown: Shown, is_entrypoint: bool) -> bool:
    if is_entrypoint:  # It is the only node of its graph, so every `@task` there is its own.
        return is_within(shown.ns, task.ns) and shown.stage != "in_state"
    # In the path of a subgraph with a memory of its own, a task has only its name.
    by_name = shown.enclosing[len(task.ns) : len(task.ns) + 1] == (task.node,)
    return by_name or task.segment in shown.enclosing


def _is_whole(draft: Draft) -> bool:
    """Whether it ended as it should, and was not cut off."""
    if draft.call:
        return draft.call.result is not None
    return not draft.shown.content.get("stopped")


def _draft_content(draft: Draft) -> dict[str, Any]:
    if draft.call and draft.call.result:
        return replies.content(draft.call.result) | _DRAFT
    if draft.shown.content:
        return {**draft.shown.content, **_DRAFT}
    return {"text": draft.shown.text, "stopped": True}
