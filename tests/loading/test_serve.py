"""`runwire serve`, as a process and as far as it gets without one."""

import re
import signal
import socket
import subprocess
import sys
import time

import jwt
import psutil
import pytest
from click.testing import CliRunner

from benchmarks.ports import free_port
from runwire.cli import main
from runwire_protocol import Refusal
from tests.loading.projects import graph_saying, write
from tests.loading.shell import shell
from tests.support.process import ROOT

SECRET = "a secret of thirty-two bytes or more"
HELLO = graph_saying("'hello'")
STUCK = graph_saying(
    "print('stuck', flush=True) or threading.Event().wait()", preamble="import threading"
)
CONFIG = """
    from runwire import Policy, User

    async def authenticate(token):
        return User("ada") if token == "sesame" else None

    def blocking(token):
        return None

    policies = {"graph": Policy(hidden_nodes={"reply"})}
    """


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        ("", {}, "no langgraph.json here.*--demo"),
        ("agent.py:grpah", {}, "agent.py has no attribute 'grpah'"),
        ("--demo --host 0.0.0.0", {}, "RUNWIRE_JWT_SECRET.*RUNWIRE_JWKS_URL.*--auth.*--no-auth"),
        ("--demo --port 70000", {}, "command line, port: "),
        ("--demo support=agent.py:graph", {}, "both called 'support'"),
        ("--demo --auth config.py:blocking", {}, "config.py:blocking must be an `async def`"),
        ("--demo --policies config.py:blocking", {}, "config.py:blocking must be a dict"),
        ("--demo --auth config.py:authenticate", {".env": f"RUNWIRE_JWT_SECRET={SECRET}"}, "Both"),
        (
            "agent.py:graph --policies config.py:policies",
            {"runwire.toml": "[policy.graph]"},
            "'graph' has a policy in config.py:policies and another",
        ),
    ],
)
def test_a_refusal_says_what_to_do_and_creates_nothing(
    folder, monkeypatch, arguments, files, message
):
    monkeypatch.setattr(
        "runwire.monitoring.logs.configure", lambda: None
    )  # The log here is pytest's.
    write(folder, {"agent.py": HELLO, "config.py": CONFIG} | files)
    result = CliRunner().invoke(main, ["serve", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == 1
    assert re.match(f"Error: .*{message}", result.stderr)
    assert not (folder / ".runwire").exists()


def test_help_imports_no_server():
    command = [sys.executable, "-X", "importtime", "-m", "runwire", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    listed = re.findall(r"^  (\w[\w-]*)  ", result.stdout, re.MULTILINE)
    assert listed == ["serve", "chat", "token", "hand-over", "import", "copy"]
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert imported & {"click", "langgraph", "langchain_core", "sqlalchemy"} == {"click"}


async def test_a_port_in_use_is_found_before_the_database_is_touched(spawn, tmp_path):
    write(tmp_path, {"agent.py": HELLO})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = await spawn("agent.py:graph", port=taken.getsockname()[1], wait=False, forked=True)
        assert await server.exited() == 1
    assert re.fullmatch(rf"Error: Port {server.port} .* is in use\..*\n", server.log)
    assert not list(tmp_path.glob("*.db"))


async def test_a_second_process_on_one_database_is_refused_and_the_first_goes_on(
    spawn, open_wire, tmp_path
):
    write(tmp_path, {"agent.py": HELLO})
    first = await spawn("agent.py:graph", forked=True)
    second = await spawn("agent.py:graph", wait=False, forked=True)
    assert await second.exited() == 1
    assert re.fullmatch(r"Error: .*runwire\.db.*\n", second.log)
    run = await (await open_wire(first)).start(message="Hi")
    assert (await run.completed())["answer"] == "hello"


async def test_a_factory_that_fails_stops_the_start_with_no_traceback(spawn, tmp_path):
    write(tmp_path, {"agent.py": "async def make():\n    raise KeyError('API_KEY')"})
    server = await spawn("agent.py:make", wait=False, forked=True)
    assert await server.exited() == 1
    assert server.log == "Error: agent.py:make gave no graph: KeyError: 'API_KEY'\n"


@pytest.mark.parametrize("toml", ["[policy.suport]", "default_graph = 'suport'"])
async def test_a_misspelt_graph_in_the_settings_stops_the_start(spawn, tmp_path, toml):
    write(tmp_path, {"agent.py": HELLO, "runwire.toml": toml})
    server = await spawn("support=agent.py:graph", wait=False, forked=True)
    assert await server.exited() == 1
    assert re.fullmatch(r"Error: .*'suport'.*The graphs are: support\.\n", server.log)


async def test_an_unchanged_project_is_served_with_runwires_checkpointer(spawn, open_wire, folder):
    agent = """
        from dataclasses import dataclass
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, MessagesState, StateGraph
        from .words import WORD

        @dataclass
        class Tally:
            turns: int = 0

        class State(MessagesState):
            tally: Tally

        def reply(state):
            turns = state.get("tally", Tally()).turns + 1
            return {"messages": [("assistant", f"{WORD} {turns}")], "tally": Tally(turns)}

        async def make():
            builder = StateGraph(State).add_node(reply).add_edge(START, "reply")
            return builder.compile(InMemorySaver())
        """
    files = {
        "langgraph.json": {"graphs": {"agent": "./agent.py:make"}, "env": ".env", "ui": {}},
        "agent.py": agent,
        "words.py": "import os; WORD = os.environ['WORD']",
        ".env": "WORD=turn",
    }
    write(folder, files)
    server = await spawn(cwd=folder, database=None, wait=False, forked=True)
    for turn in (1, 2):
        await (server.healthy() if turn == 1 else server.start())
        wire = await open_wire(server)
        run = await wire.start(thread_id="t", message="Hi")
        assert (await run.completed())["answer"] == f"turn {turn}"
        assert await server.stop() == 0
        assert await wire.closed() == 1012
    assert re.search("does not act on .*ui", server.log)
    assert "Traceback" not in server.log


async def test_the_users_own_auth_and_policies_are_used(spawn, open_wire, tmp_path):
    write(
        tmp_path,
        {"agent.py": HELLO, "config.py": CONFIG, ".env": "RUNWIRE_POLICIES=config:policies"},
    )
    server = await spawn("agent.py:graph", "--auth", "config.py:authenticate", forked=True)
    with pytest.raises(Refusal) as refused:
        await (await open_wire(server, "sse", token="guess")).ask("list_graphs")
    assert refused.value.code == "unauthenticated"
    run = await (await open_wire(server, token="sesame")).start(message="Hi")
    assert (await run.completed())["answer"] == ""


@pytest.mark.slow
@pytest.mark.parametrize("signals", [1, 2])
async def test_the_process_exits_while_a_sync_node_still_runs(spawn, open_wire, tmp_path, signals):
    write(tmp_path, {"agent.py": STUCK})
    env = {"RUNWIRE_DRAIN_TIMEOUT": "0.1" if signals == 1 else "600"}
    server = await spawn("agent.py:graph", env=env)
    await (await open_wire(server)).start(message="Hi")
    await server.logged("stuck")
    server.signal(signal.SIGINT)
    if signals == 2:
        await server.logged("stopping")
        server.signal(signal.SIGTERM)
    assert await server.exited() == (0 if signals == 1 else 128 + signal.SIGTERM)


async def test_port_0_prints_the_real_port_and_a_low_descriptor_limit_is_raised(tmp_path, http):
    write(tmp_path, {"agent.py": HELLO})
    command = "ulimit -Sn 256 && exec runwire serve agent.py:graph --port 0"
    async with shell(command, tmp_path) as (process, url):
        async with http.get(f"{url}/health") as response:
            assert await response.json() == {"status": "ok"}
        if sys.platform == "linux":
            soft, hard = psutil.Process(process.pid).rlimit(psutil.RLIMIT_NOFILE)
            assert soft == hard


@pytest.mark.slow
async def test_the_procfile_needs_auth_and_then_serves_every_address(tmp_path, http):
    command = "exec " + re.search("^web: (.*)", (ROOT / "Procfile").read_text(), re.MULTILINE)[1]
    port = free_port()
    async with shell(command, tmp_path, PORT=str(port)) as (process, _):
        assert await process.wait() == 1

    async with shell(command, tmp_path, PORT=str(port), RUNWIRE_JWT_SECRET=SECRET) as (_, url):
        assert url == f"http://0.0.0.0:{port}"
        token = jwt.encode({"sub": "ada", "exp": time.time() + 600}, SECRET)
        for headers, status in [({}, 401), ({"Authorization": f"Bearer {token}"}, 200)]:
            chat = f"http://127.0.0.1:{port}/chat"
            async with http.post(chat, json={"message": "Hi"}, headers=headers) as response:
                assert response.status == status
