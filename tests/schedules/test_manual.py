"""The examples of the manual's pages on schedules and assistants."""

import textwrap

import pytest

from tests.docs.pages import python_examples

EXAMPLES = [
    code for page in ("schedules", "assistants") for code, _ in python_examples(f"docs/{page}.md")
]


@pytest.mark.parametrize("example", EXAMPLES)
async def test_an_example_does_what_it_asserts(sdk, example):
    names = {}
    exec(f"async def example(client):\n{textwrap.indent(example, '    ')}", names)
    await names["example"](sdk)
