"""What every way to the daemon offers, and the pool of connections that the real ones share."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any, NamedTuple

from . import _json
from ._errors import Unavailable
from ._io import Io, Stream

Reply = dict[str, Any]

CONNECT_TIMEOUT = 10.0
MAX_IDLE = 32
# A batch stays below the smallest limit on a request, and its replies below the limit on unread ones.
BATCH_REQUESTS = 500
BATCH_BYTES = 200_000


class Request(NamedTuple):
    name: str
    #: The fields as JSON, without the braces.
    members: bytes = b""

    def encode(self) -> bytes:
        return b'{"request":"%s"%s%s}' % (self.name.encode(), b"," if self.members else b"", self.members)


def batch_size(requests: Iterable[Request]) -> int:
    """How many of the first requests go in one exchange. A large one goes alone."""
    count = size = 0
    for request in requests:
        size += len(request.members) + 32
        if count == BATCH_REQUESTS or (count and size > BATCH_BYTES):
            break
        count += 1
    return count


def parse_reply(data: bytes | bytearray) -> Reply:
    # This is the whole reply to each `finish`, of which a worker gets very many.
    if data == b'{"ok":true}\n':
        return {"ok": True}
    reply: Reply = _json.decode(data)
    match reply:
        case {"ok": True} | {"ok": False, "error": {"code": str(), "message": str()}}:
            return reply
    raise ValueError("the reply is not retryd's")


def is_shortage(error: dict[str, Any]) -> bool:
    """Whether a refusal is for a limit that passes."""
    return error.get("limit") in ("capacity", "connections")


def is_bad_content(error: dict[str, Any]) -> bool:
    """Whether a refusal is about what the request says, so that the same request will never succeed."""
    return error["code"] in ("invalid", "bad_request", "limit") and not is_shortage(error)


class Interrupt:
    """Ends a waiting `lease` early, on a transport that can do so without losing a task."""

    def __init__(self) -> None:
        # The lock keeps an action from touching a connection that has gone back to the pool.
        self._lock = threading.Lock()
        self._is_set = False
        self._action: Callable[[], None] | None = None

    def set(self) -> None:
        with self._lock:
            self._is_set = True
            if self._action:
                self._action()

    def on_set(self, action: Callable[[], None] | None) -> None:
        """Replaces the action, and calls it at once if this is set already."""
        with self._lock:
            self._action = action
            if action and self._is_set:
                action()


class Transport(ABC):
    #: The seconds that a worker's `lease` waits for a task.
    lease_wait = 30.0

    @abstractmethod
    async def exchange(
        self, io: Io, requests: Sequence[Request], timeout: float | None, interrupt: Interrupt | None = None
    ) -> list[Reply]:
        """Sends the requests once, and gives their replies in order. Raises `Unavailable` if some do not come."""

    @abstractmethod
    def events(self, io: Io) -> AsyncGenerator[Reply, None]:
        """Gives the reply to `events`, and then each event."""

    @abstractmethod
    def close(self) -> None:
        """Closes the connections that are idle."""


class PooledTransport(Transport):
    """Gives each exchange a connection to itself. It takes no lock, so a fork can never inherit a held one."""

    def __init__(self) -> None:
        self._idle: deque[Stream] = deque()
        self._pid = os.getpid()
        weakref.finalize(self, _close_all, self._idle)

    @abstractmethod
    async def _connect(self, io: Io) -> Stream: ...

    @abstractmethod
    async def _exchange(
        self, stream: Stream, requests: Sequence[Request], interrupt: Interrupt | None
    ) -> list[Reply]: ...

    @abstractmethod
    def _events(self, stream: Stream) -> AsyncGenerator[Reply, None]: ...

    def _hint(self) -> str:
        """What to add to the message when a connection was made and no reply came."""
        return ""

    def _take_idle(self) -> Stream | None:
        if self._pid != os.getpid():
            self.close()
            self._pid = os.getpid()
        while True:
            try:
                stream = self._idle.pop()
            except IndexError:
                return None
            if stream.is_idle():
                return stream
            stream.close()

    async def _open(self, io: Io, timeout: float | None) -> Stream:
        try:
            stream = self._take_idle() or await self._connect(io)
        except OSError as error:
            raise Unavailable(f"no daemon answers at {self}: {error.strerror or error}") from None
        stream.io = io
        stream.timeout = timeout
        return stream

    async def exchange(
        self, io: Io, requests: Sequence[Request], timeout: float | None, interrupt: Interrupt | None = None
    ) -> list[Reply]:
        stream = await self._open(io, timeout)
        try:
            replies = await self._exchange(stream, requests, interrupt)
        except (OSError, ValueError) as error:
            stream.close()
            if isinstance(error, Unavailable):
                raise
            raise Unavailable(f"no reply from the daemon at {self}: {error}{self._hint()}", in_doubt=True) from None
        except BaseException:
            stream.close()
            raise
        if stream.is_reusable and len(self._idle) < MAX_IDLE:
            self._idle.append(stream)
        else:
            stream.close()
        return replies

    async def events(self, io: Io) -> AsyncGenerator[Reply, None]:
        stream = await self._open(io, None)
        events = self._events(stream)
        try:
            async for event in events:
                yield event
            raise ConnectionError("the connection was closed")
        except (OSError, ValueError) as error:
            raise Unavailable(f"the events from {self} broke off: {error}{self._hint()}") from None
        finally:
            stream.close()
            await events.aclose()

    def close(self) -> None:
        _close_all(self._idle)


def _close_all(streams: deque[Stream]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            streams.pop().close()


def check_admitted(reply: Reply) -> Reply:
    """A daemon with no room for a connection says so and reads nothing, so the request can be sent again."""
    if not reply["ok"] and reply["error"].get("limit") == "connections":
        raise Unavailable(reply["error"]["message"])
    return reply
