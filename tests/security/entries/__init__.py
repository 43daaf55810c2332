"""Every command and route, for the test of permissions and leaks.

To cover another API, write its entries in a module here and add them below.
"""

from tests.security.entries import chat_apis, commands, langgraph, routes, schedules, uploads

ENTRIES = [
    *commands.ENTRIES,
    *routes.ENTRIES,
    *uploads.ENTRIES,
    *chat_apis.ENTRIES,
    *langgraph.ENTRIES,
    *schedules.ENTRIES,
]

# A route is tried once. A command is tried on each transport that carries it.
CASES = [
    (entry, transport)
    for entry in ENTRIES
    for transport in ("websocket", "sse")
    if (transport == "sse" if "/" in entry.name else transport != "sse" or not entry.socket_only)
]
