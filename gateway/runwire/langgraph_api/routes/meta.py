"""What a client asks before it has signed in: whether the server is there, and what it is."""

from importlib.metadata import version
from typing import Any

from aiohttp import web

from runwire.langgraph_api.routes.routing import PREFIX, Call, answer
from runwire.transports.health import require_ready
from runwire.transports.requests import SERVER, reply


async def _ok(request: web.Request) -> web.Response:
    if request.query.get("check_db", "0") != "0":
        await require_ready(request.app[SERVER])
    return reply({"ok": True})


async def _info(request: web.Request) -> web.StreamResponse:
    """LangGraph's server does not put this to a project's auth, so front ends send it no token."""
    if request.app[SERVER].handlers is None:
        return await answer(_about, "/info", request)
    return reply(await _about(None))


async def _about(call: Call | None) -> dict[str, Any]:
    return {
        "version": version("runwire"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": True, "langsmith": False},
        "metadata": {"server": "runwire"},
    }


routes = [web.get(f"{PREFIX}/ok", _ok), web.get(f"{PREFIX}/info", _info)]
