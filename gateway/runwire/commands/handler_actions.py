"""Which of a project's `on` handlers rules each of Runwire's own commands."""

from typing import Any, TypeVar

from runwire.access.identity import User
from runwire.commands.authorization import (
    ProposedRun,
    assistants_rule,
    for_run,
    for_search,
    for_thread,
)
from runwire.commands.claims import approval_of, thread_of, thread_of_run
from runwire.commands.context import Server
from runwire.commands.update_thread import changes_in
from runwire.json_values import exact
from runwire_protocol import commands

_Command = TypeVar("_Command", bound=commands.Command)


async def authorized(server: Server, user: User, command: _Command) -> tuple[User, _Command]:
    """The user, allowed to do this command, and the command as the handlers left it."""
    if server.handlers is None:
        return user, command
    if isinstance(command, commands.Start):
        user, changes = await _start(server, user, command)
        return user, command.model_copy(update=changes)
    if isinstance(command, commands.UpdateThread):
        value = {"metadata": changes_in(command)}
        user = await for_thread(server, user, command.thread_id, "update", value)
        return user, command.model_copy(
            update={"title": None, "metadata": exact(value["metadata"])}
        )
    return await _any_other(server, user, command), command


async def _any_other(server: Server, user: User, command: commands.Command) -> User:
    match command:
        case commands.ListRuns() | commands.ListApprovals():
            return await for_search(server, user, limit=command.limit, thread_id=command.thread_id)
        case commands.ListThreads() | commands.GetUsage():
            return await for_search(server, user, limit=command.limit)
        case commands.GetRunStats():
            return await for_search(server, user)
        case commands.Watch():
            return await for_search(server, user, thread_id=command.thread_id)
        case commands.ListGraphs():
            # The handler may refuse. Its filter does not apply: it never keeps a graph from a run.
            value: dict[str, Any] = {
                "graph_id": None,
                "metadata": {},
                "limit": command.limit,
                "offset": 0,
            }
            await assistants_rule(server, user, "search", value)
            return user
    thread_id = await thread_of(server, command)
    if thread_id is None:
        return user
    match command:
        case commands.Resume() | commands.Retry() | commands.Fork() | commands.Replay():
            proposed = await _as_run(server, command)
            user, given = await for_run(server, user, thread_id, proposed)
            if given is not proposed.input:
                raise NotImplementedError(f"An auth handler changed the input of `{command.name}`.")
            return user
        case commands.Cancel():
            value = {"action": "interrupt", "metadata": {"run_ids": [command.run_id]}}
            return await for_thread(server, user, thread_id, "update", value)
        case commands.UpdateState():
            return await for_thread(server, user, thread_id, "update")
        case commands.DeleteThread():
            return await for_thread(server, user, thread_id, "delete")
    return await for_thread(server, user, thread_id)


async def _start(
    server: Server, user: User, command: commands.Start
) -> tuple[User, dict[str, object]]:
    thread_id = command.thread_id
    if thread_id is None and command.run_id:  # A repeat belongs to the thread that it made.
        thread_id = await thread_of_run(server, command.run_id)
    proposed = ProposedRun(
        graph=command.graph,
        run_id=command.run_id,
        input=command.input if command.message is None else _as_input(command.message),
        context=command.context or {},
        metadata=command.metadata or {},
        if_busy=command.if_busy,
        may_create_thread=True,
        more=command.model_dump(include={"interrupt_before", "interrupt_after"}),
    )
    user, given = await for_run(server, user, thread_id, proposed)
    if given is proposed.input:
        return user, {}
    return user, {"message": None, "input": given}


async def _as_run(
    server: Server, command: commands.Resume | commands.Retry | commands.Fork | commands.Replay
) -> ProposedRun:
    if isinstance(command, commands.Resume):
        approval = await approval_of(server, command)
        graph = approval.graph if approval else None  # Which may not be its thread's.
        return ProposedRun(graph, command={"resume": command.answers, "update": command.update})
    if isinstance(command, commands.Replay) and command.update:
        return ProposedRun(run_id=command.run_id, command={"update": command.update})
    if isinstance(command, commands.Fork) and command.message is not None:
        return ProposedRun(run_id=command.run_id, input=_as_input(command.message))
    return ProposedRun(run_id=command.run_id)


def _as_input(message: object) -> dict[str, object]:
    return {"messages": [{"type": "human", "role": "user", "content": message}]}
