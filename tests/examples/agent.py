"""The agent that the examples are tested against. Only the server's process imports it.

| It is told | It answers |
|---|---|
| `Tell a story` | `Once upon a time.`, passing the point `story` after `Once upon ` |
| `Refund order A1001` | `One moment.`, and asks to call `refund_order`, which passes `refunded` |
| That call's approval, or its rejection | `The refund is on its way.`, or `Nothing was refunded.` |
| Anything else | `Turn 2: Hello`, with the number of human messages that the model was given |

The prompt and the tool's result have the word `PRIVATE`, which no caller without scopes may see.
"""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from tests.examples.backend import ANY_THREAD
from tests.recovery.hold_points import HoldPoints
from tests.support.model import Call, ScriptedModel
from tests.support.waiting import Gate

_points = HoldPoints(".")


class Point(Gate):
    """A place in a reply where `Backend.hold` can keep the model."""

    def __init__(self, name):
        self._name = name

    async def wait(self):
        await _points.pass_(ANY_THREAD, self._name)


async def refund_order(order_id: str) -> str:
    """Refund an order."""
    await Point("refunded").wait()
    return "PRIVATE receipt"


def reply(history):
    last = history[-1]
    if last.type == "tool":
        return "Nothing was refunded." if last.status == "error" else "The refund is on its way."
    if last.text == "Tell a story":
        return ["Once upon ", Point("story"), "a time."]
    if last.text == "Refund order A1001":
        return ["One moment.", Call("refund_order", {"order_id": "A1001"})]
    return f"Turn {sum(message.type == 'human' for message in history)}: {last.text}"


graph = create_agent(
    ScriptedModel(reply),
    [refund_order],
    system_prompt="PRIVATE prompt",
    middleware=[HumanInTheLoopMiddleware({"refund_order": True})],
)
