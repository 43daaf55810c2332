"""The contract as JSON Schema.

`python -m runwire_protocol.schema > protocol/schema.json` writes the committed copy.
"""

import json
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from runwire_protocol.commands import COMMANDS
from runwire_protocol.envelopes import PROTOCOL_VERSION, LoggedEvent, UnloggedEvent
from runwire_protocol.lifecycle import TRANSITIONS
from runwire_protocol.uploads import Upload

_Schema = dict[str, Any]

_ID = {"type": ["string", "integer", "null"]}
_RUN_ID = {"type": "string"}
_SEQ = {"type": "integer", "minimum": 1}


@cache
def json_schema() -> _Schema:
    """Return a schema that validates a frame. `$defs` also has every command and result."""
    logged = [get_args(envelope) for envelope in get_args(LoggedEvent)]
    unlogged = [get_args(envelope) for envelope in get_args(UnloggedEvent)]
    types = [data for _, data in logged + unlogged]
    types += [kind for command in COMMANDS.values() for kind in (command, command.result)]
    types.append(Upload)
    schemas, shared = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in dict.fromkeys(types)]
    )

    def envelopes(pairs: list[tuple[Any, ...]], required: _Schema, optional: _Schema) -> _Schema:
        variants = (
            {"event": {"enum": list(get_args(names))}, **required, "data": ref(data)}
            for names, data in pairs
        )
        return {"oneOf": [_object(variant, optional) for variant in variants]}

    def ref(kind: Any) -> _Schema:
        return schemas[kind, "validation"]

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Frame",
        "description": f"One frame of the Runwire protocol, version {PROTOCOL_VERSION}.",
        "type": "array",
        "minItems": 1,
        "items": {"oneOf": [{"$ref": "#/$defs/LoggedEvent"}, {"$ref": "#/$defs/UnloggedEvent"}]},
        "$defs": {
            "LoggedEvent": envelopes(logged, {"run_id": _RUN_ID, "seq": _SEQ}, {}),
            "UnloggedEvent": envelopes(unlogged, {}, {"id": _ID, "run_id": _RUN_ID}),
            "Commands": _object({name: ref(c) for name, c in COMMANDS.items()}, {}),
            "Results": _object({name: ref(c.result) for name, c in COMMANDS.items()}, {}),
            **shared["$defs"],
        },
        "x-transitions": {status: sorted(after) for status, after in TRANSITIONS.items()},
    }


def _object(required: _Schema, optional: _Schema) -> _Schema:
    return {"type": "object", "properties": required | optional, "required": list(required)}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
