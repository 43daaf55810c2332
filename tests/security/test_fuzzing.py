"""Seeded requests of every kind, to a process whose CPU time and memory are capped.

None may get `internal`, a long refusal or header, or no answer. `RUNWIRE_TESTS_SEED` gives others.
"""

import io
import json
import os
from collections import Counter
from uuid import uuid4

import aiohttp
import psutil
import pytest

from runwire.access.identity import ADMIN
from runwire.langgraph_api import assistant_models, models, store_models
from runwire.langgraph_api.crons import models as cron_models
from runwire.langgraph_api.routes import channel_methods
from runwire.settings import MIB
from runwire_protocol import commands
from tests.security.fuzzing import Fuzzer, encoded
from tests.security.process_graphs import targets
from tests.security.tokens import SECRET, mint

SEED = os.environ.get("RUNWIRE_TESTS_SEED", "1")
ROUNDS = 30
CPU_SECONDS = 90
MEMORY = 768 * MIB
LONGEST_REFUSAL = 5000

THREAD = "/langgraph/threads/{thread_id}"
ASSISTANT = "/langgraph/assistants/{assistant_id}"
ROUTES = [
    ("POST", "/chat", commands.Start),
    ("POST", "/resume", commands.ResumeOne),
    ("POST", "/tickets", commands.TicketRequest),
    ("GET", "/history", commands.GetHistory),
    ("POST", "/langgraph/assistants", assistant_models.NewAssistant),
    ("POST", "/langgraph/assistants/search", assistant_models.AssistantSearch),
    ("PATCH", ASSISTANT, assistant_models.AssistantPatch),
    ("POST", ASSISTANT + "/versions", assistant_models.VersionSearch),
    ("POST", ASSISTANT + "/latest", assistant_models.VersionChoice),
    ("GET", ASSISTANT + "/subgraphs", assistant_models.SubgraphSearch),
    ("POST", "/langgraph/runs/crons", cron_models.NewCron),
    ("POST", THREAD + "/runs/crons", cron_models.NewCron),
    ("POST", "/langgraph/runs/crons/search", cron_models.CronSearch),
    ("PATCH", "/langgraph/runs/crons/{cron_id}", cron_models.CronPatch),
    ("GET", "/langgraph/assistants/brief/graph", models.Drawing),
    ("POST", "/langgraph/threads", models.NewThread),
    ("POST", "/langgraph/threads/search", models.ThreadSearch),
    ("POST", "/langgraph/runs/wait", models.NewRun),
    ("POST", "/langgraph/runs/batch", models.BatchedRun),
    ("POST", "/langgraph/runs/cancel", models.CancellingMany),
    ("POST", "/langgraph/threads/prune", models.Pruning),
    ("POST", THREAD + "/copy", models.Body),
    ("GET", THREAD, models.ThreadRead),
    ("PATCH", THREAD, models.ThreadPatch),
    ("POST", THREAD + "/state", models.StateWrite),
    ("POST", THREAD + "/state/checkpoint", models.StateRead),
    ("POST", THREAD + "/history", models.History),
    ("POST", THREAD + "/runs", models.NewRun),
    ("GET", THREAD + "/runs", models.RunList),
    ("POST", THREAD + "/stream/events", models.Filter),
    ("PUT", "/langgraph/store/items", store_models.Put),
    ("GET", "/langgraph/store/items", store_models.Get),
    ("DELETE", "/langgraph/store/items", store_models.Delete),
    ("POST", "/langgraph/store/items/search", store_models.Search),
    ("POST", "/langgraph/store/namespaces", store_models.ListNamespaces),
]
METHODS = {
    "run.start": models.NewRun,
    "input.respond": models.Responding,
    "input.inject": channel_methods.Injection,
    "state.get": channel_methods.StateGet,
    "state.listCheckpoints": channel_methods.Listing,
    "state.fork": channel_methods.Fork,
    "agent.getTree": channel_methods.Tree,
    "subscription.subscribe": models.Filter,
    "subscription.unsubscribe": models.Unsubscribing,
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(300),
    pytest.mark.skipif(not psutil.LINUX, reason="It sets another process's limits."),
]


@pytest.fixture
async def server(spawn, database):
    graphs = ["--default-graph", "brief", *targets("brief", "asking", "failing")]
    graphs.append("unpaced=tests.security.unpaced:graph")
    server = await spawn(*graphs, env={"RUNWIRE_JWT_SECRET": SECRET}, forked=True)
    process = psutil.Process(server.pid)
    memory = process.memory_info().data + MEMORY
    process.rlimit(psutil.RLIMIT_DATA, (memory, memory))
    process.rlimit(psutil.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    yield server
    # A graph may fail on the input that it is given, as may its reducers. The server may not.
    faults = [json.loads(line) for line in server.log.splitlines() if '"exception"' in line]
    graphs_own = ("run_failed", "repair_failed", "update_refused")
    for fault in faults:
        assert fault["event"] in graphs_own, fault["exception"]
    assert "MemoryError" not in server.log


async def rounds(server, open_wire):
    """Each has a new user, with runs that have ended, failed and paused, and the ids of those."""
    for number in range(ROUNDS):
        scope = ADMIN if number % 4 else "runwire:state:read"
        wire = await open_wire(server, token=mint(uuid4().hex, scope))
        runs = [await wire.start(graph=name, message="Hi") for name in ("brief", "failing")]
        for run in runs:
            await run.ended()
        runs.append(await wire.start(graph="asking", message="Hi"))
        [asked] = await runs[-1].waiting()
        approval_id = asked["approval_id"]
        checkpoint_id = runs[0].all("done")[0]["checkpoint_id"]
        known = {
            "thread_id": [run.thread_id for run in runs],
            "run_id": [uuid4().hex, *(run.id for run in runs)],
            "answers": [{approval_id: {"a": ["b"]}}],
            "channels[]": ["values", "custom:a"],
            "schedule": ["0 3 1 7 *", "@yearly"],
            "timezone": ["Asia/Tokyo"],
        }
        for names, values in (
            (
                ["from_run_id", "branch", "parent_run_id", "after_run_id", "run_ids[]"],
                [run.id for run in runs],
            ),
            (["checkpoint_id", "expected_checkpoint_id"], [checkpoint_id]),
            (["graph", "graph_id", "assistant_id"], ["brief", "asking"]),
            (["approval_id", "interrupt_id"], [approval_id]),
            (["as_node", "node"], ["model", "ask", "__start__"]),
        ):
            known |= dict.fromkeys(names, values)
        yield wire, known
        await wire.close()


async def test_no_command_breaks_the_server(server, open_wire):
    fuzzer = Fuzzer(SEED)
    outcomes = Counter()
    names = sorted(commands.COMMANDS.keys() - {"delete_thread"})
    async for wire, known in rounds(server, open_wire):
        for name in [*fuzzer.sample(names, len(names)), *["start", "update_state"] * 5]:
            data = fuzzer.made_for(commands.COMMANDS[name], known)
            text = encoded({"command": name, "data": data, "id": "x"})
            if len(text) <= 8 * MIB:
                reply = await wire.send_raw(text, "x")
                outcome = reply["data"]["code"] if reply["event"] == "nack" else "ack"
                outcomes[outcome] += 1
                assert outcome != "internal", text[:2000]
                assert outcome == "ack" or len(json.dumps(reply)) < LONGEST_REFUSAL, text[:2000]
    assert min(outcomes["ack"], outcomes["invalid"]) > outcomes.total() / 10


async def _write_records(server, wire):
    """The ids of an assistant and of a cron that are the user's."""
    ids = {}
    for key, path, body in (
        ("assistant_id", "assistants", {"graph_id": "brief"}),
        ("cron_id", "runs/crons", {"assistant_id": "brief", "schedule": "@yearly"}),
    ):
        async with wire.http.post(f"{server.url}/langgraph/{path}", json=body) as response:
            ids[key] = (await response.json())[key]
    return ids


async def test_no_body_or_query_breaks_a_route(server, open_wire):
    fuzzer = Fuzzer(SEED)
    statuses = Counter()
    async for wire, known in rounds(server, open_wire):
        written = await _write_records(server, wire)
        for method, path, model in fuzzer.sample(ROUTES, len(ROUTES)):
            fields = fuzzer.made_for(model, known)
            if path.endswith("/wait"):  # It would wait for as long.
                fields.pop("after_seconds", None)
            url = server.url + path.format(**written, thread_id=fuzzer.choice(known["thread_id"]))
            text = encoded([fields] if path.endswith("/batch") else fields)
            sent = {"data": io.BytesIO(text.encode())}
            if method == "GET":
                sent = {
                    "params": {
                        k[:9000]: encoded(v).strip('"')[:9000]
                        for k, v in fields.items()
                        if k.isascii()
                    }
                }
            if path == "/chat":  # It would wait for ever behind the run that is paused.
                sent = {"data": io.BytesIO(encoded({**fields, "if_busy": "reject"}).encode())}
            headers = {"Content-Type": "application/json"}
            async with wire.http.request(method, url, headers=headers, **sent) as response:
                statuses[response.status] += 1
                assert response.status < 500 or response.status == 501, (path, text[:2000])
                assert sum(map(len, response.headers.values())) < LONGEST_REFUSAL
                assert response.ok or len(await response.read()) < LONGEST_REFUSAL, path
    assert min(statuses[200], statuses[422]) > statuses.total() / 10


async def test_no_command_breaks_the_langgraph_apis_socket(server, open_wire):
    fuzzer = Fuzzer(SEED)
    outcomes = Counter()
    async for wire, known in rounds(server, open_wire):
        url = server.url + THREAD.format(thread_id=fuzzer.choice(known["thread_id"]))
        async with wire.http.ws_connect(f"{url}/stream/events", max_msg_size=0) as socket:
            for number, method in enumerate([*METHODS] * 2):
                params = fuzzer.made_for(METHODS[method], known)
                text = encoded({"id": number, "method": method, "params": params})
                if len(text) <= 8 * MIB:
                    await socket.send_str(text)
                    reply = await _reply(socket, number)
                    outcomes[reply["type"]] += 1
                    assert reply.get("error") != "unknown_error", text[:2000]
                    assert len(json.dumps(reply)) < LONGEST_REFUSAL
    assert outcomes.keys() == {"success", "error"}


async def _reply(socket, command_id):
    async for message in socket:
        assert message.type is aiohttp.WSMsgType.TEXT
        if (reply := message.json()).get("id") == command_id:
            return reply
    raise ConnectionError("the server closed the socket")
