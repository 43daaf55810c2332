"""Questions as AG-UI's interrupts, and its `resume` entries as answers."""

from collections.abc import Sequence
from typing import Any

from runwire.chat_apis.ag_ui.run_input import Message, ResumeEntry
from runwire.chat_apis.questions import STOP, Question, ReviewedCall
from runwire.chat_apis.turns import Turn
from runwire.runs.answers import form_schema
from runwire_protocol import Refusal


def open_interrupts(turn: Turn) -> list[Question]:
    """A call that the page carries out is no interrupt: to AG-UI, the run has finished."""
    return [each for each in turn.open_questions if not each.is_page_call]


def as_interrupt(turn: Turn, question: Question) -> dict[str, Any]:
    card = question.card
    asked = card.get("value")
    interrupt: dict[str, Any] = {"id": question.id, "reason": "input_required", "metadata": card}
    wordings = [": ".join(card[key] for key in ("action", "target") if key in card)]
    if call := question.call:
        interrupt["reason"] = "tool_call"
        interrupt["toolCallId"] = turn.scoped(call.card_id)
        interrupt["responseSchema"] = _verdict_schema(call)
        wordings += [call.description or call.name]
    elif card["kind"] == "breakpoint":
        interrupt["reason"] = "confirmation"
    elif card["kind"] == "form" and asked:
        interrupt["responseSchema"] = form_schema(asked.get("fields", []))
    elif "schema" in card:
        interrupt["responseSchema"] = card["schema"]
    keys = ("title", "message", "question", "description")
    wordings += [asked.get(key, "") for key in keys] if isinstance(asked, dict) else [asked or ""]
    if message := next((each for each in wordings if each and isinstance(each, str)), None):
        interrupt["message"] = message
    if "expires_at" in card:
        interrupt["expiresAt"] = card["expires_at"]
    return interrupt


def _verdict_schema(call: ReviewedCall) -> dict[str, Any]:
    """assistant-ui draws its own buttons only for a schema as plain as this."""
    properties: dict[str, Any] = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["approved"]}
    if "edit" in call.allowed:
        properties["editedArgs"] = {"type": "object", **call.args_schema}
        if "$defs" in call.args_schema:  # References to them start at the root.
            schema["$defs"] = properties["editedArgs"].pop("$defs")
    return schema


def require_all_addressed(turn: Turn, entries: Sequence[ResumeEntry]) -> None:
    addressed = {entry.interrupt_id for entry in entries}
    for question in open_interrupts(turn):
        if question.id not in addressed:
            raise Refusal("conflict", f"resume: the interrupt {question.id} is still open.")


def answers_in(turn: Turn, entries: Sequence[ResumeEntry]) -> dict[str, Any]:
    questions = {question.id: question for question in turn.questions}
    answers = {}
    for entry in entries:
        question = questions.get(entry.interrupt_id)
        if question is None:
            continue  # As the protocol asks. The stream then brings the page up to date.
        if entry.status == "resolved":
            answers[question.id] = question.answer(entry.payload)
        elif question.is_open:
            can_decline = question.call or question.approval["kind"] == "form"
            answers[question.id] = question.yes_or_no(False) if can_decline else STOP
        elif question.call and question.approval.get("decision", {}).get("outcome") == "answered":
            answers[question.id] = question.yes_or_no(False)  # It may be a repeat.
    return answers


def results_in(turn: Turn, messages: Sequence[Message]) -> dict[str, Any]:
    """What the page says of the calls that wait for it. No other tool message is read."""
    waiting = {each.id for each in turn.open_questions if each.is_page_call}
    results: dict[str, Any] = {}
    for message in messages:
        if message.role == "tool" and message.tool_call_id in waiting:
            result = message.read_content()
            text = "\n".join(part for part in result.parts() if isinstance(part, str))
            results[str(message.tool_call_id)] = {"error": result.error} if result.error else text
    return results
