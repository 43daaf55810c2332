"""The state that a page is given, and what it has changed of that."""

from typing import Any

from runwire.chat_apis.conversation import Conversation
from runwire.graphs.events.state import changed_keys
from runwire_protocol import Snapshot


def state_of(conversation: Conversation, run: Snapshot) -> dict[str, Any]:
    """Only what the policy opens, whatever the caller's scopes, since the page sends it back."""
    output = run.get("output")
    keys = conversation.served.exposure.output_keys
    opened = {k: v for k, v in output.items() if k in keys} if isinstance(output, dict) else {}
    return run.get("state", {}) | opened


async def last_state(conversation: Conversation, through: str | None = None) -> dict[str, Any]:
    """What a page has been given, once it has the run `through` or else the head."""
    served = conversation.served
    state: dict[str, Any] = {}
    if served.exposure.output_keys or served.policy.state_keys:
        async for run in conversation.newest_first(through):
            state = state_of(conversation, run) | state
            if run["status"] == "completed":
                break
    return state


async def changed_by_page(
    conversation: Conversation, state: dict[str, Any], behind_at: Snapshot | None
) -> dict[str, Any]:
    """A page sends back all that it was given, which a reducer would add again.

    If it has missed the turns after `behind_at`, its old values must not undo theirs.
    """
    if state:
        state = changed_keys(state, await last_state(conversation))
    if state and behind_at:
        state = changed_keys(state, await last_state(conversation, behind_at["run_id"]))
    return state
