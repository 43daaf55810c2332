"""Reading an OpenAPI or an AsyncAPI document."""

from functools import reduce

from jsonschema_rs import Draft202012Validator


def followed(document, part):
    """What a `$ref` leads to in the end."""
    while "$ref" in part:
        part = reduce(dict.__getitem__, part["$ref"].split("/")[1:], document)
    return part


def validator(document, schema):
    return Draft202012Validator({"components": document["components"], "allOf": [schema]})
