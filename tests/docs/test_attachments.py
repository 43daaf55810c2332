import json

from tests.docs.pages import block
from tests.docs.test_examples import reader  # noqa: F401

PAGE = "docs/attachments.md"


async def test_the_examples_give_what_the_page_shows(reader):  # noqa: F811
    await reader.serve("runwire serve --demo")
    shown = json.loads(block(PAGE, '{"type": "image", "upload_id"'))
    reader.save("receipt.jpg", "x" * shown["size"])
    reader.save("example.py", block(PAGE, "import asyncio"))

    assert await reader.run("python -W error example.py") == block(PAGE, "image")
    replied = json.loads(await reader.run(reader.here(block(PAGE, "curl").strip()) + " --silent"))
    assert replied | {"upload_id": shown["upload_id"]} == shown
