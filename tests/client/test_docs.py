"""The examples in the client's page do what it says."""

import ast
import asyncio
import re

import pytest

from runwire.client import Client
from runwire.demo import GRAPHS, POLICIES
from tests.support.process import ROOT

PAGE = (ROOT / "docs" / "python-client.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGE, re.DOTALL)


@pytest.mark.parametrize(("source", "printed"), EXAMPLES, ids=range(len(EXAMPLES)))
async def test_an_example_prints_what_the_page_shows(serve, client_of, source, printed):
    server, lines = await serve(GRAPHS, policy=POLICIES), []
    source = source.replace("http://127.0.0.1:8080", server.url)
    code = compile(source, "python-client.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    def record(*values, end="\n", flush=False):
        lines.append(" ".join(map(str, values)) + end)

    names = {"print": record}
    if "asyncio.run" in source:
        await asyncio.to_thread(eval, code, names)
    else:
        await eval(code, names | {"Client": Client, "client": await client_of(server)})

    assert "".join(lines).strip() == printed.strip()
