"""A command that serves, as a platform or a person would run it."""

import asyncio
import os
import subprocess
from contextlib import asynccontextmanager

from tests.support.process import RUNWIRE
from tests.support.waiting import PATIENCE


@asynccontextmanager
async def shell(command, cwd, **env):
    """Run a command that serves, and give its process and the URL that it prints."""
    env = os.environ | env | {"PATH": f"{os.path.dirname(RUNWIRE)}:{os.environ['PATH']}"}
    process = await asyncio.create_subprocess_shell(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE
    )
    try:
        line = await asyncio.wait_for(process.stdout.readline(), PATIENCE)
        if not line:
            await process.wait()
        yield process, line.decode().removeprefix("Runwire is serving at ").strip()
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()
