"""A backup of a server at work, restored after that server has gone on without it."""

import sqlite3
import subprocess
from contextlib import closing
from functools import partial

import pytest

from tests.recovery.fault_cases import APPROVE, REJECT, STORY, Cases, still_open
from tests.support.turns import answers

pytestmark = pytest.mark.slow

restored, straddling = Cases(), Cases()


async def _play(play, start_server, cases, url, copy_url, *copying, stock=False):
    """The interludes are each step of the copying, and then the restoring."""

    def start(url):
        checkpointer = ["--checkpointer", url.replace("runwire.db", "stock.db")]
        return start_server(*checkpointer * stock, database=url)

    server = await start(url)

    async def interlude():
        if step := next(steps, None):
            step()
            return None
        await server.kill()
        return await start(copy_url)

    steps = iter(copying)
    await play(cases, server, interlude)


@pytest.mark.parametrize("stock", [False, True], ids=["own", "stock"])
async def test_sqlite_files_are_copied_in_order(start_server, play, sqlite_url, tmp_path, stock):
    folder = tmp_path / "copy"
    folder.mkdir()

    def copy(*names):
        for name in names:
            live, backup = sqlite3.connect(tmp_path / name), sqlite3.connect(folder / name)
            with closing(live), closing(backup):
                live.backup(backup)

    others = ("stock.db", "stock.store.db") if stock else ("runwire.store.db",)
    first = partial(copy, "runwire.db")
    then = partial(copy, *others)
    copy_url = f"sqlite:///{folder / 'runwire.db'}"
    cases = restored | straddling
    await _play(play, start_server, cases, sqlite_url, copy_url, first, then, stock=stock)


async def test_postgres_is_dumped_at_one_instant(
    start_server, play, postgres, postgres_url, tmp_path
):
    copy_url, dump = postgres.create_database(), tmp_path / "dump"

    def run(name, *arguments):
        subprocess.run([postgres.program(name), *arguments], check=True)

    first = partial(run, "pg_dump", "--format=custom", "--file", dump, postgres_url)
    then = partial(run, "pg_restore", "--dbname", copy_url, dump)
    await _play(play, start_server, restored, postgres_url, copy_url, first, then)


async def _backed_up(thread):
    await thread.wait()
    await thread.wait()


async def _restored(thread, run):
    await thread.interlude()
    return await thread.wire.subscribe(run.id, after=0)


@restored
async def a_finished_thread_and_long_term_memory_are_there(thread):
    before = await thread.start("remembers", "Milk")
    await thread.settled(before)
    await _backed_up(thread)
    await thread.settled(await thread.start("remembers", "Too late"))
    assert (await _restored(thread, before)).events == before.events
    assert (await thread.settled(await thread.start("remembers")))["answer"] == "Milk"


@restored
async def an_executing_run_is_recovered_as_after_a_crash(thread):
    run = await thread.start("story", until="middle")
    await _backed_up(thread)
    thread.release("middle")
    await thread.settled(run)
    run = await _restored(thread, run)
    await thread.settled(run)
    assert (answers(run), thread.count("opening")) == (STORY, 1)


@restored
async def an_approval_is_open_again_and_a_cursor_beyond_the_log_gets_a_snapshot(thread):
    before = await thread.start("careful", "pay")
    [asked] = await before.waiting()
    await _backed_up(thread)
    await thread.answer(asked, APPROVE)
    await thread.settled(before)
    await thread.interlude()
    run = await thread.wire.subscribe(before.id, after=before.seqs[-1])
    assert (len(run.all("snapshot")), still_open(run)) == (1, [asked])
    await thread.answer(asked, REJECT)
    await run.completed()
    assert thread.count("paid") == 1


@straddling
async def a_turn_between_the_copies_is_forgotten(thread):
    await thread.settled(await thread.start("chat", "Kept"))
    await thread.wait()
    await thread.settled(await thread.start("chat", "Lost"))
    await thread.wait()
    await thread.interlude()
    await thread.settled(await thread.start("chat", "Next"))
    assert (await thread.history())[::2] == ["Kept", "Next"]


@straddling
async def an_approval_between_the_copies_does_not_outvote_the_new_answer(thread):
    run = await thread.start("careful", "pay")
    [asked] = await run.waiting()
    await thread.wait()
    await thread.answer(asked, APPROVE)
    await thread.settled(run)
    await thread.wait()
    run = await _restored(thread, run)
    await thread.answer(asked, REJECT)
    await run.ended()
    assert thread.count("paid") == 1
