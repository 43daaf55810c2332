"""Holds whatever a server says to the committed `schema.json`."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

PROTOCOL = Path(__file__).parents[2] / "protocol"
SCHEMA = json.loads((PROTOCOL / "schema.json").read_text(encoding="utf-8"))

_ROOT = Draft202012Validator(SCHEMA)
# Choosing the variant by name is some twenty times quicker than trying every `oneOf`.
_ENVELOPES = {
    name: _ROOT.evolve(schema=variant)
    for kind in ("LoggedEvent", "UnloggedEvent")
    for variant in SCHEMA["$defs"][kind]["oneOf"]
    for name in variant["properties"]["event"]["enum"]
}


def strict_json(text):
    """Parse `text` as a browser would, without Python's NaN and Infinity."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def read_frame(text):
    """Return the envelopes of one frame, each checked."""
    frame = strict_json(text)
    assert isinstance(frame, list), f"a frame is an array, not {text[:200]}"
    assert frame, "a frame is never empty"
    return [check_envelope(envelope) for envelope in frame]


def check_envelope(envelope):
    assert envelope["event"] in _ENVELOPES, f"the schema has no such event: {envelope}"
    _ENVELOPES[envelope["event"]].validate(envelope)
    return envelope


def check_result(command, data):
    """Check the `data` of an `ack` against what that command promises."""
    _result(command).validate(data)
    return data


@cache
def _result(command):
    return _ROOT.evolve(schema=SCHEMA["$defs"]["Results"]["properties"][command])
