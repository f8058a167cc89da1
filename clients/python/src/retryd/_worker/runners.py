"""What runs a worker's tasks: threads, or an event loop."""

from __future__ import annotations

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .. import _execute
from .._errors import Error
from .._execute import Report, Tasks, error_report
from .lease import Backlog, Lease


class Runner(ABC):
    """Takes leases from the backlog and runs them. It is started and closed on the coordinator's loop."""

    #: How many tasks it can run at once just now.
    capacity: int

    @abstractmethod
    def start(self, backlog: Backlog, on_capacity: Callable[[], None], on_error: Callable[[Error], None]) -> None: ...

    @abstractmethod
    def wake(self) -> None:
        """Says that the backlog has grown. Any thread may call it."""

    @abstractmethod
    async def close(self) -> None:
        """Frees what it holds, once no task is running."""

    def kill(self) -> None:  # noqa: B027
        """Ends whatever would outlive this process. A signal handler calls it."""


class ThreadRunner(Runner):
    def __init__(self, tasks: Tasks, concurrency: int) -> None:
        self.capacity = concurrency
        self._tasks = tasks

    def start(self, backlog: Backlog, on_capacity: Callable[[], None], on_error: Callable[[Error], None]) -> None:
        self._backlog = backlog
        for n in range(self.capacity):
            threading.Thread(target=self._work, name=f"retryd-{n}", daemon=True).start()

    def _work(self) -> None:
        while lease := self._backlog.take(wait=True):
            self._backlog.done(lease, _execute.run(self._tasks, lease.job))

    def wake(self) -> None:
        """The threads wait on the backlog itself."""

    async def close(self) -> None:
        for _ in range(self.capacity):
            self._backlog.put(None)


class AsyncioRunner(Runner):
    """Runs `async` tasks on `loop`, and plain ones on threads.

    That loop is not the coordinator's, so a task that blocks it stops no heartbeat.
    """

    def __init__(self, tasks: Tasks, concurrency: int, loop: asyncio.AbstractEventLoop) -> None:
        self.capacity = concurrency
        self._tasks = tasks
        self._loop = loop
        self._running: dict[asyncio.Future[Report], Lease] = {}
        self._threads = ThreadPoolExecutor(concurrency, "retryd")

    def start(self, backlog: Backlog, on_capacity: Callable[[], None], on_error: Callable[[Error], None]) -> None:
        self._backlog = backlog

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._fill)

    def _fill(self) -> None:
        while len(self._running) < self.capacity and (lease := self._backlog.take()):
            running: asyncio.Future[Report]
            if _execute.is_async(self._tasks, lease.job):
                running = self._loop.create_task(_execute.arun(self._tasks, lease.job))
            else:
                running = self._loop.run_in_executor(self._threads, _execute.run, self._tasks, lease.job)
            self._running[running] = lease
            running.add_done_callback(self._on_done)

    def _on_done(self, running: asyncio.Future[Report]) -> None:
        lease = self._running.pop(running)
        if running.cancelled():
            self._backlog.done(lease, error_report("CancelledError", "the program cancelled the task before it began"))
        else:
            self._backlog.done(lease, running.result())
        self._fill()

    async def close(self) -> None:
        self._threads.shutdown(wait=False)
