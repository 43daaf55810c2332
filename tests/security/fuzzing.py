"""Requests made from a model's JSON Schema, and then spoilt here and there.

Most of a request fits its schema and names things that exist, so that it gets past validation. A
few of its parts are of the wrong type, at or past a limit, or huge.
"""

import json
import random
from functools import cache

from runwire_protocol import limits

AWKWARD = [
    *(None, True, False, 0, -1, 1.5, 2**31, 2**53 + 1, 2**63, 2**64, 1e308, [], {}, [[]], [None]),
    *("", " ", "\0", "\ud800", "😀", '"\\', "*", "a.b", "a:b|c", "%", "'; --", "$eq", "9" * 5000),
    *("__start__", "__end__", "__interrupt__", "messages", "0001-01-01T00:00:00+23:59"),
]


class Encoded(str):
    """JSON that is too large to encode for each request."""


def _list(item, count):
    return f"[{','.join([item] * count)}]"


def _object(count):
    return "{" + ",".join(f'"k{number}":0' for number in range(count)) + "}"


HUGE = [
    Encoded(text)
    for text in (
        *(_list(item, 2_000_000) for item in ("{}", "[]", '""', "0")),
        *(_list(item, 90_000) for item in ("{}", '"a"', str(2**60))),
        *(_list('"a"', limits.MAX_ITEMS + more) for more in (0, 1)),
        *map(_object, (limits.MAX_ITEMS, limits.MAX_ITEMS + 1, 90_000)),
        *("[" * depth + "]" * depth for depth in (90, 300, 100_000)),
        '{"a":' * 90 + "1" + "}" * 90,
        json.dumps("x" * 3_000_000),
        json.dumps('\\",[{' * 300_000),
        json.dumps({"k" * 1_000_000: 1}),
        json.dumps("[" * 900 + "]" * 900),
        "0." + "1" * 1_000_000,
    )
]


def encoded(value):
    if isinstance(value, Encoded):
        return value
    if isinstance(value, list):
        return f"[{','.join(map(encoded, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}:{encoded(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


@cache
def _schema_of(model):
    return model.model_json_schema()


class Fuzzer(random.Random):
    def made_for(self, model, known):
        """`known` has, by a field's name, values that the server will recognise."""
        self._known = known
        schema = _schema_of(model)
        self._definitions = schema.get("$defs", {})
        return self._spoilt(self._fitting(schema, ""), top=True)

    def _spoilt(self, value, top=False):
        if not top and self.random() < 0.06:
            return self.choice(HUGE if self.random() < 0.25 else AWKWARD)
        if isinstance(value, list):
            return [self._spoilt(item) for item in value]
        if isinstance(value, dict):
            spoilt = {key: self._spoilt(item) for key, item in value.items()}
            if self.random() < 0.03:
                spoilt[str(self.choice(AWKWARD))] = self.choice(AWKWARD)
            return spoilt
        return value

    def _fitting(self, schema, name):
        if name in self._known:
            return self.choice(self._known[name])
        if "$ref" in schema:
            return self._fitting(self._definitions[schema["$ref"].rpartition("/")[2]], name)
        if "anyOf" in schema:
            choices = [each for each in schema["anyOf"] if each.get("type") != "null"]
            return self._fitting(self.choice(choices), name)
        if "enum" in schema or "const" in schema:
            return self.choice(schema.get("enum") or [schema["const"]])
        if "x-maxMessages" in schema:
            return {"messages": [self._message() for _ in range(self.randrange(3))]}
        match schema.get("type"):
            case "object" if "properties" in schema:
                return {
                    key: self._fitting(field, key)
                    for key, field in schema["properties"].items()
                    if key in schema.get("required", ())
                    or self.random() < (0.8 if key in ("input", "values", "command") else 0.2)
                }
            case "object":
                return {self.choice("abc"): self._any() for _ in range(self.randrange(3))}
            case "array":
                count = min(self.randrange(1, 3), schema["maxItems"])
                return [self._fitting(schema["items"], f"{name}[]") for _ in range(count)]
            case "string":
                return self.choice("abc")
            case "integer" | "number":
                return self.choice([1, schema.get("minimum", 1), schema.get("maximum", 1)])
            case "boolean":
                return self.random() < 0.5
        return self._any()

    def _any(self):
        return self.choice([*AWKWARD, {"$gt": 1}, {"a": ["b"]}, self._message()])

    def _message(self):
        arguments = self.choice(['{"a": 1}', '{"a": NaN}', '{"a": "\\ud800"}', f'{{"a": {2**70}}}'])
        call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
        block = self.choice(
            [
                {"type": "text", "text": "Hi", "annotations": [{"type": "citation"}]},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
                {"type": "image", "source_type": "base64", "data": "AA", "mime_type": "image/png"},
                {"type": "file", "file": {"file_data": "data:a/b;base64,AA", "filename": "a"}},
                {"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}},
                {"type": "document", "source": {"type": "text", "data": "Hi"}},
                {"type": "non_standard", "value": {"type": "thinking"}},
            ]
        )
        envelope = {"lc": 1, "type": "constructor", "id": ["HumanMessage"]}
        return self.choice(
            [
                "Hi",
                ["user", "Hi"],
                *[{"role": "user", "content": [block], "id": "m", "name": "ann"}] * 3,
                {
                    "type": "ai",
                    "content": [block],
                    "response_metadata": {"model_provider": "openai"},
                },
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"type": "ai", "content": "", "additional_kwargs": {"tool_calls": [call]}},
                {"type": "tool", "content": "Done", "tool_call_id": "c", "artifact": {"a": 1}},
                {"type": "remove", "content": "", "id": "m"},
                {**envelope, "kwargs": {"content": "Hi"}},
            ]
        )
