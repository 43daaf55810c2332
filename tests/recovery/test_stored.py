"""Databases that earlier versions wrote still open, read the same, and go on."""

import json
from pathlib import Path

import pytest

from runwire.store import migrations
from tests.recovery.fault_cases import APPROVE
from tests.recovery.stored.make import RECEIPT, read_whole, restore, server_in
from tests.support.turns import settled, turn

STORED = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/read.json"))


def _as_known(now, then):
    """Leave out the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: _as_known(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(_as_known, now, then))
    return now


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def read_then(request, tmp_path):
    restore(request.param, tmp_path)
    return json.loads((request.param / "read.json").read_text())


def test_the_newest_format_is_stored_with_something_of_every_kind():
    versions = Path(migrations.__file__).with_name("versions").glob("[0-9]*.py")
    assert STORED[-1].name == max(versions).name[:4]
    read = json.loads((STORED[-1] / "read.json").read_text())
    assert read["uploads"] == [RECEIPT.hex()]
    assert [thread["title"] for thread in read["search"]["items"]] == ["Paperwork"]
    assert [used["total_tokens"] for used in read["get_usage"]["items"]] == [24]
    assert [version["name"] for version in read["versions"][0]] == ["Clerk", "Trainee"]
    assert [cron["schedule"] for cron in read["crons"]] == ["0 9 * * 1"]
    assert "first_token_ms" in read["stats"]["total"]
    [failure] = read["failures"]
    assert [run["status"] for run in failure["found"]] == ["failed"]
    assert "edits" in failure["replayed"]["runs"][-1]
    assert all("stages" in node for node in read["finished"]["branches"][0]["runs"][0]["nodes"])


async def test_a_stored_database_is_read_whole_and_goes_on(read_then, tmp_path, stack, open_wire):
    server = server_in(tmp_path)
    stack.push_async_callback(server.stop)
    await server.start()
    wire = await open_wire(server)
    assert _as_known(await read_whole(wire), read_then) == read_then

    [waiting] = read_then["waiting"]["runs"]
    run = await wire.subscribe(waiting["run_id"], after=0)
    [asked] = await run.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: APPROVE})
    assert (await settled(wire, run))["answer"] == "You said: refunded A1"

    await turn(wire, "More?", thread_id="branched")
    messages = (await wire.ask("get_state", thread_id="branched"))["values"]["messages"]
    assert [message["content"] for message in messages[::2]] == ["Coffee?", "More?"]


async def test_a_stored_replay_is_repeated_and_a_stored_card_is_worded_again(
    tmp_path, stack, open_wire
):
    restore(Path(__file__).with_name("stored") / "0013", tmp_path)
    server = server_in(tmp_path)
    stack.push_async_callback(server.stop)
    await server.start()
    wire = await open_wire(server)

    replay = (await wire.ask("get_thread", thread_id="replayed"))["runs"][-1]
    again = await wire.start("fork", from_run_id=replay["run_id"])
    assert (await settled(wire, again))["answer"] == "Done."

    [asked] = (await wire.ask("list_approvals", status="open"))["items"]
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order": "B2"}}}
    await wire.ask("resume", answers={asked["approval_id"]: {"decisions": [edit]}})
    [decided] = (await wire.ask("list_approvals", status="decided"))["items"]
    assert (decided["target"], decided["decision"]["target"]) == ("Order A1", "Order B2")
