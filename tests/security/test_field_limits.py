"""Every field has a limit, and a command is measured rightly before it is parsed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwire import json_text
from runwire.json_text import command_id_in, outline_of
from runwire.langgraph_api import assistant_models, models, store_models
from runwire.langgraph_api.crons import models as cron_models
from runwire.langgraph_api.routes import channel_methods
from runwire_protocol import commands

MODELS = {
    kind
    for module in (channel_methods, commands, models, store_models, assistant_models, cron_models)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, commands.Command)
}
LIMITED_WHOLE = {"x-limitedBy", "x-maxBytes", "enum", "const", "$ref"}

texts = st.text(alphabet='"\\,:[]{} \nid😀', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts | st.just("id"), inner),
    max_leaves=12,
)


def unlimited(schema, path):
    """The paths of the strings, lists and objects that a JSON Schema puts no limit on."""
    if schema.keys() & LIMITED_WHOLE or schema.get("format") == "date-time":
        return
    for choice in schema.get("anyOf", ()):
        yield from unlimited(choice, path)
    match schema.get("type"):
        case "string" if "maxLength" not in schema:
            yield path
        case "array":
            if "maxItems" not in schema:
                yield path
            yield from unlimited(schema["items"], f"{path}[]")
        case "object" if "properties" in schema:  # A model, which counts its keys.
            for name, field in schema["properties"].items():
                yield from unlimited(field, f"{path}.{name}")
        case "object":
            if "maxProperties" not in schema or "propertyNames" not in schema:
                yield path
            others = schema.get("additionalProperties")
            any_key = {"": others if isinstance(others, dict) else {}}
            for value in schema.get("patternProperties", any_key).values():
                yield from unlimited(value, f"{path}.*")
        case None if "anyOf" not in schema:
            yield path


def test_every_string_list_and_object_of_every_request_has_a_limit():
    found = set()
    for model in MODELS:
        schema = model.model_json_schema()
        for name, each in {model.__name__: schema, **schema.get("$defs", {})}.items():
            found.update(unlimited(each, name))
    assert found == set()


@pytest.mark.parametrize("kind", [str, list[int], dict[str, int], object, list[str] | None])
def test_a_field_with_no_limit_would_be_found(kind):
    class Careless(commands.Command):
        field: kind

    assert list(unlimited(Careless.model_json_schema(), ""))


def test_every_request_counts_its_keys_before_it_looks_at_them():
    for model in MODELS:
        with pytest.raises(commands.Refusal, match="at most 1,000 keys"):
            model.parse({f"k{number}": 0 for number in range(1001)})


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inner))


@given(values, st.sampled_from([None, 1]), st.booleans(), st.integers(1, 9))
def test_values_are_counted_exactly_whatever_the_strings_hold(value, indent, ascii_only, step):
    text = json.dumps(value, indent=indent, ensure_ascii=ascii_only).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_SLICE_BYTES", step)
        assert outline_of(text, count(value)).values == count(value)
        assert outline_of(text, count(value) - 1).values >= count(value)


@given(values, st.permutations(["id", "command", "data"]), st.integers(0, 9) | texts)
def test_a_commands_id_is_found_before_or_after_its_data(data, order, command_id):
    members = {"id": command_id, "command": "start", "data": {"id": "inner", "a": data}}
    text = json.dumps({key: members[key] for key in order})
    assert command_id_in(text.encode()) == command_id
    del members["id"]
    assert command_id_in(json.dumps(members).encode()) is None
