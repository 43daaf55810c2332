"""A cron's run. It is checked each time as a request from the cron's user would be."""

from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.langgraph_api import callbacks, models
from runwire.langgraph_api.assistants import served_as
from runwire.langgraph_api.ignored_fields import Ignored, sift_context, sift_keys
from runwire.langgraph_api.proposals import propose
from runwire.langgraph_api.run_plans import request_for_later
from runwire.langgraph_api.run_requests import invocation
from runwire.schedules.firing import Prepared
from runwire.store.rows import Cron


async def prepare_due(server: Server, user: User, cron: Cron) -> Prepared:
    """With no response to name them in, the fields that are left out go only to the log."""
    ignored = Ignored()
    ready = await prepare(server, user, cron, ignored)
    ignored.report(cron.thread_id or "")
    return ready


async def prepare(server: Server, user: User, cron: Cron, ignored: Ignored) -> Prepared:
    naming = {"cron_id": cron.id}
    body = models.NewRun.read(
        {**cron.payload, "assistant_id": cron.assistant_id, "metadata": cron.metadata | naming}
    )
    user, body = await propose(server, user, cron.thread_id, body, ignored)
    served = served_as(server, body.assistant_id)
    body = sift_context(served, user, body, ignored)
    given = sift_keys(served, body.input, ignored)
    call = invocation(cron.thread_id or "", served.name, body, given)
    request = await request_for_later(served, user, call)
    request["context"] = (request["context"] or {}) | naming
    return Prepared(user, call.start, request, callbacks.asked_for(server, body))
