"""The daemon's Unix socket: a line for each request and each reply."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import AsyncGenerator, Sequence

from . import _json, _places
from ._errors import ConfigError
from ._io import Io, Stream
from ._transport import CONNECT_TIMEOUT, Interrupt, PooledTransport, Reply, Request, check_admitted, parse_reply

# Any request ends the wait of a `lease` before it. This one changes nothing.
_END_WAIT = b'{"request":"heartbeat","lease":""}\n'


class UnixTransport(PooledTransport):
    def __init__(self, path: str | None) -> None:
        super().__init__()
        self._path = path

    def __str__(self) -> str:
        return self._path or _places.default_socket()

    async def _connect(self, io: Io) -> Stream:
        path = str(self)
        stream = Stream(socket.socket(socket.AF_UNIX), io, CONNECT_TIMEOUT)
        with stream.closed_on_error():
            try:
                await stream.connect(path)
            except OSError as error:
                # Python gives no number for a path that is too long.
                if isinstance(error, PermissionError) or error.errno is None:
                    raise ConfigError(f"cannot connect to {path}: {error.strerror or error}") from None
                raise
            if not self._path:
                _places.check_owner(stream.sock, path)
        return stream

    async def _exchange(self, stream: Stream, requests: Sequence[Request], interrupt: Interrupt | None) -> list[Reply]:
        await stream.send(b"\n".join([request.encode() for request in requests]) + b"\n")
        if interrupt:
            interrupt.on_set(lambda: _end_wait(stream))
        try:
            return [check_admitted(parse_reply(await stream.read_line())) for _ in requests]
        finally:
            if interrupt:
                interrupt.on_set(None)

    async def _events(self, stream: Stream) -> AsyncGenerator[Reply, None]:
        await stream.send(Request("events").encode() + b"\n")
        while True:
            yield _json.decode(await stream.read_line())


def _end_wait(stream: Stream) -> None:
    stream.is_reusable = False
    with contextlib.suppress(OSError):
        stream.sock.send(_END_WAIT)
