"""What a card keeps for an edit shows nobody a guarded value."""

import json

from runwire import NodePolicy, Policy
from tests.security.marked_agent import REFUNDS
from tests.security.tokens import mint
from tests.support import inbox
from tests.support.turns import settled


async def test_the_requester_gets_an_edits_target_and_nothing_else_of_it(
    serve_with_auth, open_wire, database
):
    graph, _ = inbox.asking([inbox.request("Pay", {"account": "A_MARK", "MARK_id": 2**60})])
    policy = Policy(nodes={"ask": NodePolicy(target="{account:mask}", required_scope=REFUNDS)})
    server = await serve_with_auth({"pay": graph}, policy={"pay": policy})
    alice = await open_wire(server, token=mint("alice"))
    rita = await open_wire(server, token=mint("rita", REFUNDS))
    run = await alice.start(message="Pay")
    [card] = await run.waiting()

    edit = inbox.edit("Pay", {"account": "E_MARK"})
    await rita.ask("resume", answers={card["approval_id"]: [edit]})

    snapshot = await settled(alice, run)
    assert snapshot["approvals"][0]["decision"]["target"] == "E***"
    assert "MARK" not in json.dumps([card, snapshot, await alice.ask("list_approvals")])
