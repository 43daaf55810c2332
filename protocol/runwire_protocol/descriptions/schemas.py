"""The schemas that both documents are made of."""

import re
from inspect import getdoc
from typing import Any, get_args

from pydantic import TypeAdapter

from runwire_protocol import commands
from runwire_protocol.envelopes import LoggedEvent, UnloggedEvent
from runwire_protocol.schema import json_schema

Json = dict[str, Any]

BEARER = {
    "type": "http",
    "scheme": "bearer",
    "description": "A project's own auth may read other headers.",
}
TICKET = "From `POST /tickets`, for a client that can set no header."
TRACEPARENT = {
    "type": "string",
    "description": "The W3C trace to continue. One that is not valid is ignored.",
}

_HERE = "#/components/schemas/"
_ID = {"type": ["string", "integer", "null"], "maxLength": 200}


def ref(name: str) -> Json:
    return {"$ref": _HERE + name}


def title_of(name: str) -> str:
    """`get_run` as `GetRun`."""
    return name.title().replace("_", "")


def summary_of(model: type) -> str:
    return (getdoc(model) or "").partition("\n")[0]


def event_names(envelopes: object) -> list[str]:
    return [name for each in get_args(envelopes) for name in get_args(get_args(each)[0])]


class Schemas:
    """A document's named schemas: the models', and one for each whole command and envelope."""

    def __init__(self, *more_models: type) -> None:
        contract = json_schema()["$defs"]
        _, more = TypeAdapter.json_schemas(
            [(model, "validation", TypeAdapter(model)) for model in more_models]
        )
        self._all: Json = _moved(more.get("$defs", {}) | contract)
        for union in ("LoggedEvent", "UnloggedEvent"):
            for variant in self._all[union]["oneOf"]:
                for name in variant["properties"]["event"]["enum"]:
                    fields = variant["properties"] | {"event": _constant(name)}
                    self.add(f"{title_of(name)}Event", variant | {"properties": fields})
        names = event_names(LoggedEvent | UnloggedEvent)
        self.add("Envelope", {"oneOf": [ref(f"{title_of(name)}Event") for name in names]})
        self.add("Frame", {"type": "array", "minItems": 1, "items": ref("Envelope")})
        for name, command in commands.COMMANDS.items():
            self.add(f"{title_of(name)}Command", self._whole(command))

    def __getitem__(self, name: str) -> Json:
        schema: Json = self._all[name]
        return schema

    def add(self, name: str, schema: Json) -> Json:
        assert name not in self._all, f"two schemas are called {name}"
        self._all[name] = schema
        return ref(name)

    def result_of(self, command: str) -> Json:
        schema: Json = self["Results"]["properties"][command]
        return schema

    def used_by(self, document: Json) -> Json:
        """Those that it refers to, however indirectly, so that a generator makes no others."""
        found: Json = {}
        pending = [document]
        while pending:
            for name in set(re.findall(rf"{_HERE}(\w+)", str(pending.pop()))) - found.keys():
                found[name] = self[name]
                pending.append(found[name])
        return dict(sorted(found.items()))

    def _whole(self, command: type[commands.Command]) -> Json:
        has_required_fields = "required" in self[command.__name__]
        return {
            "description": summary_of(command),
            "type": "object",
            "properties": {
                "id": _ID,
                "command": _constant(command.name),
                "data": ref(command.__name__),
                "traceparent": TRACEPARENT,
            },
            "required": ["command", "data"] if has_required_fields else ["command"],
            "additionalProperties": False,
        }


def _constant(text: str) -> Json:
    return {"type": "string", "const": text}


def _moved(schema: Any) -> Any:
    """A copy whose references lead to a document's components."""
    if isinstance(schema, dict):
        return {key: _moved(value) for key, value in schema.items()}
    if isinstance(schema, list):
        return [_moved(item) for item in schema]
    return schema.replace("#/$defs/", _HERE) if isinstance(schema, str) else schema
