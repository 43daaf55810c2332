"""The store: graphs' long-term memory, read and written by clients.

Who reaches what is the project's to say, in an `on.store` handler. Without one, each user has a
part of the store to themselves: Ann's `("notes",)` is really `(*ann.store_namespace, "notes")`.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from langgraph.store.base import NOT_PROVIDED, BaseStore, InvalidNamespaceError, Item

from runwire.access.identity import ADMIN
from runwire.commands.authorization import rules_the_store
from runwire.graphs.memory_store.sql_store import is_foreign
from runwire.json_values import exact
from runwire.langgraph_api import store_models
from runwire.langgraph_api.routes.arrays import array
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.store.database import Unavailable
from runwire.transports.requests import reply
from runwire_protocol import Refusal

routes = Routes()

_Namespace = tuple[str, ...]


@dataclass(frozen=True)
class _Access:
    """One operation's arguments as any handler left them, and where the caller's part begins."""

    store: BaseStore
    root: _Namespace
    value: dict[str, Any]

    @property
    def namespace(self) -> _Namespace:
        return (*self.root, *(self.value["namespace"] or ()))

    def holds(self, namespace: _Namespace) -> bool:
        """Some stores match a prefix as text, so that `ann` would also find `anna`."""
        return namespace[: len(self.namespace)] == self.namespace

    def shown(self, item: Item) -> dict[str, Any]:
        return {**exact(item.dict()), "namespace": item.namespace[len(self.root) :]}


@routes.on("PUT", "/store/items")
async def _put(call: Call) -> None:
    async with _accessing(call, "put", await call.body(store_models.Put)) as access:
        value = access.value
        ttl = value["ttl"]
        if ttl is not None and not access.store.supports_ttl:
            raise Refusal("invalid", "ttl: this server's store cannot expire items.")
        await access.store.aput(
            access.namespace, value["key"], value["value"], value["index"], ttl=ttl or NOT_PROVIDED
        )


@routes.on("GET", "/store/items")
async def _get(call: Call) -> web.Response:
    async with _accessing(call, "get", call.query(store_models.Get)) as access:
        key = access.value["key"]
        refresh_ttl = access.value["refresh_ttl"]
        item = await access.store.aget(access.namespace, key, refresh_ttl=refresh_ttl)
    return reply(item and access.shown(item))


@routes.on("DELETE", "/store/items")
async def _delete(call: Call) -> None:
    async with _accessing(call, "delete", await call.body(store_models.Delete)) as access:
        await access.store.adelete(access.namespace, access.value["key"])


@routes.on("POST", "/store/items/search")
async def _search(call: Call) -> web.StreamResponse:
    async with _accessing(call, "search", await call.body(store_models.Search)) as access:
        wanted = ("filter", "query", "limit", "offset", "refresh_ttl")
        search = {key: access.value[key] for key in wanted}
        try:
            found = await access.store.asearch(access.namespace, **search)
        except (ValueError, TypeError, OverflowError) as error:
            if not search["filter"] or isinstance(error, InvalidNamespaceError):
                raise
            # Which filters are valid differs from store to store.
            raise Refusal("invalid", "filter: this server's store cannot apply it.") from error

    async def shown() -> AsyncGenerator[dict[str, Any], None]:
        for item in found:
            if access.holds(item.namespace):
                yield access.shown(item)

    return await array(call, shown(), under="items")


@routes.on("POST", "/store/namespaces")
async def _namespaces(call: Call) -> dict[str, Any]:
    body = await call.body(store_models.ListNamespaces)
    async with _accessing(call, "list_namespaces", body) as access:
        value = access.value
        hidden = len(access.root)
        found = await access.store.alist_namespaces(
            prefix=access.namespace or None,
            suffix=value["suffix"],
            max_depth=value["max_depth"] and hidden + value["max_depth"],
            limit=value["limit"],
            offset=value["offset"],
        )
    return {"namespaces": [each[hidden:] for each in found if _begins_as(each, access.namespace)]}


def _begins_as(namespace: _Namespace, prefix: _Namespace) -> bool:
    """As `_Access.holds`, but `*` is any label and `max_depth` may have shortened it."""
    return all(wanted in ("*", label) for label, wanted in zip(namespace, prefix, strict=False))


@asynccontextmanager
async def _accessing(
    call: Call, action: str, body: store_models.Operation
) -> AsyncIterator[_Access]:
    user = call.user
    persistence = call.server.persistence
    value = body.model_dump()
    ruled = await rules_the_store(call.server, user, action, value)
    administers = user.has(ADMIN) and not is_foreign(persistence.store)
    sees_whole_store = ruled or administers
    root = () if sees_whole_store else user.store_namespace
    try:
        yield _Access(persistence.store, root, value)
    except InvalidNamespaceError as error:
        raise Refusal("invalid", f"namespace: {str(error)[:300]}") from None
    except persistence.transient as error:
        raise Unavailable("store") from error
