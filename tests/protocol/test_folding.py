"""Laws of the fold, on logs where few ids collide in every possible way."""

import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from runwire_protocol import Fold, fold
from tests.support.contract import check_result

ids = st.sampled_from("ab")
texts = st.sampled_from(["", "x", "yz ", "\0\n"])
times = st.sampled_from(["2026-03-01T09:00:01Z", "2026-03-01T09:00:02Z"])
props = st.dictionaries(ids, st.integers(0, 2))


def event(name, optional=None, /, **required):
    fields = {k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in required.items()}
    return st.tuples(st.just(name), st.fixed_dictionaries(fields, optional=optional))


happenings = st.one_of(
    event("token", message_id=ids, node=ids, text=texts),
    event("reasoning", {"text": texts}, message_id=ids, node=ids, stage=ids),
    event("message", message_id=ids, node=ids, role="assistant", text=texts),
    event("retract", {"message_id": ids, "call_id": ids, "ui_id": ids}),
    event("retract", message_id=ids, replaced_by=ids),
    event("tool", call_id=ids, name=ids, status=st.sampled_from(["running", "done"]), summary=""),
    event("ui", {"merge": st.booleans(), "message_id": ids}, ui_id=ids, name=ids, props=props),
    event("node", node=ids, task_id=ids, status=st.sampled_from(["started", "done"])),
    event("progress", {"step": st.integers(0, 2)}),
    event("state", {"plan": props, "draft": texts}),
    event("interrupt", approval_id=ids, kind="value", value=props, next=[]),
    event("decision", approval_id=ids, outcome="answered", at=times),
    event("status", {"parent_run_id": ids}, status="running", at=times),
    event("values", value=props),
)
endings = st.one_of(
    event("done", {"output": props}, ok=True, thread_id="t", answer=texts, checkpoint_id="c"),
    event("error", code="timeout", message="Too slow.", retryable=True, trace_id="f00d"),
    event("cancelled", {"at": times}, reason="requested"),
)


@st.composite
def logs(draw):
    created = ("created", {"thread_id": "t", "graph": "g", "at": "2026-03-01T09:00:00Z"})
    middle = draw(st.lists(happenings, min_size=8, max_size=30))
    events = [created, *middle, *draw(st.lists(endings, max_size=1))]
    return [
        {"event": name, "run_id": "r", "seq": seq, "data": data}
        for seq, (name, data) in enumerate(events, 1)
    ]


@given(logs())
def test_a_snapshot_plus_the_later_events_equals_the_fold_of_all_events(log):
    whole = fold(log)
    for cut in range(1, len(log) + 1):
        stored = json.loads(json.dumps(fold(log[:cut])))
        assert fold(log[cut:], stored) == whole
        assert fold(log, stored) == whole, "events that the snapshot holds were applied again"


@given(logs())
def test_a_snapshot_that_was_handed_out_never_changes_and_neither_do_the_events(log):
    original = copy.deepcopy(log)
    folding, handed_out = Fold(), []
    for envelope in log:
        folding.apply(envelope)
        handed_out.append(folding.snapshot())
    fold(log, handed_out[len(log) // 2])

    assert log == original
    assert handed_out == [fold(original[:end]) for end in range(1, len(log) + 1)]


@given(logs())
def test_a_snapshot_keeps_to_the_schema_with_its_lists_in_order_of_appearance(log):
    snapshot = check_result("get_run", fold(log))
    assert snapshot["seq"] == len(log)
    for name in ("messages", "tools", "ui", "approvals", "nodes"):
        seqs = [item["seq"] for item in snapshot[name]]
        assert seqs == sorted(set(seqs))
