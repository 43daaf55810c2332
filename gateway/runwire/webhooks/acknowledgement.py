"""Whether the other end of a TCP connection has received what was written. Only Linux tells."""

import asyncio
import socket
import struct
import sys

_POLL_SECONDS = 0.01
_BYTES_ACKED = struct.Struct("120xQ")
"""`tcpi_bytes_acked`, in the kernel's `struct tcp_info`."""
_INT = struct.Struct("i")


class Acknowledgement:
    """Of all that the transport has been given so far. Raises OSError if that can't be known."""

    def __init__(self, transport: asyncio.Transport) -> None:
        original = transport.get_extra_info("socket")
        if sys.platform != "linux" or original is None:
            raise OSError
        from fcntl import ioctl
        from termios import TIOCOUTQ

        acknowledged = _acknowledged(original)
        [in_flight] = _INT.unpack(ioctl(original.fileno(), TIOCOUTQ, bytes(_INT.size)))
        self._written = acknowledged + in_flight + transport.get_write_buffer_size()
        # A run's ending ends the response, and the connection may be closed straight after.
        self._socket: socket.socket = original.dup()

    async def wait(self) -> None:
        while _acknowledged(self._socket) < self._written:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._socket.close()


def _acknowledged(connection: socket.socket) -> int:
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
    if len(info) < _BYTES_ACKED.size:
        raise OSError
    return int(_BYTES_ACKED.unpack(info)[0])
