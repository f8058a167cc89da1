"""Runs a worker's tasks in child processes, and replaces those that die."""

from __future__ import annotations

import asyncio
import contextlib
import multiprocessing
import pickle
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from .._errors import ConfigError, Error
from .._execute import error_report
from . import child
from .lease import Backlog, Lease, log
from .runners import Runner

EXIT_TIMEOUT = 5.0


class _Process:
    def __init__(self, process: BaseProcess, writer: asyncio.StreamWriter) -> None:
        self.process = process
        self.writer = writer
        self.is_ready = False
        self.lease: Lease | None = None

    def begin(self, lease: Lease) -> None:
        self.lease = lease
        lease.job._on_cancel = lambda: self.writer.write(child.pack("cancel"))
        self.writer.write(child.pack("run", lease.fields))

    def end(self) -> Lease | None:
        lease, self.lease = self.lease, None
        if lease:
            lease.job._on_cancel = None
        return lease

    async def reap(self) -> int:
        """Waits for the exit status. A thread that a task has left behind could keep the process for ever."""
        deadline = time.monotonic() + EXIT_TIMEOUT
        # `join` waits on a pipe, which a process that the task has forked may still hold.
        while (status := self.process.exitcode) is None:
            if time.monotonic() > deadline:
                self.process.kill()
            await asyncio.sleep(0.01)
        return status


class ProcessRunner(Runner):
    def __init__(self, address: child.AppAddress, concurrency: int) -> None:
        self.capacity = 0
        self._address = address
        self._concurrency = concurrency
        self._all: set[_Process] = set()
        self._idle: list[_Process] = []
        self._is_closing = False

    def start(self, backlog: Backlog, on_capacity: Callable[[], None], on_error: Callable[[Error], None]) -> None:
        self._backlog = backlog
        self._on_capacity = on_capacity
        self._on_error = on_error
        self._slots = [asyncio.create_task(self._keep_one()) for _ in range(self._concurrency)]

    def wake(self) -> None:
        self._backlog.call_soon(self._fill)

    def _fill(self) -> None:
        while self._idle and (lease := self._backlog.take()):
            self._idle.pop().begin(lease)

    async def _keep_one(self) -> None:
        while not self._is_closing:
            try:
                await self._run_one()
            except OSError as error:
                log.error("cannot start a process: %s", error)
                await asyncio.sleep(1)
            except ConfigError as error:
                return self._on_error(error)

    async def _run_one(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            # A fork would copy the locks of other threads, and the application's connections.
            process = multiprocessing.get_context("spawn").Process(target=child.main, args=(theirs, self._address))
            try:
                process.start()
            except Exception as error:
                writer.close()
                if isinstance(error, OSError):
                    raise
                raise ConfigError(f"cannot start a process: {error}") from error
        own = _Process(process, writer)
        self._all.add(own)
        if self._is_closing:
            process.kill()
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            await self._listen(own, reader)
        if own in self._idle:
            self._idle.remove(own)
        self.capacity -= own.is_ready
        lease = own.end()
        writer.close()
        status = await own.reap()
        self._all.remove(own)
        ending = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
        if status < 0:
            ending += f" ({signal.strsignal(-status)})"
        if lease:
            self._backlog.done(lease, error_report("ProcessDied", f"the process that ran the task {ending}"))
        elif not own.is_ready and not self._is_closing:
            # Before it is ready, a child cannot ward off a signal that is meant for the worker.
            if -status not in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
                raise ConfigError(f"a child process {ending} while it loaded the app")
            await asyncio.sleep(0.2)

    async def _listen(self, own: _Process, reader: asyncio.StreamReader) -> None:
        while True:
            size = int.from_bytes(await reader.readexactly(child.HEADER), "big")
            kind, value = pickle.loads(await reader.readexactly(size))
            if kind == "progress":
                if own.lease and own.lease.job._on_progress:
                    own.lease.job._on_progress(value)
                continue
            if kind == "ready":
                own.is_ready = True
                self.capacity += 1
                self._on_capacity()
            elif lease := own.end():
                self._backlog.done(lease, value)
            self._idle.append(own)
            self._fill()

    async def close(self) -> None:
        self._is_closing = True
        for own in self._all:
            if own in self._idle:
                own.writer.write(child.pack("exit"))
            else:
                own.process.kill()
        _, late = await asyncio.wait(self._slots, timeout=EXIT_TIMEOUT)
        self.kill()
        await asyncio.gather(*late)

    def kill(self) -> None:
        for own in list(self._all):
            own.process.kill()
