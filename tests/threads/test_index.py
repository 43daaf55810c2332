"""How the index is kept: across restarts, servers, ciphers and deletions."""

from functools import partial

import pytest

from runwire.search import indexer
from runwire.store.search import backlog, terms
from runwire.transports.requests import SERVER
from tests.recovery.databases import rows
from tests.recovery.stored.make import restore, server_in
from tests.recovery.test_stored import STORED
from tests.security.test_encryption import AES_KEY, ONE
from tests.support.turns import turn
from tests.threads.searching import CHAT, found, indexed


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
async def test_threads_of_earlier_releases_are_found(stored, tmp_path, stack, open_wire):
    restore(stored, tmp_path)
    server = server_in(tmp_path)
    stack.push_async_callback(server.stop)
    await server.start()
    wire = await open_wire(server)
    results = [await found(wire, query) for query in ("grusse", "said coffee", "will ask")]
    assert results == [["finished"], ["branched"], ["waiting"]]


async def test_what_a_server_had_yet_to_index_is_indexed_at_the_next_start(
    serve, open_wire, database, monkeypatch
):
    monkeypatch.setattr(indexer, "_GATHER_SECONDS", 1000)
    server = await serve(CHAT)
    await indexed(server)
    await turn(await open_wire(server), "walrus", thread_id="t")
    await server.stop()
    assert rows(database, "SELECT * FROM runwire_terms") == []

    await server.start()
    await indexed(server)

    assert await found(await open_wire(server), "walrus noted") == ["t"]


@pytest.mark.slow
async def test_one_server_finds_what_was_just_said_to_another(serve, open_wire, postgres_url):
    here, there = [await open_wire(await serve(CHAT, database=postgres_url)) for _ in range(2)]
    for word in ("walrus", "narwhal"):
        await turn(there, word, thread_id="t")
        assert await found(here, word) == ["t"]


async def test_a_slow_indexer_does_not_put_an_old_title_back(
    serve, open_wire, database, monkeypatch
):
    monkeypatch.setattr(indexer, "_GATHER_SECONDS", 1000)
    server = await serve(CHAT)
    stored = server.app[SERVER].database
    wire = await open_wire(server)
    await turn(wire, thread_id="t")
    await wire.ask("update_thread", thread_id="t", title="Walrus")
    due = await stored.read(backlog.newest)
    change = terms.Change()
    change.revise(terms.Place("t", terms.TITLE), {}, {"walrus"})
    await wire.ask("update_thread", thread_id="t", title="Narwhal")
    assert await found(wire, "narwhal") == ["t"]

    assert not await stored.write(partial(backlog.settle, due=due, change=change))
    assert await found(wire, "walrus") == []


async def test_a_later_turn_leaves_the_earlier_ones_rows_alone(wire_to, database, monkeypatch):
    monkeypatch.setenv(AES_KEY, ONE)  # Each turn then writes the title anew.
    wire = await wire_to(CHAT["chat"])
    await turn(wire, "walrus", thread_id="t")
    await found(wire, "walrus")
    before = rows(database, "SELECT * FROM runwire_terms ORDER BY key")

    await turn(wire, "narwhal", thread_id="t")
    await found(wire, "narwhal")

    assert rows(database, "SELECT * FROM runwire_terms ORDER BY key")[:-1] == before


async def test_with_a_cipher_no_word_is_stored_and_all_are_found(
    serve, open_wire, database, small_index, monkeypatch
):
    server = await serve(CHAT)
    await turn(await open_wire(server), "before", thread_id="t")
    await indexed(server)
    monkeypatch.setenv(AES_KEY, ONE)
    await server.restart()
    wire = await open_wire(server)
    await turn(wire, "Walrus 東京都内", thread_id="t")
    await wire.ask("update_thread", thread_id="t", title="Narwhal")
    for _ in range(3):
        await turn(wire, "Others")
    await indexed(server)

    for query in ("before walrus", "wal", "京都", "narwhal"):
        assert await found(wire, query) == ["t"]
    assert await found(wire, "walruses") == await found(wire, "_") == []
    stored = " ".join(text for (text,) in rows(database, "SELECT terms FROM runwire_terms"))
    assert {term for term in stored.split() if term[0] != "_"} == {"before", "noted"}


async def test_what_a_server_has_no_key_for_waits_for_one_that_has(serve, open_wire, monkeypatch):
    monkeypatch.setattr(indexer, "_GATHER_SECONDS", 1000)
    monkeypatch.setenv(AES_KEY, ONE)
    server = await serve(CHAT)
    await turn(await open_wire(server), "walrus", thread_id="locked")
    monkeypatch.delenv(AES_KEY)
    await server.restart({"other": CHAT["chat"]})
    wire = await open_wire(server)
    await turn(wire, "walrus", thread_id="open")
    assert (await found(wire, "walrus"), await found(wire, "encrypted")) == (["open"], [])

    monkeypatch.setenv(AES_KEY, ONE)
    await server.restart(CHAT)
    assert await found(await open_wire(server), "walrus") == ["open", "locked"]


async def test_a_damaged_snapshot_keeps_no_other_thread_out(wire_to, sqlite_url):
    wire = await wire_to(CHAT["chat"])
    await turn(wire, thread_id="damaged")
    rows(sqlite_url, "UPDATE runwire_run_bodies SET snapshot = x'7b'")
    await turn(wire, "walrus", thread_id="t")
    assert await found(wire, "walrus") == ["t"]


async def test_a_deleted_threads_words_do_not_pass_to_a_new_one_with_its_id(wire_to, database):
    wire = await wire_to(CHAT["chat"])
    await turn(wire, "walrus", thread_id="t")
    assert await found(wire, "walrus") == ["t"]
    await wire.ask("delete_thread", thread_id="t")
    assert rows(database, "SELECT * FROM runwire_terms") == []

    await turn(wire, "narwhal", thread_id="t")

    assert (await found(wire, "walrus"), await found(wire, "narwhal")) == ([], ["t"])


async def test_a_copy_is_found_and_a_deleted_run_is_not(serve, open_wire, database, http):
    server = await serve(CHAT)
    wire = await open_wire(server)
    await turn(wire, thread_id="t")
    run = await turn(wire, "walrus", thread_id="t")
    assert await found(wire, "walrus") == ["t"]
    url = f"{server.url}/langgraph/threads/t"

    async with http.post(f"{url}/copy", json={}, raise_for_status=True) as response:
        copy_id = (await response.json())["thread_id"]
    await http.delete(f"{url}/runs/{run.id}", raise_for_status=True)

    assert await found(wire, "walrus") == [copy_id]
