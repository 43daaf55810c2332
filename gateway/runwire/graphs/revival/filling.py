"""Making an object of a library's class from its stored fields, without running the class's code.

Some constructors do a great deal: that of `HuggingFaceEmbeddings` downloads a model, and can be
told to run the code that comes with it. What is stored has been through the constructor once, so
data needs no second pass. It is set as it is, much as unpickling would.
"""

import dataclasses
from functools import lru_cache, partial
from typing import Any, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import CoreSchema, PydanticUndefined, SchemaValidator, core_schema

_HARMLESS = (
    "pydantic.",
    "langchain_core.messages.",
    "langchain_core.documents.",
    "langchain_core.outputs.",
)
"""The modules whose validators only look at data, except for that of pydantic's `ImportString`."""
_FUNCTIONS = ("function-before", "function-after", "function-wrap", "function-plain")
_NOT_FOR_VALIDATION = ("default", "metadata", "serialization")


def filled_dataclass(cls: type, values: dict[str, Any]) -> object:
    made: object = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in values:
            value = values[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            value = field.default
        else:
            raise TypeError(f"{field.name} is missing")
        object.__setattr__(made, field.name, value)
    return made


def filled_model(cls: type[BaseModel], dumped: Any) -> object:
    """A dump has dicts in place of inner models, so it takes pydantic to put those back."""
    try:
        return _validator(cls).validate_python(dumped, by_name=True)
    except ValidationError:
        return _model(cls, {"root": dumped} if cls.__pydantic_root_model__ else dumped)


@lru_cache(256)
def _validator(cls: type[BaseModel]) -> SchemaValidator:
    cls.model_rebuild(raise_errors=False)  # A library may put this off until first use.
    return SchemaValidator(_without_code(cls.__pydantic_core_schema__))


def _without_code(schema: Any) -> Any:
    """A copy of a core schema, or of any part of one, that calls none of a library's functions."""
    if type(schema) in (list, tuple):
        return type(schema)(map(_without_code, schema))
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    kept = _NOT_FOR_VALIDATION if isinstance(kind, str) else ()  # Else the keys name fields.
    copy = {key: part if key in kept else _without_code(part) for key, part in schema.items()}
    if kind in ("model", "dataclass"):
        replacement = _filling(copy)
    elif kind in _FUNCTIONS and not _is_harmless(copy["function"]):
        replacement = copy.get("schema", core_schema.any_schema())
    else:
        return copy
    return {**replacement, "ref": copy["ref"]} if "ref" in copy else replacement


def _is_harmless(validator: dict[str, Any]) -> bool:
    function = validator["function"]
    function = getattr(function, "func", function)  # Of a `partial`.
    module = getattr(function, "__module__", None) or ""
    return module.startswith(_HARMLESS) and getattr(function, "__name__", "") != "import_string"


def _filling(schema: dict[str, Any]) -> CoreSchema:
    """Check the fields as `schema` does, but make the object here."""
    fields = schema["schema"]
    if fields["type"] == "model-fields":
        extra = schema.get("config", {}).get("extra_fields_behavior", "ignore")
        fields = {"extra_behavior": extra, **fields}
    return core_schema.no_info_after_validator_function(partial(_filled, schema["cls"]), fields)


def _filled(cls: type, checked: Any) -> object:
    if not issubclass(cls, BaseModel):
        return filled_dataclass(cls, checked[0])
    if cls.__pydantic_root_model__:
        return _model(cls, {"root": checked})
    values, extra, _ = checked
    return _model(cls, values | (extra or {}))


def _model(cls: type[BaseModel], values: dict[str, Any]) -> BaseModel:
    private = {}
    for name, attribute in cls.__private_attributes__.items():
        if attribute.default_factory:
            private[name] = cast(Any, attribute.default_factory)()
        elif attribute.default is not PydanticUndefined:
            private[name] = attribute.default
    extra = {name: value for name, value in values.items() if name not in cls.model_fields}
    made = object.__new__(cls)
    state = {
        "__dict__": {name: value for name, value in values.items() if name not in extra},
        "__pydantic_fields_set__": set(values),
        "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": private if cls.__private_attributes__ else None,
    }
    BaseModel.__setstate__(made, state)
    return made
