"""Which thread each of Runwire's commands is about, and whether it changes it."""

from functools import partial

from runwire.commands.context import Server
from runwire.commands.create_run import Starting
from runwire.commands.order import Claim, Order
from runwire.store import approvals
from runwire.store.rows import Approval
from runwire_protocol import commands

_WATCHES = "the watches"


async def claim_of(server: Server, order: Order, command: commands.Command) -> Claim:
    match command:
        case commands.Ping() | commands.ListGraphs():
            return Claim("connection")
        case commands.Unsubscribe():
            return Claim("connection", feed=command.run_id)
        case commands.Unwatch():
            return Claim("connection", feed=_WATCHES)
        case commands.UpdateCron() | commands.DeleteCron():
            return Claim("change", frozenset({command.cron_id}))

    ids = await _ids_of(server, order, command)
    if isinstance(command, Starting):
        return Claim("change", ids, feed=command.run_id, new_run_id=command.run_id)
    match command:
        case commands.Cancel():
            return Claim("cancel", ids)
        case (
            commands.Resume()
            | commands.UpdateState()
            | commands.UpdateThread()
            | commands.DeleteThread()
        ):
            return Claim("change", ids)
        case commands.Subscribe():
            return Claim("subscribe", ids, feed=command.run_id)
        case commands.Watch():
            return Claim("subscribe" if ids else "watch", ids, feed=_WATCHES)
    return Claim("read" if ids else "list", ids)


async def thread_of(server: Server, command: commands.Command) -> str | None:
    """The thread that a command names, or that the run or the approval which it names is on."""
    if isinstance(command, commands.Resume):
        approval = await approval_of(server, command)
        return approval.thread_id if approval else None
    if run_id := _earlier_run_of(command):
        return await thread_of_run(server, run_id)
    return getattr(command, "thread_id", None)


async def approval_of(server: Server, command: commands.Resume) -> Approval | None:
    """The first that it names. `resume` refuses if the others are of another run."""
    return await server.database.read(
        partial(approvals.get, approval_id=next(iter(command.answers)))
    )


async def thread_of_run(server: Server, run_id: str) -> str | None:
    run = await server.runs.get(run_id)
    return run.thread_id if run else None


async def _ids_of(server: Server, order: Order, command: commands.Command) -> frozenset[str]:
    earlier_run_id = _earlier_run_of(command)
    new_run_id = command.run_id if isinstance(command, Starting) else None
    ids = {earlier_run_id, new_run_id}
    if earlier_run_id and (of_its_start := order.ids_if_starting(earlier_run_id)):
        ids.update(of_its_start)
    else:
        ids.add(await thread_of(server, command))
    return frozenset(filter(None, ids))


def _earlier_run_of(command: commands.Command) -> str | None:
    match command:
        case commands.Retry() | commands.Fork():
            return command.from_run_id
        case commands.Cancel() | commands.GetRun() | commands.GetDrawing() | commands.Subscribe():
            return command.run_id
        case commands.ListApprovals() if command.thread_id is None:
            return command.run_id
    return None
