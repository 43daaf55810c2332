"""Every public method of the installed Python SDK, called on a real server.

A method that a new release adds fails the first test, until it has its call here.
"""

import inspect
import warnings
from contextlib import aclosing
from types import SimpleNamespace

from langgraph_sdk import get_sync_client

from tests.langgraph_api.agent import drained, noting, say, steps, texts

HI = say("hi")
YEARLY = "0 0 1 1 *"


async def first_of_the_thread(sdk, has):
    async with aclosing(await sdk.threads.join_stream("t", last_event_id="-")) as parts:
        return await anext(parts)


async def streams_a_thread(sdk, has):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        opening = sdk.threads.stream("t", assistant_id="agent")
    async with opening as thread:
        await thread.run.start(input=HI)
        return await thread.agent.get_tree(), await thread.output


CALLS = {
    "assistants.count": lambda sdk, has: sdk.assistants.count(),
    "assistants.create": lambda sdk, has: sdk.assistants.create("agent"),
    "assistants.get": lambda sdk, has: sdk.assistants.get(has.assistant),
    "assistants.get_graph": lambda sdk, has: sdk.assistants.get_graph(has.assistant),
    "assistants.get_schemas": lambda sdk, has: sdk.assistants.get_schemas(has.assistant),
    "assistants.get_subgraphs": lambda sdk, has: sdk.assistants.get_subgraphs(has.assistant),
    "assistants.get_versions": lambda sdk, has: sdk.assistants.get_versions(has.assistant),
    "assistants.search": lambda sdk, has: sdk.assistants.search(),
    "assistants.set_latest": lambda sdk, has: sdk.assistants.set_latest(has.assistant, 1),
    "assistants.update": lambda sdk, has: sdk.assistants.update(has.assistant, name="Other"),
    "assistants.delete": lambda sdk, has: sdk.assistants.delete(has.assistant),
    "crons.count": lambda sdk, has: sdk.crons.count(),
    "crons.create": lambda sdk, has: sdk.crons.create("agent", schedule=YEARLY, input=HI),
    "crons.create_for_thread": lambda sdk, has: sdk.crons.create_for_thread(
        "t", "agent", schedule=YEARLY, input=HI
    ),
    "crons.search": lambda sdk, has: sdk.crons.search(),
    "crons.update": lambda sdk, has: sdk.crons.update(has.cron, enabled=False),
    "crons.delete": lambda sdk, has: sdk.crons.delete(has.cron),
    "store.put_item": lambda sdk, has: sdk.store.put_item(["notes"], "tea", {"hot": True}),
    "store.get_item": lambda sdk, has: sdk.store.get_item(["notes"], "tea"),
    "store.list_namespaces": lambda sdk, has: sdk.store.list_namespaces(),
    "store.search_items": lambda sdk, has: sdk.store.search_items(["notes"]),
    "store.delete_item": lambda sdk, has: sdk.store.delete_item(["notes"], "tea"),
    "runs.get": lambda sdk, has: sdk.runs.get("t", has.run),
    "runs.join": lambda sdk, has: sdk.runs.join("t", has.run),
    "runs.join_stream": lambda sdk, has: drained(sdk.runs.join_stream("t", has.run)),
    "runs.list": lambda sdk, has: sdk.runs.list("t"),
    "runs.cancel": lambda sdk, has: sdk.runs.cancel("t", has.run),
    "runs.cancel_many": lambda sdk, has: sdk.runs.cancel_many(status="all"),
    "runs.stream": lambda sdk, has: drained(sdk.runs.stream("t", "agent", input=HI)),
    "runs.wait": lambda sdk, has: sdk.runs.wait("t", "agent", input=HI),
    "runs.create": lambda sdk, has: sdk.runs.create(None, "agent", input=HI),
    "runs.create_batch": lambda sdk, has: sdk.runs.create_batch(
        [{"assistant_id": "agent", "input": HI}]
    ),
    "runs.delete": lambda sdk, has: sdk.runs.delete("t", has.run),
    "threads.copy": lambda sdk, has: sdk.threads.copy("t"),
    "threads.count": lambda sdk, has: sdk.threads.count(),
    "threads.create": lambda sdk, has: sdk.threads.create(ttl=5),
    "threads.get": lambda sdk, has: sdk.threads.get("t"),
    "threads.get_history": lambda sdk, has: sdk.threads.get_history("t"),
    "threads.get_state": lambda sdk, has: sdk.threads.get_state("t"),
    "threads.join_stream": first_of_the_thread,
    "threads.search": lambda sdk, has: sdk.threads.search(),
    "threads.update": lambda sdk, has: sdk.threads.update("t", metadata={"topic": "tea"}),
    "threads.update_state": lambda sdk, has: sdk.threads.update_state("t", HI),
    "threads.prune": lambda sdk, has: sdk.threads.prune(["t"], strategy="keep_latest"),
    "threads.stream": streams_a_thread,
    "threads.delete": lambda sdk, has: sdk.threads.delete("t"),
}
"""In an order in which each finds what it needs."""


def methods_of(client):
    return {
        f"{resource}.{name}"
        for resource in vars(client).keys() - {"http"}
        for name, _ in inspect.getmembers(type(getattr(client, resource)), inspect.isfunction)
        if not name.startswith("_")
    }


async def test_every_method_of_the_sdk_has_a_call_here(sdk, server):
    with get_sync_client(url=server.url) as blocking:
        assert (methods_of(sdk) | methods_of(blocking)) - CALLS.keys() == set()


async def test_the_server_accepts_every_method_of_the_sdk(sdk):
    await sdk.runs.wait("t", "agent", input=HI, if_not_exists="create")
    has = SimpleNamespace(
        run=(await sdk.runs.list("t"))[0]["run_id"],
        assistant=(await sdk.assistants.create("agent"))["assistant_id"],
        cron=(await sdk.crons.create("agent", schedule=YEARLY, input=HI))["cron_id"],
    )
    statuses = {}

    async def record(response):
        statuses.setdefault(name, set()).add(response.status_code)

    sdk.http.client.event_hooks["response"].append(record)
    installed = methods_of(sdk)
    for name, call in CALLS.items():
        if name in installed:
            await call(sdk, has)
    assert {name for name, seen in statuses.items() if seen <= {200, 204}} == installed


async def test_the_routes_that_only_the_javascript_client_has(sdk, thread):
    await sdk.runs.wait(thread, "agent", input=HI)
    [run] = await sdk.runs.list(thread)
    parts = await drained(sdk.http.stream(f"/runs/{run['run_id']}/stream", "GET"))
    assert texts(parts[-1].data) == ["hi", "You said: hi"]
    await sdk.http.patch(f"/threads/{thread}/state", json={"metadata": {"topic": "tea"}})
    assert (await sdk.threads.get_state(thread))["metadata"]["topic"] == "tea"


async def test_the_channel_methods_that_only_the_javascript_client_has(serve, sdk_for):
    sdk = await sdk_for(await serve({"g": steps(("inner", steps(noting("a"))))}))
    await sdk.runs.wait("t", "g", input=HI, if_not_exists="create")

    async def send(method, **params):
        command = {"id": 1, "method": method, "params": params}
        return (await sdk.http.post("/threads/t/commands", json=command))["result"]

    state = await send("state.get", namespace=[], keys=["log"])
    assert state["values"] == {"log": ["a"]}
    listed = (await send("state.listCheckpoints"))["checkpoints"]
    assert [each["step"] for each in listed] == [1, 0, -1]
    assert listed[0]["id"] == state["checkpoint"]["id"]
    tree = (await send("agent.getTree"))["tree"]
    [inner] = tree["children"]
    assert (tree["graph_name"], inner["graph_name"], inner["status"]) == ("g", "inner", "completed")
    assert (await send("state.get", namespace=inner["namespace"]))["values"]["log"] == ["a"]

    await send("state.fork", checkpoint_id=listed[-1]["id"], input=say("other"))
    await send("input.inject", namespace=[], message={"role": "user", "content": "more"})
    assert texts(await sdk.runs.join("t", (await sdk.runs.list("t"))[0]["run_id"])) == [
        "other",
        "more",
    ]
