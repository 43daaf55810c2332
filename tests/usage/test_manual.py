"""The example of docs/usage.md, as a reader would run it."""

import asyncio
import os
import sys

from runwire import JwtAuth
from runwire.access.identity import OBSERVE
from tests.docs.pages import block
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chat_graph
from tests.support.model import Usage
from tests.support.turns import turn
from tests.usage.spending import named

PAGE = "docs/usage.md"


async def test_the_billing_example_prints_what_the_page_shows(serve, open_wire):
    graph = chat_graph(named("large", "Hello.", Usage(1200, 300)))
    server = await serve({"chat": graph}, JwtAuth(SECRET))
    for user in ("ann", "bob", "ann"):
        await turn(await open_wire(server, token=mint(user)))

    source = block(PAGE, "# bills.py").replace("http://127.0.0.1:8080", server.url)
    env = os.environ | {"OBSERVER_TOKEN": mint("billing", OBSERVE)}
    program = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, env=env, stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await program.communicate()
    assert printed.decode() == block(PAGE, "ann large")
