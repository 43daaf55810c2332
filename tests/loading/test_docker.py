"""What can be tried of the files in `docker/` with no Docker engine."""

import asyncio
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from benchmarks.ports import free_port
from runwire import Settings
from tests.loading.projects import write
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.process import ROOT

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")


def instruction(pattern):
    [found] = re.findall(f"^{pattern}$", DOCKERFILE, re.MULTILINE)
    return found


async def test_the_health_check_passes_only_on_the_port_of_a_server(serve):
    server = await serve({"chat": chat_graph(ScriptedModel("Hi"))})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"

    async def passes(**ports):
        env = {"PATH": path, **{name: str(port) for name, port in ports.items()}}
        check = await asyncio.create_subprocess_shell(
            instruction("HEALTHCHECK .* CMD (.*)"), env=env
        )
        return await check.wait() == 0

    assert await passes(PORT=server.port)
    assert await passes(PORT=free_port(), RUNWIRE_PORT=server.port)
    assert not await passes(PORT=free_port())


def test_the_build_removes_secrets_that_a_dockerignore_let_through(tmp_path):
    secrets = (".env", ".env.local", "config/prod.env", ".git/config")
    conversations = (".runwire/runwire.db", ".langgraph_api/store.pckl")
    write(tmp_path, dict.fromkeys((*secrets, *conversations, "src/env.py"), ""))
    subprocess.run(instruction("RUN (find .*)"), shell=True, cwd=tmp_path, check=True)

    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["env.py"]


def test_the_images_extras_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = instruction("ARG RUNWIRE_EXTRAS=(.*)").split(",")
    assert set(extras) <= project["optional-dependencies"].keys()


def test_compose_waits_for_longer_than_a_drain():
    service = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]["runwire"]
    assert int(service["stop_grace_period"].removesuffix("s")) >= Settings().drain_timeout + 15
