"""Models that spend tokens, and reading what they spent."""

import asyncio
from pathlib import Path

from langchain_core.messages import AIMessageChunk

from tests.support.graphs import chain
from tests.support.model import ScriptedModel, Usage


def named(name, *steps, **fields):
    return ScriptedModel(list(steps), metadata={"ls_model_name": name}, **fields)


def reporting(given, made, about=None, **details):
    usage = {"input_tokens": given, "output_tokens": made, "total_tokens": given + made, **details}
    return AIMessageChunk("", usage_metadata=usage, response_metadata=about or {})


def spends(tokens, name="large"):
    """A node whose model answers, for that many tokens."""

    async def spend(state):
        return {"messages": [await named(name, "Done.", Usage(tokens, 0)).ainvoke("?")]}

    return spend


async def totals(wire, *group_by, **filters):
    """Each group's keys, and then its `total_tokens`."""
    page = await wire.ask("get_usage", group_by=group_by, **filters)
    return [(*(item[key] for key in group_by), item["total_tokens"]) for item in page["items"]]


async def total(wire, **filters):
    [(tokens,)] = await totals(wire, **filters)
    return tokens


async def _hangs_the_first_time(state):
    update = await spends(10)(state)
    if not (tried := Path("tried")).exists():
        tried.touch()  # noqa: ASYNC240
        await asyncio.Event().wait()
    return update


to_be_killed = chain(("first", spends(1)), ("second", _hangs_the_first_time))
