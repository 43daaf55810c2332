"""Runwire: a realtime gateway for LangGraph agents.

These names load when first used, so that `runwire.client` brings in none of the server.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runwire.access.identity import User
    from runwire.access.jwt import JwtAuth
    from runwire.app import create_app, drain
    from runwire.errors import StartupError
    from runwire.graphs.page_tools import PageTools
    from runwire.policy import NodePolicy, Policy, ToolPolicy
    from runwire.settings import Settings

__all__ = [
    "JwtAuth",
    "NodePolicy",
    "PageTools",
    "Policy",
    "Settings",
    "StartupError",
    "ToolPolicy",
    "User",
    "create_app",
    "drain",
]

_MODULES = {
    "JwtAuth": "access.jwt",
    "NodePolicy": "policy",
    "PageTools": "graphs.page_tools",
    "Policy": "policy",
    "Settings": "settings",
    "StartupError": "errors",
    "ToolPolicy": "policy",
    "User": "access.identity",
    "create_app": "app",
    "drain": "app",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'runwire' has no attribute {name!r}")
    return getattr(import_module(f"runwire.{_MODULES[name]}"), name)
