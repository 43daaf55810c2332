"""A port for a server that takes seconds to start."""

import socket


def free_port() -> int:
    """A port that the system gives to no other process meanwhile.

    A closed connection keeps it in TIME_WAIT for a minute. A server can still ask for it by number.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
        with socket.create_connection(address):
            probe.accept()[0].close()
        return int(address[1])
