"""The API's routes: a module for each resource, over `routing` and `streaming`."""

from runwire.langgraph_api.routes import (
    assistants,
    channels,
    crons,
    history,
    many,
    meta,
    run_streams,
    runs,
    states,
    store,
    thread_stream,
    threads,
    unsupported,
    websocket,
)

routes = [
    *meta.routes,
    *assistants.routes,
    *threads.routes,
    *states.routes,
    *history.routes,
    *crons.routes,
    *runs.routes,
    *many.routes,
    *run_streams.routes,
    *thread_stream.routes,
    *channels.routes,
    *websocket.routes,
    *store.routes,
    *unsupported.routes,  # Last, since it answers whatever the others don't.
]
