"""The socket and the event streams as AsyncAPI 3.0, from the server's side."""

from functools import cache

from runwire_protocol.commands import COMMANDS
from runwire_protocol.descriptions.schemas import (
    BEARER,
    TICKET,
    Json,
    Schemas,
    event_names,
    ref,
    summary_of,
    title_of,
)
from runwire_protocol.envelopes import PROTOCOL_VERSION, LoggedEvent

_ABOUT = """\
A client sends commands, and the server sends frames, each an array of envelopes. A command gets \
one `ack` or `nack` with its `id`, and an operation's `x-result` is the `data` of that `ack`.

A run's events have a `seq`. After a lost connection, subscribe with the last one applied. \
Ignore events and fields that you don't know. `openapi.json` has the streams' queries and headers.\
"""
_NAMED_EVENTS = [*event_names(LoggedEvent), "snapshot", "nack", "reauth"]


@cache
def asyncapi(*, auth: bool = True, prefix: str = "") -> Json:
    """Without `auth`, it asks for no credentials. The routes are under the path `prefix`."""
    schemas = Schemas()
    named = {f"{name}_event": _named_event(schemas, name) for name in _NAMED_EVENTS}
    messages = {
        "frame": {"summary": "One or more envelopes.", "payload": ref("Frame")},
        **{
            name: {"summary": summary_of(command), "payload": ref(f"{title_of(name)}Command")}
            for name, command in COMMANDS.items()
        },
        **named,
    }
    channels = {
        "socket": _channel("/ws", "websocket", ["frame", *COMMANDS], "Commands in, frames out."),
        "events": _channel("/events", "sse", ["frame"], "The socket's frames, for many runs."),
        "run_events": {
            **_channel("/runs/{run_id}/events", "sse", [*named], "One run, as named events."),
            "parameters": {"run_id": {"description": "The run to follow."}},
        },
        "chat": _channel("/chat", "sse", [*named], "A run that it starts, as named events."),
    }
    operations = {
        **{name: _receiving(schemas, name) for name in COMMANDS},
        "send_frames": _sending("socket", ["frame"]),
        "stream_frames": _sending("events", ["frame"]),
        "stream_run": _sending("run_events", [*named]),
        "stream_chat": _sending("chat", [*named]),
    }
    servers = {
        "websocket": _server("ws", ["bearer"], "A browser's token goes in the command `auth`."),
        "sse": _server("http", ["bearer", "ticket"], "Server-sent events, by `GET`."),
    }
    for server in servers.values():
        if prefix:
            server["pathname"] = prefix
        if not auth:
            del server["security"]
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Runwire", "version": str(PROTOCOL_VERSION), "description": _ABOUT},
        "defaultContentType": "application/json",
        "servers": servers,
        "channels": channels,
        "operations": operations,
        "components": {
            "messages": messages,
            "schemas": schemas.used_by(messages | {"operations": operations}),
            "securitySchemes": {
                "bearer": BEARER,
                "ticket": {
                    "type": "httpApiKey",
                    "in": "query",
                    "name": "ticket",
                    "description": TICKET,
                },
            },
        },
    }


def _server(protocol: str, credentials: list[str], description: str) -> Json:
    return {
        "host": "{host}",
        "protocol": protocol,
        "description": description,
        "variables": {"host": {"default": "127.0.0.1:8080"}},
        "security": [{"$ref": f"#/components/securitySchemes/{name}"} for name in credentials],
    }


def _channel(address: str, server: str, messages: list[str], summary: str) -> Json:
    return {
        "address": address,
        "summary": summary,
        "servers": [{"$ref": f"#/servers/{server}"}],
        "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in messages},
    }


def _named_event(schemas: Schemas, name: str) -> Json:
    fields = {
        "event": {"type": "string", "const": name},
        "id": {"type": "string", "description": "`<run_id>:<seq>`, for `Last-Event-ID`."},
    }
    return {
        "name": name,
        "headers": {"type": "object", "properties": fields, "required": ["event"]},
        "payload": schemas[f"{title_of(name)}Event"]["properties"]["data"],
    }


def _receiving(schemas: Schemas, command: str) -> Json:
    return {
        "action": "receive",
        "summary": summary_of(COMMANDS[command]),
        **_on("socket", [command]),
        "reply": _on("socket", ["frame"]),
        "x-result": schemas.result_of(command),
    }


def _sending(channel: str, messages: list[str]) -> Json:
    return {"action": "send", **_on(channel, messages)}


def _on(channel: str, messages: list[str]) -> Json:
    return {
        "channel": {"$ref": f"#/channels/{channel}"},
        "messages": [{"$ref": f"#/channels/{channel}/messages/{name}"} for name in messages],
    }
