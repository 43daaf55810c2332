"""Checking a client's value against a JSON Schema that a graph supplied.

Two libraries share the work. `jsonschema` can list a value's first faults, but takes seconds over
a large table, and far longer over `uniqueItems` or an unlucky `pattern`. `jsonschema_rs` says in
milliseconds whether a value fits, but builds all of its faults at once. So that one decides, and
the other has a moment to say why.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

_MAX_FAULTS = 20
_MAX_SECONDS = 0.05

_CHECKER = FormatChecker(
    ["date", "email", "idn-email", "idn-hostname", "ipv4", "ipv6", "regex", "uuid"]
)
"""`jsonschema` would judge more formats, but only where a project happens to have some package."""
_FORMATS: dict[str, Callable[[str], bool]] = {
    name: partial(_CHECKER.conforms, format=name)
    for name in (
        *("date", "date-time", "duration", "time", "regex", "uuid", "ipv4", "ipv6"),
        *("email", "idn-email", "hostname", "idn-hostname"),
        *("uri", "uri-reference", "uri-template", "iri", "iri-reference"),
        *("json-pointer", "relative-json-pointer"),
    )
}
"""So that both libraries judge a format alike."""
_COSTLY = {"uniqueItems": "has non-unique elements", "pattern": "does not match {!r}"}


class _OutOfTime(Exception):
    pass


def faults(schema: Mapping[str, Any], value: Any) -> dict[str, str]:
    """What is wrong with `value`, by dotted path. The path "" is the value as a whole."""
    schema = {keyword: rule for keyword, rule in schema.items() if keyword != "$schema"}
    if _fits(schema, value):
        return {}
    found: dict[str, str] = {}
    try:
        for error in islice(_errors(schema, value), _MAX_FAULTS):
            found.update(_describe(error))
    except Unresolvable as error:
        return {"": f"cannot be checked: its schema refers to {error.ref}, which it does not hold"}
    except (_OutOfTime, RecursionError):
        return found or {"": "does not fit its schema, and is too large to say where"}
    return found


def _fits(schema: dict[str, Any], value: Any) -> bool | None:
    """None if `jsonschema_rs` cannot read the schema, as with a pattern in Python's own dialect."""
    try:
        validator = jsonschema_rs.Draft202012Validator(
            schema, formats=_FORMATS, validate_formats=True, retriever=_never_fetch
        )
        return validator.is_valid(value)
    except ValueError:
        return None


def _never_fetch(address: str) -> NoReturn:
    raise LookupError(address)


def _errors(schema: dict[str, Any], value: Any) -> Iterator[ValidationError]:
    """Raises `_OutOfTime`."""
    deadline = time.thread_time() + _MAX_SECONDS

    def check(keyword: str, validator: Any, rule: Any, given: Any, within: Any) -> Any:
        if time.thread_time() > deadline:
            raise _OutOfTime
        fits = _fits({keyword: rule}, given) if keyword in _COSTLY else None
        if fits is None:
            return Draft202012Validator.VALIDATORS[keyword](validator, rule, given, within)
        return [] if fits else [ValidationError(_COSTLY[keyword].format(rule))]

    checks = {keyword: partial(check, keyword) for keyword in Draft202012Validator.VALIDATORS}
    kind = validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]
    # An empty registry, so that a `$ref` is never fetched.
    validator = kind(schema, registry=Registry(), format_checker=_CHECKER)
    errors: Iterator[ValidationError] = validator.iter_errors(value)
    return errors


def is_schema(schema: Mapping[str, Any]) -> bool:
    try:
        Draft202012Validator.check_schema(dict(schema))
    except SchemaError:
        return False
    return True


def _describe(error: ValidationError) -> Iterator[tuple[str, str]]:
    def at(*more: str) -> str:
        return ".".join([*map(str, error.absolute_path), *more])[:200]

    rule: Any = error.validator_value
    given: Any = error.instance
    schema: Any = error.schema
    if error.validator == "required":
        yield from ((at(key), "is required") for key in rule if key not in given)
    elif error.validator == "additionalProperties":
        extra = islice(given.keys() - schema.get("properties", {}).keys(), _MAX_FAULTS)
        yield from ((at(key), "is not a field here") for key in extra)
    else:
        # The library's own message begins with the value, which may be megabytes long.
        yield at(), error.message.removeprefix(repr(given)).strip()[:300]
