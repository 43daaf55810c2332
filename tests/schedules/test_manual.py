"""The examples of the manual's pages on schedules and assistants."""

import textwrap

import pytest

from runwire import JwtAuth
from runwire.access.identity import ADMIN, STATE_READ
from tests.docs.pages import python_examples
from tests.schedules.graphs import YEARLY
from tests.security.handlers import by_owner
from tests.security.tokens import SECRET, mint

EXAMPLES = [
    code for page in ("schedules", "assistants") for code, _ in python_examples(f"docs/{page}.md")
]


@pytest.mark.parametrize("example", EXAMPLES)
async def test_an_example_does_what_it_asserts(sdk, example):
    await carry_out(example, sdk)


@pytest.mark.parametrize("auth", [JwtAuth(SECRET), by_owner()], ids=["tokens", "handlers"])
async def test_an_admin_deletes_the_crons_of_a_user_who_has_left(start, sdk_for, auth):
    server = await start(auth)
    for name in ("ada", "bob", "ada"):
        await (await sdk_for(server, mint(name, STATE_READ))).crons.create("spy", schedule=YEARLY)
    admin = await sdk_for(server, mint("root", ADMIN))

    await carry_out(next(each for each in EXAMPLES if '"ada"' in each), admin)

    assert [cron["user_id"] for cron in await admin.crons.search()] == ["bob"]


async def carry_out(example, client):
    names = {}
    exec(f"async def example(client):\n{textwrap.indent(example, '    ')}", names)
    await names["example"](client)
