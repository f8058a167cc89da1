"""Keeps leases alive, carries progress to the daemon, and brings back cancels."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable

from .. import _json
from .._errors import Refused, Unavailable
from .._io import ASYNCIO
from .._transport import Reply, Request, Transport, batch_size, is_bad_content
from .lease import Backlog, Lease, log, will_pass

#: The least time between two rounds, however often tasks report progress.
PAUSE = 0.05


class Heartbeats:
    """Runs on the coordinator's loop. Any thread can add or remove a lease."""

    def __init__(
        self, transport: Transport, backlog: Backlog, duration: float, on_refused: Callable[[Refused], None]
    ) -> None:
        self._on_refused = on_refused
        self._transport = transport
        self._backlog = backlog
        self._duration = duration
        # A heartbeat is also how a worker hears of a cancel, so they come more often than the lease needs.
        self._interval = min(1.0, duration / 4)
        self._leases: set[Lease] = set()
        self._wake = asyncio.Event()

    def add(self, lease: Lease) -> None:
        def on_progress(progress: bytes) -> None:
            was_sent = lease.progress is lease.sent_progress
            lease.progress = b'"progress":' + progress
            if was_sent:
                self._backlog.call_soon(self._wake.set)

        lease.job._on_progress = on_progress
        self._leases.add(lease)

    def remove(self, lease: Lease) -> None:
        lease.job._on_progress = None
        self._leases.discard(lease)

    async def run(self) -> None:
        while True:
            timer = asyncio.get_running_loop().call_later(self._interval / 4, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            old = time.monotonic() - self._interval
            leases = self._leases.copy()
            due = deque(it for it in leases if it.renewed_at <= old or it.progress is not it.sent_progress)
            try:
                while due:
                    size = batch_size(_request(lease) for lease in due)
                    await self._beat([due.popleft() for _ in range(size)])
            except Unavailable:
                self._expire()
            await asyncio.sleep(PAUSE)

    async def _beat(self, leases: list[Lease]) -> None:
        now = time.monotonic()
        progress = [lease.progress for lease in leases]
        timeout = max(5.0, self._duration / 3)
        replies = await self._transport.exchange(ASYNCIO, [_request(lease) for lease in leases], timeout)
        for lease, sent, reply in zip(leases, progress, replies, strict=True):
            self._apply(lease, sent, reply, now)

    def _apply(self, lease: Lease, progress: bytes, reply: Reply, now: float) -> None:
        code = None if reply["ok"] else reply["error"]["code"]
        if code is None:
            lease.renewed_at = now
            lease.sent_progress = progress
            if reply["cancelled"]:
                lease.is_cancelled = True
                lease.job._cancel()
        elif code == "unknown_lease" or now - lease.renewed_at > self._duration:
            self.remove(lease)
            lease.job._cancel()
        elif is_bad_content(reply["error"]):
            log.warning("the progress of %s was refused: %s", lease, reply["error"]["message"])
            lease.progress = lease.sent_progress
        elif not will_pass(reply["error"]):
            self._on_refused(Refused(reply["error"]))

    def _expire(self) -> None:
        """A lease runs out while the daemon cannot be reached, and another worker may then get its job."""
        for lease in self._leases.copy():
            if time.monotonic() - lease.renewed_at > self._duration:
                lease.job._cancel()


def _request(lease: Lease) -> Request:
    unsent = b"" if lease.progress is lease.sent_progress else lease.progress
    return Request("heartbeat", _json.join(lease.member, unsent))
