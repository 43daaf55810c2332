"""The LangGraph server API, under `/langgraph`, translated onto Runwire's commands and its log."""

from runwire.compat import assistants, events, runs, states, threads, unsupported

# In order: the last answers whatever the others don't.
routes = [
    route
    for module in (assistants, threads, states, runs, events, unsupported)
    for route in module.routes
]
