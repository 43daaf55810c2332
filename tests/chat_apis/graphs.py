"""An agent whose tools need approval, and one that a server in another process can load."""

import asyncio
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.graph.ui import push_ui_message

from tests.support.model import Call, ScriptedModel
from tests.support.waiting import Gate


class Mailer:
    """Sends mail to each person who is named after "mail", and echoes anything else."""

    def __init__(self, *, asks=True, middleware=()):
        self.sent = []

        @tool
        def send(to: str) -> str:
            """Send a mail."""
            self.sent.append(to)
            push_ui_message("receipt", {"count": len(self.sent)}, state_key=None)
            return "PRIVATE RESULT"

        asking = [HumanInTheLoopMiddleware({"send": True})] if asks else []
        self.model = ScriptedModel(self._reply)
        self.graph = create_agent(self.model, [send], middleware=[*asking, *middleware])

    def _reply(self, history):
        if history[-1].type == "tool":
            return "That is all."
        first, *names = history[-1].text.split()
        if first != "mail":
            return f"You said: {history[-1].text}"
        return [Call("send", {"to": name}, id=f"call_{n}") for n, name in enumerate(names)]


@tool
async def pay() -> str:
    """Pay, and leave a line in a file."""
    with await asyncio.to_thread(Path("payments").open, "a") as payments:
        payments.write("paid\n")
    return "Paid"


def _stalls_once(history):
    if history[-1].type != "tool":
        return Call("pay")
    if Path("stalled").exists():
        return "It is paid now."
    Path("stalled").touch()
    return ["First try ", Gate()]


payer = create_agent(
    ScriptedModel(_stalls_once), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})]
)
