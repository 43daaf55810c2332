"""A project's `langgraph_sdk.Auth`: calling its `authenticate` and its `on` handlers."""

import asyncio
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from langgraph_sdk import Auth
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request

from runwire.access.identity import STATE_READ, ProjectUser, signed_in
from runwire.errors import StartupError
from runwire.thread_pool import charged_to
from runwire_protocol import Refusal
from runwire_protocol.errors import ErrorCode

_PARAMETERS = {
    "request",
    "scope",
    "path",
    "method",
    "path_params",
    "query_params",
    "headers",
    "authorization",
    "body",
}
_CODES: Mapping[int, ErrorCode] = {
    401: "unauthenticated",
    404: "not_found",
    409: "conflict",
    429: "limit_exceeded",
    503: "unavailable",
}


class HandlerRefusal(Refusal):
    """A handler's `HTTPException`. Over HTTP it keeps its status and its headers."""

    def __init__(self, status: int, detail: object, headers: Mapping[str, str] | None) -> None:
        otherwise: ErrorCode = "internal" if status >= 500 else "forbidden"
        super().__init__(_CODES.get(status, otherwise), str(detail))
        self.status = status
        self.headers = dict(headers or {})


class ProjectAuth:
    """The SDK has no public way to read an `Auth`'s handlers, so this reads its three slots."""

    def __init__(self, auth: Auth) -> None:
        if auth._authenticate_handler is None:
            raise StartupError(
                "The project's Auth has no @auth.authenticate, so it could admit nobody."
            )
        self._authenticate = auth._authenticate_handler
        self._handlers = {key: each[-1] for key, each in auth._handlers.items()}
        if auth._global_handlers:
            self._handlers["*", "*"] = auth._global_handlers[-1]
        self._parameters = _parameters_of(self._authenticate)

    async def authenticate(self, request: Request) -> ProjectUser:
        """The request's user, who may read state, as the official clients need. Raises Refusal."""
        given = {name: await _argument(name, request) for name in self._parameters}
        with _refusing("unauthenticated"):
            if inspect.iscoroutinefunction(self._authenticate):
                found: Any = self._authenticate(**given)
            else:
                with charged_to("authenticate"):
                    found = await asyncio.to_thread(self._authenticate, **given)
            if inspect.isawaitable(found):
                found = await found
        if not found:
            raise Refusal("unauthenticated", "These credentials are not valid.")
        return signed_in(_as_user(found))

    async def ask(
        self, user: ProjectUser, resource: str, action: str, value: dict[str, Any]
    ) -> Mapping[str, Any] | None:
        """Call the most specific handler, which may change `value` or raise Refusal.

        Return its filter, which is empty if it admits everything, or None if there is no handler.
        """
        keys = ((resource, action), (resource, "*"), ("*", action), ("*", "*"))
        handler = next((self._handlers[key] for key in keys if key in self._handlers), None)
        if handler is None:
            return None
        context = Auth.types.AuthContext(
            permissions=user["permissions"],
            user=cast(Any, user),
            resource=cast(Any, resource),
            action=cast(Any, action),
        )
        with _refusing("forbidden"):
            verdict = await handler(ctx=context, value=value)
        if verdict is False:
            raise Refusal("forbidden", f"The project does not allow {resource}.{action}.")
        if verdict is None or verdict is True:
            return {}
        if not isinstance(verdict, Mapping):
            raise TypeError(f"An auth handler returns a filter, a bool or None: {type(verdict)}.")
        return verdict


def _parameters_of(authenticate: Any) -> list[str]:
    parameters = inspect.signature(authenticate).parameters.values()
    for each in parameters:
        collects = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.default is each.empty and not collects and each.name not in _PARAMETERS:
            raise StartupError(
                f"The project's @auth.authenticate requires {each.name!r}. "
                f"It may take: {', '.join(sorted(_PARAMETERS))}."
            )
    return [each.name for each in parameters if each.name in _PARAMETERS]


async def _argument(name: str, request: Request) -> Any:
    match name:
        case "request":
            return request
        case "path":
            return request.scope["path"]
        case "headers":
            return dict(request.headers.raw)
        case "authorization":
            return request.headers.get("authorization")
        case "body":
            try:
                return await request.json() if await request.body() else {}
            except ValueError:
                raise Refusal("invalid", "This is not valid JSON.") from None
    return getattr(request, name)


@contextmanager
def _refusing(failed_assertion: ErrorCode) -> Iterator[None]:
    """Handlers refuse with an `HTTPException` or with `assert`. Anything else is their fault."""
    try:
        yield
    except (Auth.exceptions.HTTPException, HTTPException) as error:
        raise HandlerRefusal(error.status_code, error.detail, error.headers) from None
    except AssertionError as error:
        raise Refusal(failed_assertion, str(error) or "The project does not allow this.") from None


def _as_user(found: Any) -> ProjectUser:
    """`authenticate` gives an id, a mapping, an object, or permissions and one of those."""
    permissions = None
    if type(found) is tuple:
        permissions, found = found
    claims = _claims_of(found)
    if claims.get("identity") is None:
        raise TypeError(f"`authenticate` gave a {type(found).__name__} with no `identity`.")
    if permissions is None:
        permissions = claims.get("permissions")
    held = permissions.split() if isinstance(permissions, str) else list(permissions or ())
    scopes = {STATE_READ, *(each for each in held if isinstance(each, str))}
    return ProjectUser(str(claims["identity"]), scopes, claims={**claims, "permissions": held})


def _claims_of(found: Any) -> dict[str, Any]:
    if isinstance(found, str):
        return {"identity": found}
    if isinstance(found, Mapping):
        return dict(found)
    inherited = dir(BaseModel) if isinstance(found, BaseModel) else ()
    names = (name for name in dir(found) if not name.startswith("_") and name not in inherited)
    values = {name: getattr(found, name, None) for name in names}
    return {name: value for name, value in values.items() if not callable(value)}
