"""Requests that outlast a broken connection or a restart of the daemon."""

from __future__ import annotations

import asyncio
import math
import os
import random
import time
from collections import deque
from collections.abc import AsyncGenerator
from typing import Any

from . import _json
from ._errors import Refused, ResultTimeout, Unavailable
from ._io import ASYNCIO, Io
from ._tokens import Tokens
from ._transport import Reply, Request, Transport, batch_size, check_admitted
from ._watcher import FINAL_STATES, Watcher

# With the reply's own timeout, this keeps every resend well within the 10 minutes of a token.
MAX_PATIENCE = 300.0
REPLY_TIMEOUT = 60.0
LONGEST_WAIT = 50.0
# Each `wait` holds a connection, and the daemon gives a user who is not an admin only 128.
# Further jobs are left to the `Watcher`.
MAX_WAITS = 32


def checked(reply: Reply) -> Reply:
    if check_admitted(reply)["ok"]:
        return reply
    error = reply["error"]
    if error["code"] in ("unavailable", "in_doubt"):
        raise Unavailable(error["message"], in_doubt=error["code"] == "in_doubt")
    raise Refused(error)


class Backoff:
    """Pauses that double up to half a second, with jitter so that many clients do not return in step."""

    def __init__(self) -> None:
        self._pause = 0.01

    def next(self) -> float:
        self._pause = min(self._pause * 2, 0.5)
        # The shared generator is left alone, since the application may have seeded it.
        return self._pause * random.SystemRandom().uniform(0.5, 1)


class _Outage:
    """Paces the resends of one call, until patience runs out."""

    def __init__(self, patience: float) -> None:
        self._end = time.monotonic() + patience
        self._backoff = Backoff()
        self._in_doubt = False

    async def pause(self, io: Io, error: Unavailable, deadline: float = math.inf) -> None:
        self._in_doubt |= error.in_doubt
        left = min(self._end, deadline) - time.monotonic()
        if left <= 0:
            raise Unavailable(str(error), self._in_doubt) from None
        await io.sleep(min(self._backoff.next(), left))


class _Pipeline:
    """Sends the concurrent requests of one event loop in batches, so that thousands need only one connection."""

    def __init__(self, transport: Transport, pipelines: dict[asyncio.AbstractEventLoop, _Pipeline]) -> None:
        loop = asyncio.get_running_loop()
        self.waiting: deque[tuple[Request, asyncio.Future[Reply]]] = deque()
        self._transport = transport
        self._pipelines = pipelines
        self.task = loop.create_task(self._send_all())
        pipelines[loop] = self

    async def _send_all(self) -> None:
        batch = []
        try:
            while self.waiting:
                size = batch_size(request for request, _ in self.waiting)
                batch = [entry for _ in range(size) if not (entry := self.waiting.popleft())[1].done()]
                if not batch:
                    continue
                replies = await self._transport.exchange(ASYNCIO, [request for request, _ in batch], REPLY_TIMEOUT)
                for (_, future), reply in zip(batch, replies, strict=True):
                    if not future.done():
                        future.set_result(reply)
        except Exception as error:
            for _, future in (*batch, *self.waiting):
                if not future.done():
                    future.set_exception(error)
        finally:
            for _, future in (*batch, *self.waiting):
                future.cancel()
            del self._pipelines[self.task.get_loop()]


class Client:
    def __init__(self, transport: Transport, patience: float) -> None:
        self.transport = transport
        self._patience = patience
        self._pipelines: dict[asyncio.AbstractEventLoop, _Pipeline] = {}
        self._waits: set[object] = set()
        self._watcher = Watcher(transport)
        self._tokens = Tokens()
        self._pid = os.getpid()

    def _forget_parent(self) -> None:
        """Drops what belongs to the process that this one was forked from."""
        if self._pid != os.getpid():
            self._waits = set()
            self._watcher = Watcher(self.transport)
            self._tokens = Tokens()
            self._pid = os.getpid()

    async def send(self, io: Io, request: Request, timeout: float | None) -> Reply:
        """Sends a request once, on a connection of its own."""
        return (await self.transport.exchange(io, (request,), timeout))[0]

    async def _send_quick(self, io: Io, request: Request, timeout: float = REPLY_TIMEOUT) -> Reply:
        if io is not ASYNCIO:
            return await self.send(io, request, timeout)
        loop = asyncio.get_running_loop()
        pipeline = self._pipelines.get(loop)
        future: asyncio.Future[Reply] = loop.create_future()
        if not pipeline or pipeline.task.done():
            pipeline = _Pipeline(self.transport, self._pipelines)
        pipeline.waiting.append((request, future))
        return await future

    async def call(self, io: Io, request: Request, *, is_repeatable: bool = True, is_quick: bool = True) -> Reply:
        """Sends a request until it is answered. One that is not repeatable is resent only if it had no effect."""
        outage = None
        while True:
            try:
                return checked(await (self._send_quick(io, request) if is_quick else self.send(io, request, None)))
            except Unavailable as error:
                if error.in_doubt and not is_repeatable:
                    raise
                outage = outage or _Outage(self._patience)
                await outage.pause(io, error)

    async def submit(self, io: Io, jobs: bytes, token: str | None) -> Reply:
        """`jobs` is the member that has the job or the list."""
        if token is not None:
            return await self.call(io, Request("submit", b'%s,"token":%s' % (jobs, _json.encode(token, "token"))))
        self._forget_parent()
        tokens = self._tokens
        own, sequence = tokens.take()
        reply = await self.call(io, Request("submit", b'%s,"token":"%s","sequence":%d' % (jobs, own, sequence)))
        tokens.give_back(own, sequence)
        return reply

    async def subscribe(self, io: Io) -> AsyncGenerator[Reply, None]:
        """Gives the events, once the daemon has agreed to send them."""
        outage = _Outage(self._patience)
        while True:
            lines = self.transport.events(io)
            try:
                reply = await anext(lines)
                if not reply["ok"]:
                    await lines.aclose()
                checked(reply)
                return lines
            except Unavailable as error:
                await outage.pause(io, error)

    async def _look(self, io: Io, job_id: int, seconds: float) -> dict[str, Any] | None:
        """Gives the job if it ends within about `seconds`."""
        self._forget_parent()
        if len(self._waits) >= MAX_WAITS:
            reply = await self._send_quick(io, Request("show", b'"id":%d' % job_id), seconds + 5)
        else:
            self._waits.add(place := object())
            try:
                reply = await self.send(io, Request("wait", b'"id":%d,"timeout":%.3f' % (job_id, seconds)), seconds + 5)
            finally:
                self._waits.discard(place)
        if not reply["ok"] and reply["error"]["code"] == "timeout":
            return None
        job: dict[str, Any] = checked(reply)["job"]
        if job["state"] in FINAL_STATES:
            return job
        await self._watcher.until_ended(io, job_id, seconds)
        return None

    async def wait(self, io: Io, job_id: int, timeout: float | None) -> dict[str, Any]:
        """Gives the job once it is final."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        outage = None
        while True:
            began = time.monotonic()
            seconds = max(0.001, min(deadline - began, LONGEST_WAIT))
            try:
                if job := await self._look(io, job_id, seconds):
                    return job
                outage = None
            except Unavailable as error:
                # A wait that was under way for a while shows that the daemon had come back.
                if not outage or (error.in_doubt and 1 < time.monotonic() - began < seconds):
                    outage = _Outage(self._patience)
                await outage.pause(io, error, deadline)
                continue
            if time.monotonic() >= deadline:
                raise ResultTimeout(f"job {job_id} did not end within {timeout:g} s")
