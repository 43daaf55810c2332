"""An entry for each route and command of the assistants and crons that users write."""

from functools import partial

from runwire.access.identity import STATE_READ
from runwire_protocol import Refusal
from tests.security.callers import SIGNED_IN, STATE_READERS, STATE_SCOPED
from tests.security.entries.entry import Entry
from tests.security.entries.langgraph import FINISH, STATE_OWNERS, THREAD, entry
from tests.security.tokens import mint

ASSISTANT = "/assistants/{assistant_id}"
CRON = "/runs/crons/{cron_id}"


def new_assistant(target):
    return {"graph_id": target.graph}


def new_cron(target):
    return {"assistant_id": target.graph, "schedule": "0 3 1 7 *", "input": FINISH}


UNSCOPED = dict.fromkeys(SIGNED_IN - STATE_SCOPED, "forbidden")


def _marked(target):
    return {"metadata": {"about": target.thread_id}}


async def _written_by_alice(kind, caller, target):
    collection, new = {
        "assistant": ("assistants", new_assistant),
        "cron": ("runs/crons", new_cron),
    }[kind]
    url = f"{caller.wire.url}/langgraph/{collection}"
    headers = {"Authorization": f"Bearer {mint('alice', STATE_READ)}"}
    body = new(target) | _marked(target)
    async with caller.wire.http.post(url, json=body, headers=headers) as reply:
        return await reply.json()


def on_alices(kind, name, allowed, body=None, **more):
    """Alice writes one first. For a search or a count, to be left out is to be refused."""
    method, path = name.split()

    async def attempt(caller, target):
        made = await _written_by_alice(kind, caller, target)
        sent = _marked(target) if path.endswith(("search", "count")) else body
        if await caller.fetch(
            method, "/langgraph" + path.format(**made, namespace="agent"), json=sent
        ) in ("[]", "0"):
            raise Refusal("not_found", "left out")

    route = f"{method} /langgraph{path}"
    return Entry(route, attempt, allowed, variant="of Alice's", refusals=UNSCOPED, **more)


def cron_command(command, allowed, **data):
    async def attempt(caller, target):
        cron_id = (await _written_by_alice("cron", caller, target))["cron_id"]
        if command != "list_crons":
            await caller.wire.ask(command, cron_id=cron_id, **data)
        elif cron_id not in str(await caller.wire.ask(command)):
            raise Refusal("not_found", "left out")

    return Entry(command, attempt, allowed, refusals=UNSCOPED)


# The handlers of these tests show everyone every assistant.
on_assistant = partial(on_alices, "assistant", under_handlers=SIGNED_IN)
on_cron = partial(on_alices, "cron")

ENTRIES = [
    entry("POST /assistants", STATE_SCOPED, new_assistant),
    on_assistant("POST /assistants/search", STATE_READERS),
    on_assistant("POST /assistants/count", STATE_READERS),
    on_assistant(f"GET {ASSISTANT}", STATE_READERS),
    on_assistant(f"GET {ASSISTANT}/subgraphs", STATE_READERS),
    on_assistant(f"GET {ASSISTANT}/subgraphs/{{namespace}}", STATE_READERS),
    on_assistant(f"POST {ASSISTANT}/versions", STATE_READERS, {}),
    on_assistant(f"PATCH {ASSISTANT}", STATE_OWNERS, {"name": "Mine"}),
    on_assistant(f"POST {ASSISTANT}/latest", STATE_OWNERS, {"version": 1}),
    on_assistant(f"DELETE {ASSISTANT}", STATE_OWNERS | {"admin"}),
    entry("POST /runs/crons", STATE_SCOPED, new_cron),
    entry(f"POST {THREAD}/runs/crons", STATE_OWNERS, new_cron),
    on_cron("POST /runs/crons/search", STATE_READERS),
    on_cron("POST /runs/crons/count", STATE_READERS),
    on_cron(f"PATCH {CRON}", STATE_OWNERS, {"enabled": False}),
    on_cron(f"DELETE {CRON}", STATE_OWNERS | {"admin"}),
    cron_command("list_crons", STATE_READERS),
    cron_command("update_cron", STATE_OWNERS, enabled=False),
    cron_command("delete_cron", STATE_OWNERS | {"admin"}),
]
