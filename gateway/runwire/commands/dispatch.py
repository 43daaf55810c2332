"""From what a client sent to the function that does it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import structlog

from runwire.access.identity import User
from runwire.commands import history
from runwire.commands.branch import fork, replay, retry
from runwire.commands.cancel import cancel
from runwire.commands.context import Server
from runwire.commands.crons import delete_cron, update_cron
from runwire.commands.delete_thread import delete_thread
from runwire.commands.drawing import get_drawing
from runwire.commands.get import get_run, get_thread
from runwire.commands.lists import list_approvals, list_crons, list_graphs, list_runs, list_threads
from runwire.commands.resume import resume
from runwire.commands.run_stats import get_run_stats
from runwire.commands.start import start
from runwire.commands.update_state import update_state
from runwire.commands.update_thread import update_thread
from runwire.commands.usage import get_usage
from runwire.tracing.tracer import tracer
from runwire_protocol import Refusal, commands, results

log = structlog.get_logger()


async def _ping(server: Server, user: User, command: commands.Ping) -> results.Empty:
    return results.Empty()


_HANDLERS: Mapping[type[commands.Command], Callable[[Server, User, Any], Awaitable[Any]]] = {
    commands.Ping: _ping,
    commands.Start: start,
    commands.Cancel: cancel,
    commands.Resume: resume,
    commands.Retry: retry,
    commands.Fork: fork,
    commands.Replay: replay,
    commands.UpdateState: update_state,
    commands.UpdateThread: update_thread,
    commands.DeleteThread: delete_thread,
    commands.GetRun: get_run,
    commands.GetDrawing: get_drawing,
    commands.GetThread: get_thread,
    commands.GetHistory: history.get_history,
    commands.GetState: history.get_state,
    commands.GetUsage: get_usage,
    commands.GetRunStats: get_run_stats,
    commands.ListCrons: list_crons,
    commands.UpdateCron: update_cron,
    commands.DeleteCron: delete_cron,
    commands.ListRuns: list_runs,
    commands.ListThreads: list_threads,
    commands.ListApprovals: list_approvals,
    commands.ListGraphs: list_graphs,
}


def command_id(received: object) -> str | int | None:
    """The `id` to answer with, even if the rest is no command."""
    if not isinstance(received, dict):
        return None
    given = received.get("id")
    is_integer = type(given) is int  # A bool is not one.
    is_short_text = type(given) is str and len(given) <= 200
    return given if is_integer or is_short_text else None


def read_command(received: object) -> commands.Command:
    if not isinstance(received, dict) or not isinstance(received.get("command"), str):
        raise Refusal(
            "invalid", 'command: send a JSON object such as {"id": 1, "command": "ping"}.'
        )
    if received.get("id") is not None and command_id(received) is None:
        raise Refusal("invalid", "id: must be an integer, or a string of 200 characters at most.")
    misplaced = received.keys() - {"id", "command", "data", "traceparent"}
    if misplaced:
        raise Refusal("invalid", f"{min(misplaced)[:100]}: a command's fields go inside `data`.")
    kind = commands.COMMANDS.get(received["command"])
    if kind is None:
        raise Refusal("unknown_command", f"There is no command {received['command'][:100]!r}.")
    data = received.get("data")
    return kind.parse({} if data is None else data)


async def execute(server: Server, user: User, command: commands.Command) -> Any:
    """Do a command that needs no connection, once it is `authorized`.

    Return its result, or raise `Refusal`.
    """
    handler = _HANDLERS.get(type(command))
    if handler is None:
        raise Refusal(
            "invalid", f"command: `{command.name}` needs a socket. Reopen /events instead."
        )
    return await handler(server, user, command)


def as_refusal(error: Exception) -> Refusal:
    """What to tell a client. The cause of anything unforeseen goes to the log alone."""
    if isinstance(error, Refusal):
        tracer().note(refusal=error.code)
        # Its frames hold what was sent, in a cycle that would last until garbage is collected.
        error.__context__ = None
        return error.with_traceback(None)
    trace_id = tracer().failed(type(error).__name__)
    log.error("command_failed", trace_id=trace_id, exc_info=error)
    return Refusal("internal", f"The server failed. Its log has the cause under {trace_id}.")
