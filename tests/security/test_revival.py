"""A stored value can't run code, and a graph's own classes still come back as themselves."""

import json
import os
import pickle
import re
import sqlite3
import sys
import textwrap
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from importlib import import_module, invalidate_caches
from ipaddress import IPv4Interface, IPv6Network
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4
from zoneinfo import ZoneInfo

import ormsgpack
import pytest
from langchain_core.agents import AgentAction
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel, SecretStr
from structlog.testing import capture_logs

from runwire.graphs.serializers import made_safe
from tests.support.graphs import chain
from tests.support.turns import answers, settled, turn

STOCK = JsonPlusSerializer()
SAFE = made_safe(STOCK)


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    colour: Colour


class Line(BaseModel):
    amount: Decimal


class Order(BaseModel):
    lines: list[Line]


@dataclass
class Ticket:
    order: Order
    at: Point
    label: str = field(compare=False, default="")

    def __post_init__(self):
        self.total = sum(line.amount for line in self.order.lines)


class Plain:
    """msgpack can't hold this."""


TICKET = Ticket(Order(lines=[Line(amount=Decimal("1.5"))]), Point(1, Colour.RED))

LIBRARY = """
    import dataclasses, enum, pathlib
    from typing import Annotated, Literal
    from pydantic import AfterValidator, BaseModel, Field, ImportString, PrivateAttr
    from pydantic import RootModel, model_validator

    calls = []

    def noted(value):
        calls.append(value)
        return value

    class Size(enum.Enum):
        BIG = 1

    @dataclasses.dataclass(frozen=True, slots=True)
    class Job:
        command: str
        tags: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            noted(self.command)

    class Text(BaseModel, extra="allow"):
        type: Literal["text"] = "text"
        words: Annotated[str, AfterValidator(noted)] = Field(alias="Words")

    class Link(BaseModel):
        type: Literal["link"] = "link"
        url: pathlib.Path
        size: Size
        job: Job

        def model_post_init(self, context):
            noted(self.url)

    class Tags(RootModel[list[str]]):
        pass

    class Page(BaseModel):
        parts: list[Annotated[Text | Link, Field(discriminator="type")]]
        tags: Tags = Tags([])
        parent: "Page | None" = None
        _seen: list = PrivateAttr(default_factory=list)

        def __init__(self, **values):
            super().__init__(**noted(values))

        @model_validator(mode="after")
        def check(self):
            return noted(self)

    class Plugin(BaseModel):
        code: ImportString
    """


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(name, source)` puts a module among the libraries, or else in the project."""
    names = []

    def install(name, source, folder="site-packages"):
        file = tmp_path / folder / f"{name.replace('.', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path / folder)
        invalidate_caches()
        names.append(name.partition(".")[0])

    yield install
    for name in list(sys.modules):
        if name.partition(".")[0] in names:
            del sys.modules[name]


def named(code, *parts):
    return ormsgpack.Ext(code, ormsgpack.packb(parts))


def load(value):
    return SAFE.loads_typed(("msgpack", ormsgpack.packb(value)))


def attacks(target):
    """Stored values that LangGraph's default serializer would answer by making `target`."""
    mkdir = named(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, "os", "mkdir", target)
    values = {
        "one argument": mkdir,
        "arguments": named(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, "os", "mkdir", [target]),
        "keywords": named(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, "os", "mkdir", {"path": target}),
        "old model": named(jsonplus.EXT_PYDANTIC_V1, "os", "mkdir", {"path": target}),
        "model": named(jsonplus.EXT_PYDANTIC_V2, "os", "mkdir", {"path": target}),
        "class": named(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, "io", "FileIO", [target, "w"]),
        "own function": named(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, __name__, "mkdir", target),
        "inside a set": named(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, "builtins", "set", [mkdir]),
        "inside a delta": ormsgpack.Ext(jsonplus.EXT_DELTA_SNAPSHOT, ormsgpack.packb(mkdir)),
    }
    in_json = {"lc": 2, "type": "constructor", "id": ["pathlib", "Path"], "args": [target]}
    method = {**in_json, "method": "mkdir", "args": [in_json]}
    return {name: ("msgpack", ormsgpack.packb(value)) for name, value in values.items()} | {
        "json": ("json", json.dumps(method).encode()),
        "pickle": ("pickle", f"cos\nmkdir\n(V{target}\ntR.".encode()),
    }


def mkdir(path):
    os.mkdir(path)


@pytest.mark.parametrize("name", attacks(""))
def test_a_stored_value_that_names_code_is_refused(name, tmp_path):
    with pytest.raises(Exception, match=r"ext_hook failed|is JSON|type: pickle"):
        SAFE.loads_typed(attacks(str(tmp_path / "made"))[name])
    assert not (tmp_path / "made").exists()


def test_no_method_but_fromisoformat_is_called(tmp_path):
    path = named(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, "pathlib", "Path", [str(tmp_path / "made")])
    with capture_logs() as logged:
        load(named(jsonplus.EXT_METHOD_SINGLE_ARG, "pathlib", "Path", path, "mkdir"))
    assert not (tmp_path / "made").exists()
    assert [each["event"] for each in logged] == ["stored_value_left_as_data"]


@pytest.mark.parametrize("compiled_with", [None, InMemorySaver()], ids=["nothing", "a saver"])
@pytest.mark.parametrize("kept_in", ["own", "stock", "moved"])
async def test_a_checkpoint_that_names_mkdir_is_refused_and_can_be_deleted(
    serve, open_wire, tmp_path, sqlite_url, compiled_with, kept_in
):
    checkpointer = None if kept_in == "own" else sqlite_url
    server = await serve({"chat": keeper().compile(compiled_with)}, checkpointer=checkpointer)
    await turn(await open_wire(server), thread_id="t")
    attack = attacks(str(tmp_path / "made"))["one argument"]
    name = "runwire.checkpoints.db" if checkpointer else "runwire.db"
    with closing(sqlite3.connect(tmp_path / name)) as file, file:
        if checkpointer:
            file.execute("UPDATE checkpoints SET type = ?, checkpoint = ?", attack)
        else:
            file.execute("UPDATE runwire_state_parts SET body = ?", [ormsgpack.packb([0, *attack])])
    if kept_in == "moved":
        await server.restart(checkpointer=None)
    wire = await open_wire(server)

    with capture_logs() as logged:
        assert (await wire.refused("get_state", thread_id="t"))["code"] == "internal"
        await turn(wire, thread_id="t", status="failed")
    assert {e["name"] for e in logged if e["event"] == "stored_value_refused"} == {"os.mkdir"}
    await wire.ask("delete_thread", thread_id="t")
    assert not (tmp_path / "made").exists()


async def test_an_entry_in_a_nodes_cache_runs_no_code(wire_to, tmp_path):
    cache = InMemoryCache()
    policy = CachePolicy(key_func=lambda state: "always")
    builder = StateGraph(MessagesState).add_node("a", lambda state: {}, cache_policy=policy)
    wire = await wire_to(builder.add_edge(START, "a").compile(cache=cache))
    await turn(wire)
    [entries] = cache._cache.values()
    [key] = entries
    entries[key] = (*attacks(str(tmp_path / "made"))["one argument"], None)
    await turn(wire, status="failed")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("version", [1, 2])
async def test_input_that_is_shaped_like_a_constructor_stays_data(wire_to, database, version):
    shaped = {"lc": version, "type": "constructor", "id": ["pathlib", "Path"], "args": ["a"]}
    shaped["kwargs"] = {"key": {"lc": 1, "type": "secret", "id": ["PATH"]}}
    seen = []

    @entrypoint()
    async def echo(given, *, store: BaseStore):
        await store.aput(("notes",), "key", given)
        answer = interrupt("Go on?")
        seen.extend([given["a"], answer, (await store.aget(("notes",), "key")).value["a"]])

    wire = await wire_to(echo)
    run = await wire.start(input={"a": shaped})
    [asked] = await run.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: shaped})
    await settled(wire, run)
    assert seen == [shaped] * 3


@pytest.mark.parametrize(
    "value",
    [
        TICKET,
        {1: {frozenset({Colour.RED})}, "b": deque([b"bytes", None])},
        [datetime.now(UTC), date.today(), timedelta(1, 2), time(1, tzinfo=UTC)],  # noqa: DTZ011
        [timezone(timedelta(hours=1), "here"), ZoneInfo("UTC"), uuid4(), Path("/a/b")],
        [IPv4Interface("10.0.0.1/8"), IPv6Network("::/64"), re.compile("a", re.I), SecretStr("a")],
        [Send("a", TICKET), Send("a", 1, timeout=2), Command(goto="a", update={"a": TICKET})],
        [Document("a", metadata={"a": 1}), AgentAction("a", {"b": 1}, "c")],
        ChatGeneration(message=AIMessage("a", tool_calls=[{"name": "a", "args": {}, "id": "b"}])),
    ],
    ids=lambda value: type(value[0] if isinstance(value, list) else value).__name__,
)
def test_what_langgraph_writes_is_read_as_langgraph_reads_it(value):
    stored = STOCK.dumps_typed(value)
    with capture_logs() as logged:
        assert SAFE.loads_typed(stored) == STOCK.loads_typed(stored)
    assert logged == []


def test_a_numpy_array_comes_back():
    numpy = pytest.importorskip("numpy")
    assert SAFE.loads_typed(STOCK.dumps_typed(numpy.eye(2))).tolist() == [[1, 0], [0, 1]]


def test_a_librarys_classes_come_back_without_running_their_code(install):
    install("shop", LIBRARY)
    shop = import_module("shop")
    link = shop.Link(url="/a", size=shop.Size.BIG, job=shop.Job("b"))
    page = shop.Page(parts=[shop.Text(Words="a", more=1), link], parent=shop.Page(parts=[]))
    values = [page, shop.Job("a", [TICKET]), shop.Tags(["a"]), shop.Size.BIG]
    stored = STOCK.dumps_typed(values)
    shop.calls.clear()
    with capture_logs() as logged:
        assert SAFE.loads_typed(stored) == values
    assert (shop.calls, logged) == ([], [])


SCRIPT = """
    import dataclasses, os
    os.environ["RUNWIRE_TESTS_IMPORTED"] = "yes"

    @dataclasses.dataclass
    class Thing:
        size: int
    """


@pytest.fixture
def was_imported(monkeypatch):
    monkeypatch.setenv("RUNWIRE_TESTS_IMPORTED", "no")
    return lambda: os.environ["RUNWIRE_TESTS_IMPORTED"] == "yes"


def thing(module, name="Thing"):
    return named(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, module, name, {"size": 1})


def test_nothing_is_imported_on_a_checkpoints_word_alone(install, was_imported):
    install("stranger", SCRIPT)
    install("shop", LIBRARY)
    install("tool.__main__", SCRIPT, folder="project")
    install("script", SCRIPT, folder="project")
    import_module("shop")
    for refused in ("stranger", "tool.__main__"):
        with pytest.raises(ValueError, match="ext_hook failed"):
            load(thing(refused))
    assert load(thing("script", "Other")) == {"size": 1}
    load(named(jsonplus.EXT_PYDANTIC_V2, "shop", "Plugin", {"code": "stranger"}))
    assert not was_imported()


@pytest.mark.usefixtures("was_imported")
@pytest.mark.parametrize("folder", ["project", "site-packages"])
def test_a_module_that_only_a_node_imports_is_imported_after_a_restart(install, folder):
    install("lazy.inner.things", SCRIPT, folder)
    install("agent", "def node():\n    from lazy.inner.things import Thing", folder="project")
    import_module("agent")
    assert load(thing("lazy.inner.things")) == sys.modules["lazy.inner.things"].Thing(1)


def test_a_class_that_is_gone_leaves_its_data_and_a_warning():
    with capture_logs() as logged:
        assert load(thing(__name__, "Renamed")) == load(thing("no.such.module")) == {"size": 1}
    assert [each["name"] for each in logged] == [f"{__name__}.Renamed", "no.such.module.Thing"]


class Keeping(MessagesState):
    kept: dict[str, Any]


def keeper(value=TICKET, state=Keeping):
    """Its answer is the class of what the turn before has kept."""

    def keep(state):
        earlier = type(state.get("kept", {}).get("it")).__name__
        return {"messages": [("ai", earlier)], "kept": {"it": value}}

    return chain(keep, state=state)


async def test_own_classes_come_back_after_a_restart_with_no_warning(
    serve, open_wire, database, caplog
):
    seen = []

    @task
    def make():
        return TICKET

    @entrypoint()
    def flow(given, *, previous):
        made = make().result()
        interrupt(made)
        seen.extend([made, made.total])

    server = await serve({"flow": flow, "keeper": keeper()})
    wire = await open_wire(server)
    await turn(wire, graph="keeper", thread_id="t")
    run = await wire.start(graph="flow", input={})
    [asked] = await run.waiting()
    await server.restart()

    wire = await open_wire(server)
    with capture_logs() as logged:
        run = await wire.subscribe(run.id, after=0)
        await wire.ask("resume", answers={asked["approval_id"]: True})
        await settled(wire, run)
        assert answers(await turn(wire, thread_id="t")) == ["Ticket"]
    assert seen == [TICKET, Decimal("1.5")]
    assert [each for each in logged if each["event"].startswith("stored_value")] == []
    assert [each for each in caplog.records if each.name.startswith("langgraph")] == []


async def test_a_librarys_class_that_the_state_is_annotated_with_is_constructed(wire_to, install):
    install("trusted", LIBRARY)
    trusted = import_module("trusted")

    class State(MessagesState):
        kept: dict[str, trusted.Job]

    wire = await wire_to(keeper(trusted.Job("a"), State))
    await turn(wire, thread_id="t")
    trusted.calls.clear()
    await wire.ask("get_state", thread_id="t")
    assert "a" in trusted.calls


class Pickler:
    def dumps_typed(self, obj):
        return "pickled", pickle.dumps(obj)

    def loads_typed(self, data):
        return pickle.loads(data[1])


PICKLING = JsonPlusSerializer(pickle_fallback=True)


@pytest.mark.parametrize(
    ("serde", "value", "revived"),
    [
        (PICKLING, Plain(), "Plain"),
        (EncryptedSerializer.from_pycryptodome_aes(PICKLING, key=b"1" * 16), Plain(), "Plain"),
        (Pickler(), Plain(), "Plain"),
        (JsonPlusSerializer(allowed_msgpack_modules=[Order]), TICKET, "dict"),
    ],
    ids=["pickle_fallback", "that, encrypted", "another format", "allow-list"],
)
async def test_a_graphs_own_serializer_is_kept_and_its_earlier_threads_open(
    serve, open_wire, database, serde, value, revived
):
    server = await serve({"chat": keeper(Order(lines=[]))})
    await turn(await open_wire(server), thread_id="t")
    await server.restart({"chat": keeper(value).compile(InMemorySaver(serde=serde))})
    wire = await open_wire(server)
    assert answers(await turn(wire, thread_id="t")) == ["Order"]
    assert answers(await turn(wire, thread_id="t")) == [revived]
