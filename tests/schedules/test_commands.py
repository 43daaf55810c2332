"""What Runwire's own commands show and change of schedules."""

GIVEN = {"messages": [{"role": "user", "content": "Hi"}]}


async def test_a_cron_is_listed_paused_resumed_and_deleted(database, server, sdk, open_wire):
    first, second = [
        await sdk.crons.create(graph, schedule="0 3 1 7 *", input=GIVEN)
        for graph in ("agent", "spy")
    ]
    wire = await open_wire(server)
    page = await wire.ask("list_crons", limit=1)
    [listed] = page["items"]
    assert (listed["cron_id"], listed["due_at"]) == (first["cron_id"], first["next_run_date"])
    rest = await wire.ask("list_crons", cursor=page["cursor"])
    assert rest == await wire.ask("list_crons", graph="spy")

    assert "due_at" not in await wire.ask("update_cron", cron_id=first["cron_id"], enabled=False)
    assert await sdk.crons.count(assistant_id="agent") == len(await sdk.crons.search(enabled=False))
    assert await wire.ask("update_cron", cron_id=first["cron_id"], enabled=True) == listed
    await wire.ask("delete_cron", cron_id=second["cron_id"])
    assert await wire.ask("list_crons") == {"items": [listed]}


async def test_a_delayed_run_has_its_time_until_it_joins_the_queue(
    server, sdk, open_wire, time_comes
):
    watch = await (await open_wire(server)).watch()
    run = await sdk.runs.create("t", "agent", input=GIVEN, after_seconds=3600)
    assert (await watch.sees(run["run_id"], "queued"))["due_at"] == run["created_at"]

    time_comes(server)
    assert "due_at" not in await watch.sees(run["run_id"], "completed")
