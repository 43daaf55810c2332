"""The manifest's `store` key: search by meaning, and times to live."""

import asyncio
import os
import sqlite3
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import psycopg
import pytest
from aiohttp import web
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph_sdk import get_client
from structlog.testing import capture_logs

from benchmarks.ports import free_port
from runwire.errors import StartupError
from runwire.graphs.checkpoints import open_persistence
from runwire.graphs.loading.project import read_project
from runwire.graphs.storage import load_storage
from runwire.settings import Settings
from tests.loading.projects import write
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.postgres import Postgres
from tests.support.turns import answers, turn
from tests.support.waiting import Gate, eventually

# LangGraph's SQLite store gives a datetime to sqlite3, which warns from Python 3.12 on.
pytestmark = pytest.mark.filterwarnings("ignore:The default datetime adapter")

MEANING = """
    from langchain_core.embeddings import Embeddings

    TOPICS = [("food", "pizza", "soup"), ("sport", "tennis"), ("weather", "rain")]
    seen = []
    gates = {}

    def embed(texts):
        seen.extend(texts)
        if any("poison" in text for text in texts):
            raise ValueError("the model refuses")
        return [[sum(map(text.count, words)) for words in TOPICS] for text in texts]

    async def slowly(texts):
        for text in gates.keys() & texts:
            await gates[text].wait()
        return embed(texts)

    def wide(texts):
        return [[0.0] * 3069 + vector for vector in embed(texts)]

    class Model(Embeddings):
        def embed_documents(self, texts):
            return embed(texts)

        def embed_query(self, text):
            return embed([text.replace("hungry", "food")])[0]

    model = Model()
    """
INDEX = {"embed": "./meaning.py:embed", "dims": 3, "fields": ["text"]}
NOTES = {"dinner": "pizza", "plans": "tennis and soup", "outlook": "rain"}
ADA = ("notes", "ada")


@pytest.fixture(scope="module")
def pgvector():
    with Postgres(pgvector=True) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, sqlite_url):
    if request.param == "postgres":
        return request.getfixturevalue("pgvector").create_database()
    return "memory://" if request.param == "memory" else sqlite_url


on_every_backend = pytest.mark.parametrize("url", ["sqlite", "postgres", "memory"], indirect=True)


@pytest.fixture(autouse=True)
def project(folder):
    write(folder, {"meaning.py": MEANING})


def storage_with(**keys):
    write(Path(), {"langgraph.json": {"graphs": {"agent": "agent.py:graph"}, "store": keys}})
    return load_storage([read_project("langgraph.json")], Settings())


@asynccontextmanager
async def store_at(url, **keys):
    async with open_persistence(Settings(checkpointer=url), storage_with(**keys)) as persistence:
        yield persistence.store


async def refusal(url, **keys):
    with pytest.raises(StartupError) as raised:
        async with store_at(url, **keys):
            pass
    return str(raised.value)


async def take_notes(store, notes=NOTES, **options):
    for key, text in notes.items():
        await store.aput(ADA, key, {"text": text}, **options)


async def ranking(store, query="food", **options):
    found = await store.asearch(ADA, query=query, **options)
    return [
        (item.key, item.score if item.score is None else round(item.score, 2)) for item in found
    ]


RANKED = [("dinner", 1), ("plans", 0.71), ("outlook", 0)]


@on_every_backend
async def test_a_search_gives_the_nearest_of_its_namespace_first_with_scores(url):
    async with store_at(url, index=INDEX) as store:
        await take_notes(store)
        await store.aput(("notes", "adam"), "lunch", {"text": "soup"})
        assert await ranking(store) == RANKED
        assert await ranking(store, filter={"text": "rain"}) == [("outlook", 0)]
        from_a_sync_node = await asyncio.to_thread(store.search, ADA, query="sport", limit=1)
        assert [item.key for item in from_a_sync_node] == ["plans"]
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize(
    ("embed", "query"),
    [("meaning:embed", "food"), ("meaning.py:slowly", "food"), ("meaning:model", "hungry")],
)
async def test_embed_names_a_function_of_either_kind_or_a_model(sqlite_url, embed, query):
    async with store_at(sqlite_url, index={"embed": embed}) as store:
        await take_notes(store)
        assert await ranking(store, query) == RANKED


async def test_embed_names_a_providers_model(sqlite_url, aiohttp_server):
    async def embeddings(request):
        body = await request.json()
        assert body["model"] == "text-embedding-3-small"
        data = [{"embedding": [1, 0 if "pizza" in text else 1]} for text in body["input"]]
        return web.json_response({"data": data})

    app = web.Application()
    app.router.add_post("/embeddings", embeddings)
    os.environ["OPENAI_BASE_URL"] = str((await aiohttp_server(app)).make_url(""))
    os.environ["OPENAI_API_KEY"] = "stand-in"
    storage = storage_with(index={"embed": "openai:text-embedding-3-small"})
    storage.embedder.model.check_embedding_ctx_length = False  # It would download a tokenizer.
    async with open_persistence(Settings(checkpointer=sqlite_url), storage) as persistence:
        await take_notes(persistence.store, {"dinner": "pizza", "outlook": "rain"})
        assert await ranking(persistence.store, "pizza") == [("dinner", 1), ("outlook", 0.71)]
    await storage.embedder.model.async_client._client.close()


async def test_only_the_named_fields_count_and_an_item_may_name_its_own(url):
    async with store_at(url, index=INDEX) as store:
        await store.aput(ADA, "default", {"text": "rain", "title": "pizza"})
        await store.aput(ADA, "own", {"text": "rain", "title": "pizza"}, index=["title"])
        await store.aput(ADA, "private", {"text": "my soup"}, index=False)
        assert await ranking(store) == [("own", 1), ("default", 0), ("private", None)]
    async with store_at(url, index=INDEX):
        assert "my soup" not in sys.modules["meaning"].seen


async def test_an_item_is_never_ranked_by_what_it_used_to_say(url):
    async with store_at(url, index=INDEX) as store:
        await take_notes(store)
        await store.aput(ADA, "dinner", {"title": "no text"})
        await store.adelete(ADA, "plans")
        assert await ranking(store) == [("outlook", 0), ("dinner", None)]
        assert await store.tables.execute("SELECT key FROM store_vectors") == [("outlook",)]


async def test_pages_hold_each_item_once_however_many_vectors_it_has(url):
    async with store_at(url, index=INDEX | {"fields": ["lines[*]"]}) as store:
        for number in range(6):
            await store.aput(ADA, str(number), {"lines": ["pizza" + " rain" * number] * 30})
        pages = [await ranking(store, limit=2, offset=offset) for offset in (0, 2, 4, 6)]
        assert [[key for key, _ in page] for page in pages] == [[*"01"], [*"23"], [*"45"], []]


async def test_a_vector_of_zeros_is_near_nothing(url):
    async with store_at(url, index=INDEX) as store:
        await take_notes(store, {"dinner": "pizza", "vague": "nothing known"})
        assert await ranking(store) == [("dinner", 1), ("vague", None)]
        assert dict(await ranking(store, "unknown")) == {"dinner": None, "vague": None}


async def test_a_slow_or_failing_call_holds_up_and_fails_no_other(url):
    async with store_at(url, index=INDEX | {"embed": "meaning:slowly"}) as store:
        gate = sys.modules["meaning"].gates["slow"] = Gate()
        slow = asyncio.create_task(take_notes(store, {"slow": "slow"}))
        await gate.reached()
        refused, bad_filter, good = await asyncio.gather(
            take_notes(store, {"dinner": "poison"}),
            store.asearch(ADA, filter={"text": {"$like": "p"}}),
            take_notes(store),
            return_exceptions=True,
        )
        assert (type(refused), type(bad_filter), good) == (ValueError, ValueError, None)
        assert await ranking(store) == RANKED
        gate.open()
        await slow


async def test_items_from_before_the_index_are_embedded_once_and_otherwise_unchanged(url):
    filler = {f"filler {number}": "rain" for number in range(60)}
    async with store_at(url) as store:
        await take_notes(store, NOTES | filler)
        before = await store.aget(ADA, "dinner")
    async with store_at(url, index=INDEX) as store:
        assert await ranking(store, limit=2) == RANKED[:2]
        assert await store.aget(ADA, "dinner") == before
    sys.modules["meaning"].seen.clear()
    async with store_at(url, index=INDEX):
        assert sys.modules["meaning"].seen == []


async def test_items_are_embedded_anew_for_other_dims_and_after_a_time_with_no_index(url):
    wide = INDEX | {"embed": "meaning:wide", "dims": 3072}
    async with store_at(url, index=INDEX) as store:
        await take_notes(store)
    async with store_at(url, index=wide) as store:
        assert await ranking(store) == RANKED
    async with store_at(url) as store:
        await take_notes(store, {"dinner": "tennis, tennis and soup"})
    async with store_at(url, index=wide) as store:
        assert await ranking(store, limit=2) == [("plans", 0.71), ("dinner", 0.45)]


async def test_an_old_item_that_the_model_refuses_is_named_and_can_still_be_found(url):
    async with store_at(url) as store:
        await take_notes(store, NOTES | {"bad": "poison"})
    with capture_logs() as logged:
        async with store_at(url, index=INDEX) as store:
            assert await ranking(store) == [*RANKED, ("bad", None)]
    assert [line["key"] for line in logged if line["event"] == "store_item_not_indexed"] == ["bad"]


async def test_dims_that_differ_from_the_models_are_reported_once(url):
    with capture_logs() as logged:
        async with store_at(url, index=INDEX | {"dims": 1536}) as store:
            await take_notes(store)
            assert await ranking(store) == RANKED
    assert [(line["declared"], line["actual"]) for line in logged] == [(1536, 3)]


@pytest.mark.parametrize(
    ("embed", "message"),
    [
        ("cohere:embed-english-v3.0", "pip install langchain-cohere"),
        ("ollama:llama3", "pip install langchain-ollama"),
        ("opnai:text-embedding-3-small", "'opnai' is not supported"),
        ("./absent.py:embed", "no Python file"),
        ("meaning:Model", "must be an Embeddings object"),
    ],
)
async def test_a_model_that_cannot_be_had_stops_the_start(sqlite_url, embed, message):
    assert message in await refusal(sqlite_url, index={"embed": embed})


async def test_a_python_that_cannot_load_extensions_searches_too(monkeypatch):
    class Bare(sqlite3.Connection):
        enable_load_extension = property()

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Bare))
    async with store_at("sqlite:///bare.db", index=INDEX) as store:
        await take_notes(store)
        assert await ranking(store) == RANKED


async def test_a_postgres_without_pgvector_is_told_what_to_install(postgres_url):
    with psycopg.connect(postgres_url) as sql:
        # Found before the catalogue's own, so that the test holds where pgvector is installed.
        sql.execute("CREATE VIEW pg_available_extensions AS SELECT 'none' AS name")
    url = f"{postgres_url}?options=-csearch_path%3Dpublic,pg_catalog"
    assert "-pgvector, or the image" in await refusal(url, index=INDEX)


async def test_a_role_that_may_not_turn_pgvector_on_is_told_who_can(pgvector):
    url = pgvector.create_database()
    limited = url.replace("postgres@", "app@")
    with psycopg.connect(url, autocommit=True) as sql:
        sql.execute("CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app")
        assert "CREATE EXTENSION vector" in await refusal(limited, index=INDEX)
        sql.execute("CREATE EXTENSION vector")
    async with store_at(limited, index=INDEX) as store:
        await take_notes(store)
        assert await ranking(store) == RANKED


async def test_servers_that_start_at_once_share_one_index(pgvector):
    url = pgvector.create_database()

    async def server(key):
        async with store_at(url, index=INDEX) as store:
            await take_notes(store, {key: NOTES[key]})

    await asyncio.gather(*map(server, NOTES))
    async with store_at(url, index=INDEX) as store:
        assert await ranking(store) == RANKED


@pytest.mark.parametrize("keys", [{"index": INDEX}, {"ttl": {"default_ttl": 1}}])
async def test_mongodb_names_the_key_that_it_cannot_honour(keys):
    message = await refusal(f"mongodb://127.0.0.1:{free_port()}", **keys)
    assert f'"store.{next(iter(keys))}" on MongoDB' in message


async def expire_at(store, year, key):
    moment = f"'{year}-01-01 00:00:00'"
    await store.tables.execute(f"UPDATE store SET expires_at = {moment} WHERE key = ?", key)


async def years_of_expiry(store):
    rows = await store.tables.execute("SELECT key, CAST(expires_at AS text) FROM store")
    return {key: moment and moment[:4] for key, moment in rows}


@on_every_backend
@pytest.mark.parametrize("keys", [{}, {"index": INDEX}])
async def test_no_read_brings_back_an_item_that_has_expired(url, keys):
    async with store_at(url, ttl={"default_ttl": 60}, **keys) as store:
        for read in (
            partial(store.aget, ADA, "dinner"),
            partial(store.asearch, ADA),
            partial(store.asearch, ADA, query="food"),
            store.alist_namespaces,
        ):
            await take_notes(store, {"dinner": "pizza"})
            assert await read()
            await expire_at(store, 2001, "dinner")
            assert not await read()


@pytest.mark.parametrize("refresh", [True, False])
async def test_a_read_renews_only_what_it_gives_and_only_if_asked(url, refresh):
    ttl = {"default_ttl": 60, "refresh_on_read": refresh}
    async with store_at(url, ttl=ttl, index=INDEX) as store:
        await take_notes(store)
        await take_notes(store, {"lasting": "rain"}, ttl=None)
        for key in NOTES:
            await expire_at(store, 2999, key)
        await store.aget(ADA, "outlook")
        await ranking(store, limit=1)
        years = await years_of_expiry(store)
    renewed = {key for key in NOTES if years[key] != "2999"}
    assert renewed == ({"dinner", "outlook"} if refresh else set())
    assert years["lasting"] is None


async def test_a_life_shorter_than_a_minute_is_renewed_in_full(url):
    async with store_at(url, ttl={"default_ttl": 0.49}) as store:
        await take_notes(store, {"dinner": "pizza"})
        assert [bool(await store.aget(ADA, "dinner")) for _ in range(3)] == [True] * 3


async def test_expired_items_are_swept_though_nobody_reads(url):
    ttl = {"default_ttl": 0.001, "sweep_interval_minutes": 0.001}
    async with store_at(url, ttl=ttl) as store:
        await take_notes(store)
        await take_notes(store, {"lasting": "rain"}, ttl=None)

        async def is_swept():
            return await years_of_expiry(store) == {"lasting": None}

        await eventually(is_swept)


async def test_a_sync_call_on_the_loop_is_refused_rather_than_left_to_hang(sqlite_url):
    async with store_at(sqlite_url) as store:
        with pytest.raises(asyncio.InvalidStateError, match="aget"):
            store.get(ADA, "dinner")


def recalling(store):
    """A graph that says which note is nearest to the message, and then notes the message."""

    async def recall(state, runtime):
        said = state["messages"][-1].text
        found = await runtime.store.asearch(ADA, query=said, limit=1)
        await runtime.store.aput(ADA, said, {"text": said})
        nearest = f"{found[0].key} {found[0].score:.0f}" if found else "None"
        return {"messages": [("assistant", nearest)]}

    return StateGraph(MessagesState).add_node(recall).add_edge(START, "recall").compile(store=store)


def indexed_in_memory():
    def embed(texts):
        return [[float("rain" in text), float("rain" not in text)] for text in texts]

    return InMemoryStore(index={"embed": embed, "dims": 2})


async def test_a_graphs_own_index_still_ranks_and_its_memories_outlive_a_restart(serve, open_wire):
    server = await serve({"notes": recalling(indexed_in_memory())})
    wire = await open_wire(server)
    await turn(wire, "pizza")
    await turn(wire, "rain")
    await server.restart({"notes": recalling(indexed_in_memory())})
    assert answers(await turn(await open_wire(server), "food")) == ["pizza 1"]


async def test_a_factorys_own_index_is_left_in_place_and_reported(serve, open_wire):
    own = indexed_in_memory()
    await take_notes(own, {"dinner": "pizza"})
    with capture_logs() as logged:
        server = await serve({"notes": lambda: recalling(own)})
    assert answers(await turn(await open_wire(server), "food")) == ["dinner 1"]
    assert "store_is_in_memory" in [line["event"] for line in logged]


def sql_at(url, statement):
    with psycopg.connect(url) as sql:
        return sql.execute(statement).fetchall()


@pytest.fixture
def applications_store(postgres_url):
    """A database whose store another application made. Its one item has expired."""
    with PostgresStore.from_conn_string(postgres_url) as store:
        store.setup()
        store.put(("theirs",), "key", {"text": "Private"}, ttl=1)
    sql_at(postgres_url, "UPDATE store SET expires_at = now() - interval '1 day' RETURNING key")
    return postgres_url


@pytest.mark.slow
async def test_another_applications_items_are_neither_swept_nor_shown_to_an_admin(
    applications_store, serve
):
    server = await serve({"agent": chat_graph(ScriptedModel("Hi"))}, database=applications_store)
    async with get_client(url=f"{server.url}/langgraph") as sdk:
        await sdk.store.put_item(["mine"], "key", {})
        found = (await sdk.store.search_items([]))["items"]
        assert [item["namespace"] for item in found] == [["mine"]]
        await sdk.store.delete_item(["theirs"], "key")
    assert sql_at(applications_store, "SELECT key FROM store WHERE prefix = 'theirs'") == [("key",)]


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"index": INDEX}, {"ttl": {"default_ttl": 1}}])
async def test_another_applications_store_gets_no_index_and_no_expiry(applications_store, keys):
    assert "Another application made" in await refusal(applications_store, **keys)


@pytest.mark.slow
async def test_a_store_that_the_first_release_made_is_known_to_be_runwires(migrated_postgres_url):
    with psycopg.connect(migrated_postgres_url) as sql:
        sql.execute("DROP TABLE runwire_store_origin")
    async with store_at(migrated_postgres_url, ttl={"default_ttl": 1}) as store:
        await take_notes(store)
