"""Sockets that serve both plain and `async` callers.

All logic above this module is written once, as coroutines that wait only through an `Io`. With `ASYNCIO` they yield
to the event loop. With `BLOCKING` they never suspend, so `block` runs them with no loop at all. A socket belongs
to no loop, and so one pool serves every thread and loop of a process.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import select
import socket
import ssl
import time
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

MAX_LINE = 256 << 20


class Io(Protocol):
    async def ready(self, sock: socket.socket, write: bool, timeout: float | None) -> bool:
        """Waits until the socket can be read or written. False means that the time ran out."""

    async def sleep(self, seconds: float) -> None: ...

    async def wait(self, future: concurrent.futures.Future[None], timeout: float) -> None:
        """Waits until another thread has settled the future, or the time has run out."""

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]: ...


def _poll(sock: socket.socket, write: bool, timeout: float | None) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLOUT if write else select.POLLIN)
    return bool(poll.poll(None if timeout is None else timeout * 1000))


class _Blocking:
    async def ready(self, sock: socket.socket, write: bool, timeout: float | None) -> bool:
        return _poll(sock, write, timeout)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: concurrent.futures.Future[None], timeout: float) -> None:
        concurrent.futures.wait([future], timeout)

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)


class _Asyncio:
    async def ready(self, sock: socket.socket, write: bool, timeout: float | None) -> bool:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[bool] = loop.create_future()

        def settle(is_ready: bool) -> None:
            if not answer.done():
                answer.set_result(is_ready)

        fd = sock.fileno()
        (loop.add_writer if write else loop.add_reader)(fd, settle, True)
        timer = None if timeout is None else loop.call_later(timeout, settle, False)
        try:
            return await answer
        finally:
            (loop.remove_writer if write else loop.remove_reader)(fd)
            if timer:
                timer.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: concurrent.futures.Future[None], timeout: float) -> None:
        wrapped = asyncio.wrap_future(future)
        try:
            await asyncio.wait([wrapped], timeout=timeout)
        finally:
            wrapped.cancel()

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


BLOCKING: Io = _Blocking()
ASYNCIO: Io = _Asyncio()


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that was given `BLOCKING`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    raise AssertionError("a blocking call was suspended")


class Stream:
    """A buffered connection for one caller at a time, who sets `io` and `timeout`. Failures are `OSError`."""

    def __init__(self, sock: socket.socket, io: Io, timeout: float | None) -> None:
        sock.setblocking(False)
        self.sock = sock
        self.io = io
        self.timeout = timeout
        self.is_reusable = True
        self._buffer = bytearray()
        self._has_just_sent = False

    def close(self) -> None:
        self.sock.close()

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def is_idle(self) -> bool:
        """False if the other side has closed the connection or sent something unasked."""
        return not self._buffer and not _poll(self.sock, False, 0)

    async def _wait(self, write: bool) -> None:
        if not await self.io.ready(self.sock, write, self.timeout):
            raise TimeoutError("no answer came in time")

    async def connect(self, address: Any) -> None:
        try:
            self.sock.connect(address)
        except BlockingIOError:
            # On a Unix socket this means a full backlog, and no connection is under way.
            if self.sock.family == socket.AF_UNIX:
                raise
            await self._wait(True)
            if code := self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code)) from None

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        self.sock = secure = context.wrap_socket(self.sock, server_hostname=host, do_handshake_on_connect=False)
        while True:
            try:
                return secure.do_handshake()
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as want:
                await self._wait(isinstance(want, ssl.SSLWantWriteError))

    async def send(self, data: bytes) -> None:
        self._has_just_sent = True
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.sock.send(rest) :]
            except (BlockingIOError, ssl.SSLWantWriteError, ssl.SSLWantReadError) as want:
                await self._wait(not isinstance(want, ssl.SSLWantReadError))
            except (ConnectionError, ssl.SSLEOFError):
                # A server that refuses a request may hang up before it has all of it. The next read gets the
                # refusal, or else finds the connection broken.
                self.is_reusable = False
                return

    async def _receive(self) -> bytes:
        if self._has_just_sent:
            # A reply takes time, so a read at this point would be wasted.
            self._has_just_sent = False
            await self._wait(False)
        while True:
            try:
                return self.sock.recv(65536)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError) as want:
                write = isinstance(want, ssl.SSLWantWriteError)
            await self._wait(write)

    async def _fill(self) -> None:
        data = await self._receive()
        if not data:
            raise ConnectionError("the connection was closed")
        if len(self._buffer) > MAX_LINE:
            raise ConnectionError("the reply is too large")
        self._buffer += data

    def _take(self, size: int) -> bytearray:
        data = self._buffer[:size]
        del self._buffer[:size]
        return data

    async def read_line(self) -> bytearray:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            await self._fill()
        return self._take(end + 1)

    async def read(self, size: int) -> bytearray:
        while len(self._buffer) < size:
            await self._fill()
        return self._take(size)

    async def read_some(self) -> bytes:
        """Gives what has arrived, and nothing once the connection is closed."""
        return bytes(self._take(len(self._buffer))) or await self._receive()
