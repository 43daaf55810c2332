"""The server's process, from its socket to its exit.

What is tuned here belongs to the whole process, so `create_app` leaves it to its caller.
"""

import asyncio
import errno
import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Any, NoReturn

import click
from aiohttp import web
from yarl import URL

from runwire.errors import StartupError
from runwire.settings import Settings

STOPPING = "Runwire is stopping once its steps finish. Signal again to stop at once."

_BACKLOG = 16384
"""After a restart every client returns at once. The kernel may cap this (`somaxconn`)."""
_GRACE = 2
"""Seconds for what is left after draining: requests in flight, then threads and exit hooks."""
_ACCEPTED_SECONDS = 0.1
"""For the request on a connection that was accepted just before a reload to arrive."""
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run(app: web.Application, settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then drain. Raises StartupError."""
    # Listening comes first: a process that cannot serve must not claim any leg.
    with listen(settings.host, settings.port) as listener:
        run_on(app, listener)


def run_on(
    app: web.Application, listener: socket.socket, dismissed: Future[None] | None = None
) -> None:
    """Under `--reload`, `dismissed` also ends it, and the next server takes over `listener`."""
    _raise_descriptor_limit()
    with asyncio.Runner(loop_factory=_loop_factory()) as runner:
        loop = runner.get_loop()
        serving = loop.create_task(_serve(app, listener, dismissed))
        while not serving.done():
            # asyncio lets a node's sys.exit() out of the loop. That must end its run and no other.
            with suppress(SystemExit):
                loop.run_until_complete(serving)
        serving.result()
        # Closing the loop and the interpreter waits for the threads of sync nodes, which nothing
        # can interrupt and whose results nobody wants any more.
        deadline = threading.Timer(_GRACE, _exit_now, [0])
        deadline.daemon = True
        deadline.start()


async def _serve(
    app: web.Application, listener: socket.socket, dismissed: Future[None] | None
) -> None:
    from runwire.app import drain

    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=_GRACE)
    loop = asyncio.get_running_loop()
    stopping = on_signal()

    def stop(_: Future[None]) -> None:
        with suppress(RuntimeError):  # Ctrl-C came first, and the loop has closed.
            loop.call_soon_threadsafe(stopping.set)

    if dismissed:
        dismissed.add_done_callback(stop)
    try:
        await runner.setup()
        host, port = listener.getsockname()[:2]
        with closing(await accept(runner, listener)) as accepting:
            tune_interpreter()
            click.echo(f"Runwire is serving at {URL.build(scheme='http', host=host, port=port)}")
            await stopping.wait()
            if dismissed:
                # New connections now wait for the next server, where this one would turn them away.
                accepting.close()
                await asyncio.sleep(_ACCEPTED_SECONDS)
            else:
                click.echo(STOPPING)
            await drain(app)
    finally:
        await runner.cleanup()


async def accept(runner: web.BaseRunner, listener: socket.socket) -> asyncio.Server:
    """Hand connections to `runner`, which is set up. Closing the result closes `listener`."""
    from runwire.transports.line_limit import HANDLER_ARGS, LimitedHandler

    loop = asyncio.get_running_loop()
    server = runner.server
    assert server is not None
    options: dict[str, Any] = {**HANDLER_ARGS, "access_log": None}
    handler = partial(LimitedHandler, server, loop=loop, **options)
    return await loop.create_server(handler, sock=listener, backlog=_BACKLOG)


def tune_interpreter() -> None:
    """What start-up made lives for ever, and streaming makes garbage without cycles."""
    gc.collect()
    gc.freeze()
    # Older generations must still come round: each holds on to the runs that were live in it.
    gc.set_threshold(50_000, 3, 1)
    # Beside a busy thread, the loop waits this long after each of a token's dozen system calls.
    sys.setswitchinterval(0.001)


def on_signal(before_exit: Callable[[], None] = lambda: None) -> asyncio.Event:
    """An event that the first signal sets. A second ends the process, even if the loop is stuck."""
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()

    def exit_at_once(number: int, frame: object) -> None:
        before_exit()
        os._exit(128 + number)

    def stop(number: int, frame: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, exit_at_once)
        loop.call_soon_threadsafe(stopping.set)

    for each in _SIGNALS:
        signal.signal(each, stop)
    return stopping


def listen(host: str, port: int) -> socket.socket:
    """`::` is every address of both families. A name is its IPv4 address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, TypeError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} on {host} is in use. Stop what uses it, or pass another with --port."
            ) from None
        raise StartupError(f"Cannot listen on {host}, port {port}: {error}") from None


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    if sys.platform == "win32":
        return asyncio.SelectorEventLoop
    import uvloop

    return uvloop.new_event_loop


def _raise_descriptor_limit() -> None:
    """Each connection is a descriptor, and the usual soft limit is 1,024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 65536) if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _exit_now(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
