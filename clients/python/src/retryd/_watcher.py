"""Looks out for the ends of many jobs at once."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

from . import _json
from ._io import BLOCKING, Io, block
from ._transport import Request, Transport

FINAL_STATES = ("succeeded", "failed", "expired", "cancelled")
PAGE = 1000
REPLY_TIMEOUT = 5.0
MIN_PAUSE = 0.02
MAX_PAUSE = 0.5


class Watcher:
    """One thread asks about all the jobs, a thousand to a request, for as long as anyone waits."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._waiters: dict[Future[None], int] = {}
        self._is_running = False

    async def until_ended(self, io: Io, job_id: int, seconds: float) -> None:
        """Returns once the job may have ended, or the time is up."""
        waiter: Future[None] = Future()
        try:
            with self._lock:
                self._waiters[waiter] = job_id
                if not self._is_running:
                    threading.Thread(target=self._run, name="retryd-watcher", daemon=True).start()
                    self._is_running = True
            await io.wait(waiter, seconds)
        finally:
            # This takes no lock, since the collector can run it on a thread that holds the lock.
            self._waiters.pop(waiter, None)

    def _run(self) -> None:
        pause = MIN_PAUSE
        while True:
            time.sleep(pause)
            with self._lock:
                waiters = self._waiters.copy()
                if not waiters:
                    self._is_running = False
                    return
            began = time.monotonic()
            ids = set(waiters.values())
            try:
                ended = set(self._ended(sorted(ids)))
                # Long rounds are spaced out, so that they leave the daemon time for its work.
                pause = min(max(MIN_PAUSE, 4 * (time.monotonic() - began)), MAX_PAUSE)
            except Exception:
                # Each waiter then asks for itself, and so meets the error.
                ended, pause = ids, MAX_PAUSE
            for waiter, job_id in waiters.items():
                if job_id in ended:
                    self._waiters.pop(waiter, None)
                    # A waiter that has given up may have cancelled it.
                    with contextlib.suppress(InvalidStateError):
                        waiter.set_result(None)

    def _ask(self, name: str, fields: dict[str, Any]) -> Any:
        request = Request(name, _json.members(fields, name))
        return block(self._transport.exchange(BLOCKING, (request,), REPLY_TIMEOUT))[0]

    def _ended(self, ids: list[int]) -> Iterator[int]:
        for first in range(0, len(ids), PAGE):
            some = ids[first : first + PAGE]
            if self._ask("count", {"filter": {"ids": some}})["count"] < len(some):
                # One has been removed, and each waiter has to find out for itself whether it is its own.
                yield from some
                continue
            fields = {"filter": {"ids": some, "state": FINAL_STATES}, "limit": PAGE}
            while True:
                page = self._ask("list", fields)
                yield from (job["id"] for job in page["jobs"])
                if page["cursor"] is None:
                    break
                fields["cursor"] = page["cursor"]
