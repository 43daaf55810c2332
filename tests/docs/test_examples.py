"""The manual's examples, followed as a reader would: their files, commands and output."""

import asyncio
import os
import re
import shlex
import signal
import textwrap
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from benchmarks.ports import free_port
from tests.docs.pages import block, python_examples
from tests.support.process import RUNWIRE
from tests.support.waiting import PATIENCE

TUTORIAL = "docs/tutorial.md"
CLIENT_EXAMPLES = list(python_examples("docs/python-client.md"))
PROGRAM = """\
import asyncio
from runwire.client import Client

async def main():
    async with Client("http://127.0.0.1:8080") as client:
{}
asyncio.run(main())
"""
"""What a reader puts around an example that is not a whole program."""


class Reader:
    """Someone in an empty folder, whose server has a free port in place of 8080."""

    def __init__(self, folder, spawn, stack):
        self._folder = folder
        self._spawn = spawn
        self._stack = stack
        self._port = free_port()

    def here(self, text):
        return text.replace("127.0.0.1:8080", f"127.0.0.1:{self._port}")

    def save(self, name, source):
        (self._folder / name).write_text(self.here(source), encoding="utf-8")

    async def serve(self, command):
        program, verb, *arguments = shlex.split(command.removeprefix("uv run "), comments=True)
        assert (program, verb) == ("runwire", "serve")
        return await self._spawn(*arguments, port=self._port, database=None, forked=True)

    async def begin(self, command, typed=""):
        """Start a shell command. It gets those lines, and then a Ctrl-D."""
        env = os.environ | {
            "PATH": f"{Path(RUNWIRE).parent}{os.pathsep}{os.environ['PATH']}",
            "RUNWIRE_URL": self.here("http://127.0.0.1:8080"),
        }
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT}
        process = await asyncio.create_subprocess_shell(
            f"exec {command}", cwd=self._folder, env=env, **streams
        )
        self._stack.push_async_callback(_end, process)
        process.stdin.write(typed.encode())
        process.stdin.close()
        return process

    async def run(self, command, typed=""):
        return await rest_of(await self.begin(command, typed))

    async def repeat(self, beginning):
        """Type what one of the tutorial's sessions types, and require what it shows."""
        command, typed, shown = session(beginning)
        assert tidy(await self.run(command, typed)) == shown


async def _end(process):
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


async def rest_of(process):
    return (await asyncio.wait_for(process.stdout.read(), PATIENCE)).decode()


def session(beginning):
    """A console block's command, the lines typed at its prompts, and all that it shows."""
    command, shown = block(TUTORIAL, f"$ {beginning}").removeprefix("$ ").split("\n", 1)
    typed = re.findall(r"^(?:>|Approve \(y/n\):) (.+\n)", shown, re.MULTILINE)
    return command, "".join(typed), tidy(shown)


def tidy(shown):
    """Without spaces at the ends of lines, or the prompt at which the reader left."""
    return re.sub(r" +$", "", shown, flags=re.MULTILINE).removesuffix(">\n").strip()


def agent(*, asks, pace=0.001):
    source = block(TUTORIAL, "# agent.py\n").replace("sleep=0.1", f"sleep={pace}")
    return source + block(TUTORIAL, "# agent.py, at the end") if asks else source


@pytest.fixture
def reader(tmp_path, spawn, stack):
    return Reader(tmp_path, spawn, stack)


async def test_the_readmes_client_prints_the_demos_answer(reader):
    await reader.serve(block("README.md", "uv run runwire").splitlines()[0])
    source = block("README.md", "import asyncio")
    reader.save("client.py", source)

    assert await reader.run("python client.py") == block("README.md", "Your order").strip()
    assert len([line for line in source.splitlines() if line]) <= 10


@pytest.mark.parametrize(
    ("page", "output"),
    [("approvals", "completed"), ("stopping", "interrupt"), ("history", "['Where")],
)
async def test_a_topic_pages_example_prints_what_the_page_shows(reader, page, output):
    page = f"docs/{page}.md"
    await reader.serve("runwire serve --demo")
    reader.save("example.py", block(page, "import asyncio"))

    assert await reader.run("python example.py") == block(page, output)


@pytest.mark.parametrize(("source", "printed"), CLIENT_EXAMPLES, ids=range(len(CLIENT_EXAMPLES)))
async def test_an_example_of_the_client_prints_what_the_page_shows(reader, source, printed):
    if "asyncio.run" not in source:
        source = PROGRAM.format(textwrap.indent(source, " " * 8))
    await reader.serve("runwire serve --demo")
    reader.save("example.py", source)

    assert (await reader.run("python -W error example.py")).strip() == printed.strip()


async def test_the_tutorial_from_first_step_to_last(reader):
    serving, _, greeting = session("runwire serve")
    assert serving in block("README.md", "pip install")
    reader.save("agent.py", agent(asks=False))
    server = await reader.serve(serving)
    await server.logged(reader.here(greeting))
    await reader.repeat("runwire chat --thread first")

    reader.save("agent.py", agent(asks=True))
    await server.stop()
    await server.start()
    await reader.repeat("runwire chat --thread second")
    for script in ("approve.py", "reconnect.py"):
        reader.save(script, block(TUTORIAL, f"# {script}").replace("sleep(2)", "sleep(0)"))
        await reader.repeat(f"python {script}")

    await reader.run(block(TUTORIAL, "python -c"))
    await server.stop()
    await server.start()
    assert "--token" in await reader.run("runwire chat")
    await reader.repeat("runwire chat --token")


@pytest.mark.slow
async def test_the_tutorials_chat_goes_on_after_two_ctrl_cs_at_the_server(reader):
    # So slow that the letter cannot end before the server does.
    reader.save("agent.py", agent(asks=True, pace=0.75))
    server = await reader.serve(session("runwire serve")[0])
    command, typed, shown = session("runwire chat --thread third")
    chat = await reader.begin(command, typed)
    before = await asyncio.wait_for(chat.stdout.readuntil(b"\nD"), PATIENCE)

    server.signal(signal.SIGINT)
    await server.logged("Runwire is stopping")
    server.signal(signal.SIGINT)
    await server.exited()
    reader.save("agent.py", agent(asks=True))
    await server.start()

    after = tidy(before.decode() + await rest_of(chat))
    # These go to stderr, so in a pipe they land in the middle of the letter's line.
    notes = "· Connection lost, reconnecting\n· Reconnected\n"
    assert notes in after
    after, shown = after.replace(notes, ""), shown.replace(notes, "")
    cut = after.splitlines()[1]
    assert after == re.sub(r"Dear Ada, your par\b", cut, shown)
