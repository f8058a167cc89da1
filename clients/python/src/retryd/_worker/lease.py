"""The tasks that a worker holds, and the way by which they reach whatever runs them."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import queue
import time
from collections.abc import Callable
from typing import Any

from .. import _json
from .._current import CurrentJob
from .._execute import Report
from .._transport import is_shortage

log = logging.getLogger("retryd")


def will_pass(error: dict[str, Any]) -> bool:
    """Whether a refusal of a worker's request says only that the daemon cannot take it now."""
    return is_shortage(error) or error["code"] in ("unavailable", "in_doubt", "disk_full", "internal")


class Lease:
    def __init__(self, fields: dict[str, Any], now: float) -> None:
        self.fields = fields
        self.job = CurrentJob(fields)
        #: The field that names this lease in a request.
        self.member = b'"lease":' + _json.encode(fields["lease"], "lease")
        self.renewed_at = now
        self.began_at: float | None = None
        #: Whether someone cancelled the job. `job.cancelled` is also true after a timeout or a lost lease.
        self.is_cancelled = False
        #: The latest progress of this attempt as a field of a request, and the latest that the daemon has.
        self.progress = b""
        self.sent_progress = b""

    def __str__(self) -> str:
        task = self.job._task
        name = task.get("task") if isinstance(task, dict) else None
        return f"job {self.job.id} ({name!r:.80}, attempt {self.job.attempt})"


class Backlog:
    """Leases that wait to begin. Any thread can take one, and say when it is done.

    Each lease leaves it exactly once, so a task is either run or given back, and never both.
    """

    def __init__(self, on_done: Callable[[Lease, Report, float], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_done = on_done
        self._waiting: queue.SimpleQueue[Lease | None] = queue.SimpleQueue()

    def put(self, lease: Lease | None) -> None:
        """`None` ends the wait of one thread."""
        self._waiting.put(lease)

    def take(self, *, wait: bool = False) -> Lease | None:
        try:
            lease = self._waiting.get(wait)
        except queue.Empty:
            return None
        if lease:
            lease.began_at = time.monotonic()
        return lease

    def done(self, lease: Lease, report: Report) -> None:
        assert lease.began_at is not None
        self._on_done(lease, report, time.monotonic() - lease.began_at)

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Calls into the worker's loop from any thread, unless the worker has ended."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)
