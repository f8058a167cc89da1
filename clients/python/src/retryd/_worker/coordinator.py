"""Leases tasks for a runner, and sees each one through until the daemon knows how it ended."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from .. import _json
from .._client import Backoff, checked
from .._errors import Error, Refused, Unavailable
from .._execute import Report
from .._io import BLOCKING, block
from .._transport import Interrupt, Request, Transport
from .heartbeats import Heartbeats
from .lease import Backlog, Lease, log, will_pass
from .prefetch import Prefetch
from .reporter import Reporter
from .runners import Runner

MAX_LEASES = 1000
#: A task that has not begun is given back for other workers within so many seconds.
MAX_HOLD = 0.25
#: No more is leased while so many reports have yet to reach the daemon.
MAX_UNREPORTED = 2000


class Coordinator:
    """Its event loop, on which no task's code runs, keeps the timers and the heartbeats.

    Leasing and reporting each have a thread that blocks on its socket, which costs far less than turns of a loop.
    """

    def __init__(
        self, transport: Transport, runner: Runner, queues: Sequence[str], duration: float, prefetch: Prefetch
    ) -> None:
        self._transport = transport
        self._runner = runner
        self._prefetch = prefetch
        named: dict[str, Any] = {"queue": queues[0]} if len(queues) == 1 else {"queues": queues}
        self._terms = _json.members({**named, "duration": duration}, "lease")
        self._backlog = Backlog(self._on_done)
        self._heartbeats = Heartbeats(transport, self._backlog, duration, self._fail)
        self._reporter = Reporter(transport, duration, self._on_settled, self._fail)
        self._changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._interrupt = Interrupt()
        self._has_ended = False
        #: Keeps a stop from missing leases that are being put in the backlog.
        self._lock = threading.RLock()
        self._error: Error | None = None
        # The leases that wait or run, and those whose finish or release is on its way. Unlike counts, sets need no
        # lock, for which the threads of quick tasks would queue. A lease joins the second before it leaves the first.
        self._active: set[Lease] = set()
        self._unreported: set[Lease] = set()
        self._newest: Lease | None = None

    async def run(self) -> None:
        self._runner.start(self._backlog, self._on_change, self._fail)
        parts = [
            _on_thread("retryd-leases", self._work),
            _on_thread("retryd-reports", self._reporter.run),
            asyncio.create_task(self._heartbeats.run()),
            asyncio.create_task(self._watch_backlog()),
        ]
        try:
            done, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
            for part in done:
                part.result()
        finally:
            self._has_ended = True
            self._stop_leasing()
            self._reporter.close()
            for part in parts:
                part.cancel()
            await asyncio.gather(*parts, return_exceptions=True)
            await self._runner.close()
            self._transport.close()
        if self._error:
            raise self._error
        if dropped := self._reporter.dropped:
            what = "the outcome of 1 task" if dropped == 1 else f"the outcomes of {dropped} tasks"
            message = f"the worker stopped while the daemon was away, and dropped {what}, which may run again"
            raise Unavailable(message, in_doubt=True)

    def stop(self) -> None:
        with self._lock:
            if self._stopping.is_set():
                return
            self._stop_leasing()
            self._reporter.is_draining = True
            self._release_backlog()
            log.info("draining, with %d running", len(self._active))

    def _stop_leasing(self) -> None:
        self._stopping.set()
        self._interrupt.set()
        self._on_change()

    def _fail(self, error: Error) -> None:
        with self._lock:
            if self._active and not self._error:
                # It is raised only once the tasks have ended, and their errors would hide the cause until then.
                log.error("the worker cannot go on: %s", error)
            self._error = self._error or error
            self.stop()

    def _on_change(self) -> None:
        """Wakes the thread that leases if it has something to do. A needless wake would take the GIL from a task."""
        if self._changes.empty() and (self._stopping.is_set() or self._room()[0]):
            self._changes.put(None)

    def _room(self) -> tuple[int, bool]:
        """How many tasks to ask for now, and whether that is beyond the free slots."""
        free = self._runner.capacity - len(self._active)
        ahead = self._prefetch.size if self._runner.capacity else 0
        # The backlog is topped up once half of it is gone, so that batches stay large.
        is_full = free + ahead <= ahead // 2 or len(self._unreported) >= MAX_UNREPORTED
        return 0 if is_full else min(free + ahead, MAX_LEASES), ahead > 0

    def _work(self) -> None:
        outage: Backoff | None = None
        has_connected = False
        logged: set[str] = set()
        while not self._stopping.is_set():
            count, is_ahead = self._room()
            if not count:
                self._changes.get()
                continue
            try:
                # Only a request for free slots waits, since the tasks that come later may be slow ones.
                self._lease(count, 0 if is_ahead else self._transport.lease_wait, outage)
            except Error as error:
                if not _is_outage(error):
                    self._fail(error)
                elif not self._stopping.is_set():
                    # Until the daemon has answered once, a new message may show what is set up wrongly.
                    if not outage or not (has_connected or str(error) in logged):
                        logged.add(str(error))
                        log.warning("%s; trying again until it answers", error)
                    outage = outage or Backoff()
                    self._stopping.wait(outage.next())
            else:
                if outage:
                    log.info("the daemon answers again")
                outage = None
                has_connected = True
        while (self._active or self._unreported) and not self._has_ended:
            self._changes.get()

    def _lease(self, count: int, wait: float, outage: Backoff | None) -> None:
        # After an outage the first request does not wait, so that the daemon's return is logged when it happens.
        request = Request("lease", b'%s,"max":%d,"wait":%g' % (self._terms, count, 0 if outage else wait))
        (reply,) = block(self._transport.exchange(BLOCKING, (request,), wait + 30, self._interrupt))
        now = time.monotonic()
        leases = [Lease(fields, now) for fields in checked(reply)["leases"]]
        self._prefetch.on_leased(count, len(leases))
        with self._lock:
            self._active.update(leases)
            for lease in leases:
                self._heartbeats.add(lease)
                if self._stopping.is_set():
                    self._release(lease)
                else:
                    self._backlog.put(lease)
                    self._newest = lease
            if leases and not self._stopping.is_set():
                self._runner.wake()

    async def _watch_backlog(self) -> None:
        """Tasks begin in order, so if any has sat out a whole pause, the last to come before that pause has too."""
        while True:
            last = self._newest
            await asyncio.sleep(MAX_HOLD / 2)
            if last and last.began_at is None:
                self._prefetch.on_stalled()
                self._release_backlog()
                self._on_change()

    def _release_backlog(self) -> None:
        while lease := self._backlog.take():
            self._release(lease)

    def _release(self, lease: Lease) -> None:
        self._unreported.add(lease)
        self._active.remove(lease)
        self._reporter.release(lease)

    def _on_done(self, lease: Lease, report: Report, seconds: float) -> None:
        self._unreported.add(lease)
        self._active.remove(lease)
        self._prefetch.on_done(seconds)
        self._reporter.finish(lease, report)
        self._on_change()

    def _on_settled(self, lease: Lease) -> None:
        self._heartbeats.remove(lease)
        self._unreported.remove(lease)
        self._on_change()


def _on_thread(name: str, function: Callable[[], None]) -> asyncio.Future[None]:
    """Unlike the threads of an executor, this one does not keep the process from ending."""
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()

    def run() -> None:
        try:
            function()
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return asyncio.wrap_future(ended)


def _is_outage(error: Error) -> bool:
    return isinstance(error, Unavailable) or (isinstance(error, Refused) and will_pass(error.error))
