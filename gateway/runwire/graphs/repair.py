"""Leaving a thread fit for its next turn, after a run was cut short."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.constants import END, START
from langgraph.graph.state import CompiledStateGraph

from runwire.graphs import content
from runwire.graphs.position import Level
from runwire.graphs.source import Graph
from runwire.graphs.state import store_update
from runwire.graphs.translator import Translator

_NOT_RUN = "The run was stopped, and this call was not carried out."
_TOLD = {
    "unknown": (
        "The run was stopped during this call. It is unknown whether the call took effect, "
        "so check before you repeat it."
    ),
    "failed": "This call failed.",
    "rejected": "The user rejected this call, and it was not carried out.",
    "done": "This call finished, but the run was stopped before its result was saved.",
}


async def repair(
    graph: Graph,
    config: RunnableConfig,
    levels: Sequence[Level],
    shown: Translator,
    given: Sequence[BaseMessage],
) -> None:
    """Make the model's history agree with the screen, and leave no task pending.

    The history gains what the person said (`given`), the partial answer, and a result for every
    tool call, without which strict providers refuse the next turn.
    """
    if not isinstance(graph, CompiledStateGraph):
        return  # An entrypoint keeps nothing of a call that did not return.
    history = levels[0].messages if levels else []
    missing = _missing(history, levels, shown, given) if "messages" in graph.channels else []
    if missing or (levels and levels[0].state.tasks):
        # This commits the tasks that did finish, and drops the rest.
        committed = await graph.aupdate_state(config, None, as_node=END)
        if missing:
            replaces = type(graph.channels["messages"]) is LastValue
            update = {"messages": [*history, *missing] if replaces else missing}
            await store_update(graph, committed, "repair", update)
        if missing or any(task.result is not None for task in levels[0].state.tasks):
            await graph.aupdate_state(config, None, as_node=END)


def _missing(
    history: Sequence[BaseMessage],
    levels: Sequence[Level],
    shown: Translator,
    given: Sequence[BaseMessage],
) -> list[BaseMessage]:
    present = {message.id for message in history}
    missing: list[BaseMessage] = []

    def add(messages: Sequence[BaseMessage]) -> None:
        new = [message for message in messages if message.id not in present]
        present.update(message.id for message in new)
        missing.extend(new)
        for call in content.unanswered_calls([*history, *missing]):
            call_id = str(call["id"])
            told = _TOLD.get(shown.tools.status(call_id) or "", _NOT_RUN)
            result = ToolMessage(told, tool_call_id=call_id, name=call["name"], status="error")
            missing.append(shown.tools.results.get(call_id, result))

    if not levels or levels[0].state.next == (START,) or not shown.status:
        add(given)
    for level in levels[1:]:
        # A subgraph that carries on the same conversation would have returned these.
        if history and history[-1].id in {message.id for message in level.messages}:
            add(level.messages)
    add([])
    texts = {content.text(message) for message in missing}
    add(
        [
            AIMessage(
                said.text, id=id_, response_metadata={"stopped": True} if said.stopped else {}
            )
            for id_, said in shown.speech.shown.items()
            if said.text
            and said.text not in texts
            and shown.status.get(said.root_task_id) in ("failed", "started", "waiting")
        ]
    )
    return missing
