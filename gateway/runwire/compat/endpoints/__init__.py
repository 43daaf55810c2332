"""The API's routes: a module for each resource, over `routing` and `streaming`."""

from runwire.compat.endpoints import (
    assistants,
    events,
    history,
    run_streams,
    runs,
    sockets,
    states,
    thread_stream,
    threads,
    unsupported,
)

routes = [
    *assistants.routes,
    *threads.routes,
    *states.routes,
    *history.routes,
    *runs.routes,
    *run_streams.routes,
    *thread_stream.routes,
    *events.routes,
    *sockets.routes,
    *unsupported.routes,  # Last, since it answers whatever the others don't.
]
