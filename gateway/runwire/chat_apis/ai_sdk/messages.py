"""A transcript, as `UIMessage`s. All that a run says is one message, with the run's id."""

from collections.abc import Iterable, Iterator
from typing import Any

from runwire.chat_apis.attachments import File
from runwire.chat_apis.questions import Question
from runwire.chat_apis.turns import Call, Component, Item, Text, Turn
from runwire.uploads.describing import UNKNOWN

Part = dict[str, Any]


def messages_of(turns: Iterable[Turn]) -> list[dict[str, Any]]:
    messages = []
    for turn in turns:
        is_paused = turn.run["status"] == "waiting" and bool(turn.open_questions)
        parts: list[Part] = []
        for item in turn.items():
            if isinstance(item, Text) and item.role == "user":
                said = [*map(file_part, item.files)]
                if item.text or not said:
                    said.append({"type": "text", "text": item.text})
                messages.append({"id": item.id, "role": "user", "parts": said})
            else:
                parts += _parts(item, is_paused)
        if parts:
            messages.append({"id": turn.id, "role": "assistant", "parts": parts})
    return messages


def file_part(file: File) -> Part:
    part = {"type": "file", "url": file.url, "mediaType": file.media_type}
    return {**part, "filename": file.filename} if file.filename else part


def source_parts(text: Text) -> list[Part]:
    """One for each page or document that is cited. Apps make links of them, so only web URLs go."""
    sources: dict[str, Part] = {}
    for citation in text.citations:
        url, title = citation.get("url"), citation.get("title")
        titled = {"title": title} if isinstance(title, str) else {}
        if isinstance(url, str) and url.startswith(("https://", "http://")):
            sources.setdefault(url, {"type": "source-url", "url": url, **titled})
        elif isinstance(title, str):
            sources.setdefault(title, {"type": "source-document", "mediaType": UNKNOWN, **titled})
    return [{**part, "sourceId": f"{text.id}:{n}"} for n, part in enumerate(sources.values())]


def data_part(component: Component) -> Part:
    return {"type": f"data-{component.name}", "id": component.id, "data": component.props}


def call_part(call: Call, *, is_paused: bool) -> Part:
    part = _tool_part(call.id, call.name, call.summary, call.args)
    question = call.question
    if is_paused and question and question.is_open:
        return _asking(part, question)
    if call.status == "rejected" and question:
        denial = {"id": question.id, "approved": False}
        return {**part, "state": "output-denied", "approval": denial}
    if call.status in ("failed", "cancelled", "unknown"):
        failure = call.summary if call.status == "failed" else f"{call.summary}: {call.status}"
        return {**part, "state": "output-error", "errorText": failure}
    # `sendAutomaticallyWhen` sends no answer while any other tool's part is open.
    if call.has_ended or is_paused:
        return {**part, "state": "output-available", "output": call.outcome}
    return part


def question_part(question: Question, *, is_paused: bool) -> Part:
    """The protocol asks only about tools, so any other question is a call of `question`."""
    card = question.card
    part = _tool_part(question.id, "question", card.get("action", "Question"), card)
    if is_paused and question.is_open:
        return _asking(part, question)
    decision = question.approval.get("decision")
    if decision or is_paused:
        status = decision["outcome"] if decision else "waiting"
        return {**part, "state": "output-available", "output": {"status": status}}
    return part


def _asking(part: Part, question: Question) -> Part:
    """`addToolOutput` drops `approval` but not the metadata, and a call may be asked twice."""
    asked = {"id": question.id}
    kept = {"callProviderMetadata": {"runwire": {"approval": asked}}}
    return {**part, **kept, "state": "approval-requested", "approval": asked}


def _tool_part(call_id: str, name: str, title: str, args: Any) -> Part:
    return {
        "type": "dynamic-tool",
        "toolCallId": call_id,
        "toolName": name,
        "title": title,
        "input": args,
        "providerExecuted": True,
        "state": "input-available",
    }


def _parts(item: Item, is_paused: bool) -> Iterator[Part]:
    match item:
        case Text():
            state = "streaming" if item.is_streaming else "done"
            for kind, text in (("reasoning", item.thought), ("text", item.text)):
                if text:
                    yield {"type": kind, "text": text, "state": state}
            yield from map(file_part, item.files)
            yield from source_parts(item)
        case Component():
            yield data_part(item)
        case Call():
            yield call_part(item, is_paused=is_paused)
        case Question():
            yield question_part(item, is_paused=is_paused)
