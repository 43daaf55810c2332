"""The agent of `agent.py`, which also calls the page's tool `set_title` when told `Rename`."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from runwire import PageTools, Policy
from tests.examples import agent
from tests.support.model import Call, ScriptedModel


def reply(history):
    last = history[-1]
    if last.text == "Rename":
        return [agent.Point("renaming"), Call("set_title", {"title": "Orders"})]
    if last.name == "set_title":
        return f"The page says: {last.text}"
    return agent.reply(history)


graph = create_agent(
    ScriptedModel(reply),
    [agent.refund_order],
    system_prompt="PRIVATE prompt",
    middleware=[HumanInTheLoopMiddleware({"refund_order": True}), PageTools()],
)
policies = {"support": Policy(context_keys={"page_tools"})}
