"""Any other route of the API, such as one that a later client knows."""

from runwire.langgraph_api.models import Unsupported
from runwire.langgraph_api.routes.routing import Call, Routes

routes = Routes()


async def _refuse(call: Call) -> None:
    raise Unsupported(f"{call.request.method} /{call.request.match_info['rest'][:200]}")


for _method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
    routes.on(_method, "/{rest:.*}")(_refuse)
