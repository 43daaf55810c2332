"""The examples of `docs/managing-threads.md`, one after another, with their own assertions."""

import ast

from langgraph_sdk import get_client

from tests.docs.pages import python_examples
from tests.langgraph_api.agent import Agent, say
from tests.support.versions import since


@since("langgraph-sdk", "0.3.9", "`extract`")
async def test_the_examples_do_what_they_say(serve):
    server = await serve({"agent": Agent().graph})
    async with get_client(url=f"{server.url}/langgraph", api_key=None) as client:
        for word in ("one", "two"):
            await client.runs.wait("t", "agent", input=say(word), if_not_exists="create")
        source = "\n".join(code for code, _ in python_examples("docs/managing-threads.md"))
        program = compile(source, "managing-threads.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        names = {"client": client, "thread_id": "t"}
        await eval(program, names)
    assert len(names["runs"]) == 3
