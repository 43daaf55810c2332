"""`kill -9` with runs in every state."""

import asyncio
import signal
import time
from datetime import datetime

from tests.recovery.fault_cases import APPROVE, STORY, Cases, cards, still_open
from tests.support.turns import answers, settled

killed = Cases()


async def test_nothing_is_lost_or_done_twice_after_a_kill(start_server, database, play, points):
    server = await start_server()

    async def restart():
        await server.kill()
        points.release_all()
        await server.start()

    await play(killed, server, restart)


@killed
async def a_cut_answer_is_retracted_and_given_again(thread):
    before = await thread.start("story", until="closing")
    await before.shows("Canned.The ")
    run = await thread.interlude(before)
    await thread.settled(run)
    assert answers(run) == STORY
    assert run.all("retract") == [{"message_id": before.all("token")[-1]["message_id"]}]
    assert [thread.count(point) for point in ("opening", "middle", "closing")] == [1, 1, 2]
    assert await thread.history() == ["Hi", *STORY]
    await thread.takes_another_turn()


@killed
async def a_subgraph_goes_on_from_its_own_checkpoint(thread):
    run = await thread.start("story", until="middle")
    await run.shows("Then came ")
    run = await thread.interlude(run)
    await thread.settled(run)
    assert answers(run) == STORY
    assert await thread.history() == ["Hi", *STORY]


@killed
async def a_cut_tool_is_not_run_again(thread):
    run = await thread.interlude(await thread.start("agent", "pay", until="paid"))
    await thread.lost(run)
    assert cards(run) == [("pay", "unknown")]
    assert "unknown whether the call took effect" in (await thread.history())[-1]
    await thread.takes_another_turn()
    assert thread.count("paid") == 1


@killed
async def a_cut_tool_that_is_safe_is_run_again(thread):
    run = await thread.interlude(await thread.start("agent", "look_up", until="looked up"))
    await thread.settled(run)
    assert (cards(run), thread.count("looked up")) == ([("look_up", "done")], 2)
    assert answers(run) == ["One moment.", "That is all."]


@killed
async def a_finished_tool_is_not_run_again(thread):
    run = await thread.interlude(await thread.start("agent", "pay", until="answering"))
    await thread.settled(run)
    assert (cards(run), thread.count("paid")) == ([("pay", "done")], 1)
    assert answers(run) == ["One moment.", "That is all."]


@killed
async def retrying_a_cut_payment_asks_for_approval_again(thread):
    thread.hold("paid")
    run = await thread.start("careful", "pay")
    await thread.answer(*await run.waiting(), APPROVE)
    await thread.reached("paid")
    run = await thread.interlude(run)
    await thread.lost(run)
    assert cards(run) == [("pay", "unknown")]

    retried = await thread.wire.start("retry", from_run_id=run.id)
    [again] = await retried.waiting()
    assert thread.count("paid") == 1
    await thread.answer(again, APPROVE)
    await thread.settled(retried)
    assert thread.count("paid") == 2


async def _cut_after_an_answer(thread, graph, point):
    thread.hold(point)
    run = await thread.start(graph)
    await thread.answer(*await run.waiting(), "yes")
    await thread.reached(point)
    return await thread.interlude(run)


async def _is_left_to_a_person(thread, point):
    run = await _cut_after_an_answer(thread, "asks", point)
    await thread.lost(run)
    retried = await thread.wire.start("retry", from_run_id=run.id)
    [again] = await retried.waiting()
    assert (again["value"], thread.count(point)) == ("Shall I?", 1)


@killed
async def a_node_cut_while_it_acts_on_its_answer_is_left_to_a_person(thread):
    await _is_left_to_a_person(thread, "answered")


@killed
async def so_is_the_node_after_one_that_only_asks(thread):
    await _is_left_to_a_person(thread, "acted")


@killed
async def a_safe_node_gets_its_recorded_answer_again(thread):
    run = await _cut_after_an_answer(thread, "asks_safely", "answered")
    await thread.settled(run)
    assert answers(run) == ["You said yes.", "Done."]
    assert len(run.all("interrupt")) == 1


@killed
async def an_open_approval_is_still_there(thread):
    before = await thread.start("careful", "pay")
    asked = await before.waiting()
    run = await thread.interlude(before)
    assert (run.events, still_open(run)) == (before.events, asked)
    await thread.answer(*asked, APPROVE)
    await thread.settled(run)
    assert thread.count("paid") == 1


@killed
async def the_first_answer_never_reaches_the_second_question(thread):
    run = await thread.start("twice")
    [first] = await run.waiting()
    await thread.answer(first, "this")
    [second] = await run.waiting()
    run = await thread.interlude(run)
    await thread.answer(first, "this")
    assert still_open(run) == [second]
    await thread.answer(second, "that")
    await thread.settled(run)
    assert answers(run) == ["this and that"]


@killed
async def a_breakpoint_holds(thread):
    run = await thread.start("story", interrupt_before=["closing"])
    [stop] = await run.waiting()
    run = await thread.interlude(run)
    assert (still_open(run), thread.count("closing")) == ([stop], 0)
    await thread.answer(stop, None)
    await thread.settled(run)
    assert answers(run) == STORY


@killed
async def queued_runs_keep_their_order(thread):
    runs = [await thread.start("chat", "1", until="opening")]
    runs += [await thread.start("chat", number, if_busy="enqueue") for number in "23"]
    await thread.interlude()
    for run in runs:
        await thread.settled(await thread.rejoin(run))
    assert (await thread.history())[::2] == ["1", "2", "3"]


@killed
async def a_deadline_is_kept(thread):
    run = await thread.start("deadline", "8")
    [asked] = await run.waiting()
    run = await thread.interlude(run)
    assert (await thread.settled(run, "cancelled"))["cancelled"]["reason"] == "approval_expired"
    assert time.time() >= datetime.fromisoformat(asked["expires_at"]).timestamp()


@killed
async def a_finished_run_can_be_joined_with_any_cursor(thread):
    run = await thread.start("chat")
    final = await thread.settled(run)
    await thread.interlude()
    for after in (None, 0, 2, final["seq"], final["seq"] + 9):
        joined = await thread.wire.subscribe(run.id, after)
        assert joined.all("synced") == [{"seq": final["seq"], "status": "completed"}]
        if after is None or after > final["seq"]:
            assert joined.snapshot == final
        else:
            assert joined.events == run.events[after:]


@killed
async def a_start_sent_again_is_the_same_run(thread):
    await thread.start("chat", until="opening", run_id="chosen")
    await thread.interlude()
    await thread.settled(await thread.start("chat", run_id="chosen"))
    assert await thread.history() == ["Hi", STORY[0]]


async def test_a_run_that_kills_its_process_is_given_three_attempts(
    start_server, open_wire, points
):
    server = await start_server()
    points.hold("fatal", "dying")
    run = await (await open_wire(server)).start(graph="dies", thread_id="fatal", message="Hi")
    points.release_all()
    for _ in range(3):
        assert await server.exited() == -signal.SIGKILL
        await server.launch()
    await server.healthy()

    wire = await open_wire(server)
    run = await wire.subscribe(run.id, after=0)
    error = (await settled(wire, run, "failed"))["error"]
    assert (error["code"], "3 times" in error["message"]) == ("worker_lost", True)
    assert (points.count("fatal", "dying"), answers(run)) == (3, STORY[:1])


async def test_events_that_a_kill_kept_from_the_log_are_made_from_the_checkpoint(
    start_server, database, stock, open_wire, points
):
    """One node's events are missing from the middle of its answer on, and the other's wholly."""
    server = await start_server(*stock)
    wire = await open_wire(server)
    points.hold("half", "opening")
    half = await wire.start(graph="story", thread_id="half", message="Hi")
    await half.shows("Once upon ")
    saved = points.count("half", "aput done")
    whole = await wire.start(graph="jams", thread_id="whole", message=database)
    await points.reached("whole", "aput done", saved + 1)
    points.release_all()
    await points.reached("half", "aput done", saved + 1)
    await asyncio.gather(server.kill(), wire.closed())
    assert half.text == "Once upon "

    await server.start()
    wire = await open_wire(server)
    for run, expected in ((half, STORY), (whole, ["Unlogged.", "The end."])):
        run = await wire.subscribe(run.id, after=0)
        await settled(wire, run)
        assert answers(run) == expected
    assert points.count("half", "opening") == 1
