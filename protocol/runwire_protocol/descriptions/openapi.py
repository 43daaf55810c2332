"""Runwire's own HTTP routes as OpenAPI 3.1. A test fails if a route is missing from it."""

from collections.abc import Sequence
from functools import cache
from typing import get_args

from runwire_protocol import commands, replies
from runwire_protocol.descriptions.schemas import (
    BEARER,
    TICKET,
    TRACEPARENT,
    Json,
    Schemas,
    ref,
    title_of,
)
from runwire_protocol.envelopes import PROTOCOL_VERSION
from runwire_protocol.errors import HTTP_STATUS
from runwire_protocol.uploads import NewUpload, Upload

_ABOUT = """\
Runwire's own HTTP routes. `asyncapi.json` has the socket, and the events that the streams carry. \
Ignore fields that you don't know.

A refusal's `code` gives its status: {statuses}.\
"""
_MODELS = (
    *(commands.ResumeOne, commands.TicketRequest, NewUpload, Upload),
    *(replies.Refused, replies.Healthy, replies.Ticket, replies.Reviewed),
    *get_args(replies.TurnOutcome),
)
_SOCKET_ONLY = {"auth", "subscribe", "unsubscribe", "watch", "unwatch"}

_TEXT = {"type": "string"}
_SECONDS = {"type": "integer", "minimum": 1, "maximum": 9999}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_STREAM = {"text/event-stream": {"schema": _TEXT}}
_PUBLIC: list[Json] = []
_BY_TOKEN: list[Json] = [{"bearer": []}]
_BY_TICKET_TOO: list[Json] = [*_BY_TOKEN, {"ticket": []}]


@cache
def openapi(*, auth: bool = True) -> Json:
    """Without `auth`, no operation asks for credentials."""
    schemas = Schemas(*_MODELS)
    routes = _commands(schemas) | _turns(schemas) | _streams(schemas) | _files(schemas)
    routes |= _chat_apis() | _service()
    paths: dict[str, Json] = {}
    for route, operation in routes.items():
        method, path = route.split()
        paths.setdefault(path, {})[method.lower()] = operation
        if not auth:
            operation["security"] = _PUBLIC
    statuses = ", ".join(f"`{code}` {status}" for code, status in HTTP_STATUS.items())
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Runwire",
            "version": str(PROTOCOL_VERSION),
            "description": _ABOUT.format(statuses=statuses),
        },
        # Beside this document, under whatever prefix a project or a proxy has put it.
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {
            "schemas": schemas.used_by(paths),
            "securitySchemes": {
                "bearer": BEARER,
                "ticket": {
                    "type": "apiKey",
                    "in": "query",
                    "name": "ticket",
                    "description": TICKET,
                },
            },
        },
    }


def _commands(schemas: Schemas) -> dict[str, Json]:
    whole = {
        name: ref(f"{title_of(name)}Command")
        for name in commands.COMMANDS
        if name not in _SOCKET_ONLY
    }
    mapping = {name: schema["$ref"] for name, schema in whole.items()}
    command = {
        "oneOf": list(whole.values()),
        "discriminator": {"propertyName": "command", "mapping": mapping},
    }
    # A generated client takes the first result that fits, so those that ask for more come first.
    results = sorted(
        dict.fromkeys(commands.COMMANDS[name].result.__name__ for name in whole),
        key=lambda name: -len(schemas[name].get("required", ())),
    )
    data = {
        "anyOf": [ref(name) for name in results],
        "x-results": {name: schemas.result_of(name) for name in whole},
    }
    ack = schemas["AckEvent"] | {"properties": schemas["AckEvent"]["properties"] | {"data": data}}
    return {
        "POST /commands": _operation(
            "send_command",
            "Do one command, as on the socket.",
            {200: _reply("The `ack`, with that command's result.", schemas.add("Ack", ack))},
            body=_json(schemas.add("Command", command)),
            refusal={"oneOf": [ref("NackEvent"), ref("Refused")]},
        ),
        "GET /runs/{run_id}": _operation(
            "get_run",
            "Read a run's snapshot.",
            {200: _reply("The run as it stands.", schemas.result_of("get_run"))},
            _fields(schemas["GetRun"], place="path"),
        ),
        "GET /history": _operation(
            "get_history",
            "Read a thread's checkpoints.",
            {200: _reply("One page.", schemas.result_of("get_history"))},
            _fields(schemas["GetHistory"]),
        ),
        "POST /tickets": _operation(
            "create_ticket",
            "Get a short-lived credential for a URL.",
            {200: _reply("The ticket.", ref("Ticket"))},
            body=_json(ref("TicketRequest")),
        ),
    }


def _turns(schemas: Schemas) -> dict[str, Json]:
    outcomes = [ref(outcome.__name__) for outcome in get_args(replies.TurnOutcome)]
    about = "The run at its next pause or its end. Accept `text/event-stream` for its events."
    turn = schemas["Start"] | {
        "title": "ChatRequest",
        "description": "The fields of `start`. With no `message` or `input`, others are the input.",
        "additionalProperties": True,
    }
    return {
        "POST /chat": _operation(
            "chat",
            "Start a run, and wait for it.",
            {200: _reply(about, {"oneOf": outcomes}, _STREAM)},
            body=_json(schemas.add("ChatRequest", turn)),
        ),
        "POST /resume": _operation(
            "resume",
            "Answer an approval, and wait for its run.",
            {200: _reply(about, {"anyOf": [*outcomes, ref("Reviewed")]}, _STREAM)},
            body=_json(ref("ResumeOne")),
        ),
    }


def _streams(schemas: Schemas) -> dict[str, Json]:
    named: dict[int, Json] = {
        200: {"description": "The run's events, by their names.", "content": _STREAM},
        204: {"description": "You have had all of them."},
    }
    last_event = _parameter("Last-Event-ID", "header", _TEXT, "Goes on after that event.")
    return {
        "GET /ws": _operation(
            "open_socket",
            "Open the WebSocket.",
            {101: {"description": "It begins with `hello`."}},
            security=[*_BY_TOKEN, {}],
        ),
        "GET /events": _operation(
            "stream_frames",
            "Follow many runs, and a watch.",
            {200: {"description": "A frame in each message.", "content": _STREAM}},
            [
                _parameter("run", "query", {"type": "array", "items": _TEXT}, "`<run_id>[:<seq>]`"),
                _parameter("watch", "query", {"type": "boolean"}, "Also watch, with the filters."),
                *_fields(schemas["Watch"]),
                _parameter("heartbeat", "query", _SECONDS, "Ping this often, if that is sooner."),
                _parameter("cursor", "query", _TEXT, "As `Last-Event-ID`."),
                last_event,
            ],
            security=_BY_TICKET_TOO,
        ),
        "GET /runs/{run_id}/events": _operation(
            "stream_run",
            "Follow one run.",
            named,
            [
                *_fields(schemas["Subscribe"], "run_id", place="path"),
                *_fields(schemas["Subscribe"], "after"),
                last_event,
            ],
            security=_BY_TICKET_TOO,
        ),
        "GET /chat": _operation(
            "stream_chat",
            "Start a run, and follow it. You must accept `text/event-stream`.",
            named,
            [
                _parameter("message", "query", _TEXT | {"minLength": 1}, "What the person says."),
                *_fields(schemas["Start"], "thread_id", "graph", "run_id"),
                last_event,
            ],
            security=_BY_TICKET_TOO,
        ),
    }


def _files(schemas: Schemas) -> dict[str, Json]:
    file = {"application/octet-stream": _BYTES, "*/*": _BYTES}
    return {
        "POST /uploads": _operation(
            "upload",
            "Store a file, which is the whole body, under its own `Content-Type`.",
            {200: _reply("The block that names it in a message.", ref("Upload"))},
            _fields(schemas["NewUpload"]),
            body=file,
        ),
        "GET /uploads/{upload_id}": _operation(
            "download",
            "Read a file.",
            {
                200: {"description": "The file.", "content": file},
                206: {"description": "The range that was asked for.", "content": file},
                304: {"description": "Your copy is the file."},
                416: {"description": "The file ends before that range."},
            },
            [
                _parameter("upload_id", "path", _TEXT, "From `POST /uploads`.")
                | {"required": True},
                _parameter("Range", "header", _TEXT, "One range of bytes."),
                _parameter("If-None-Match", "header", _TEXT, "The `ETag` of your copy."),
            ],
            security=_BY_TICKET_TOO,
        ),
    }


def _chat_apis() -> dict[str, Json]:
    """Their bodies and events are those protocols' own, so only what is required is stated."""

    def in_path(name: str, description: str) -> Json:
        return _parameter(name, "path", _TEXT, description) | {"required": True}

    def having(*texts: str) -> Json:
        properties = dict.fromkeys(texts, _TEXT) | {"messages": messages}
        return _json({"type": "object", "properties": properties, "required": [*properties]})

    messages = {"type": "array", "items": {"type": "object"}}
    graph = in_path("graph", "A graph that takes messages.")
    thread = [graph, in_path("thread_id", "One that you cannot read counts as empty.")]
    version = _parameter("version", "query", _TEXT, "`7` lets the stream use `reset-step`.")
    events: dict[int, Json] = {200: {"description": "That protocol's events.", "content": _STREAM}}
    run_input = having("threadId", "runId")
    routes = {
        "POST /ag-ui/{graph}": _operation(
            "ag_ui_run", "Take an AG-UI `RunAgentInput`.", events, [graph], body=run_input
        ),
        "POST /ag-ui/{graph}/connect": _operation(
            "ag_ui_connect", "Load a thread, and rejoin its run.", events, [graph], body=run_input
        ),
        "POST /ai-sdk/{graph}": _operation(
            "ai_sdk_chat", "Take a `useChat` request.", events, [graph, version], body=having("id")
        ),
        "GET /ai-sdk/{graph}/{thread_id}/stream": _operation(
            "ai_sdk_rejoin",
            "Stream the current or last run from its beginning.",
            events | {204: {"description": "The thread has no run."}},
            [*thread, version],
        ),
    }
    stopped = {"type": "object", "properties": {"stopped": {"type": "array", "items": _TEXT}}}
    for api in ("ag-ui", "ai-sdk"):
        name = api.replace("-", "_")
        routes[f"GET /{api}/{{graph}}/{{thread_id}}/messages"] = _operation(
            f"{name}_messages",
            "Read a thread's history.",
            {200: _reply("That protocol's messages, oldest first.", messages)},
            thread,
        )
        routes[f"POST /{api}/{{graph}}/{{thread_id}}/stop"] = _operation(
            f"{name}_stop",
            "Stop a thread's unfinished runs.",
            {200: _reply("Their ids.", stopped)},
            thread,
        )
    return routes


def _service() -> dict[str, Json]:
    def public(name: str, summary: str, schema: Json) -> Json:
        return _operation(name, summary, {200: _reply("As asked.", schema)}, security=_PUBLIC)

    document = {"type": "object"}
    text = {"text/plain": {"schema": _TEXT}}
    return {
        "GET /health": public("health", "Ask whether the process is alive.", ref("Healthy")),
        "GET /ready": public("ready", "Ask whether the server can do its work.", ref("Healthy")),
        "GET /metrics": _operation(
            "metrics",
            "Read the metrics. It needs the scope `runwire:metrics`.",
            {200: {"description": "In Prometheus's format.", "content": text}},
        ),
        "GET /schema.json": public("get_schema", "Read the protocol's JSON Schema.", document),
        "GET /asyncapi.json": public("get_asyncapi", "Read the AsyncAPI document.", document),
        "GET /openapi.json": public("get_openapi", "Read this document.", document),
    }


def _operation(
    name: str,
    summary: str,
    responses: dict[int, Json],
    parameters: Sequence[Json] = (),
    *,
    body: Json | None = None,
    security: list[Json] = _BY_TOKEN,
    refusal: Json | None = None,
) -> Json:
    refusal = refusal or ref("Refused")
    is_traced = security and name != "metrics"
    trace = [{"name": "traceparent", "in": "header", "schema": TRACEPARENT}] if is_traced else []
    operation = {
        "operationId": name,
        "summary": summary,
        "security": security,
        "parameters": [*parameters, *trace],
        "responses": {
            **{str(status): response for status, response in responses.items()},
            "4XX": _reply("Refused.", refusal),
            "5XX": _reply("The server failed, or is unavailable for the moment.", refusal),
        },
    }
    return operation | ({"requestBody": {"required": True, "content": body}} if body else {})


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _reply(description: str, schema: Json, other_content: Json | None = None) -> Json:
    return {"description": description, "content": _json(schema) | (other_content or {})}


def _parameter(name: str, place: str, schema: Json, description: str) -> Json:
    return {"name": name, "in": place, "schema": schema, "description": description}


def _fields(model: Json, *only: str, place: str = "query") -> list[Json]:
    """A model's fields as parameters."""
    return [
        {
            "name": name,
            "in": place,
            "required": name in model.get("required", ()),
            "schema": _never_null(model["properties"][name]),
        }
        for name in only or model["properties"]
    ]


def _never_null(field: Json) -> Json:
    """A URL has no null. Such a parameter is left out."""
    match field:
        case {"anyOf": [dict(schema), {"type": "null"}]}:
            return schema
    return field
