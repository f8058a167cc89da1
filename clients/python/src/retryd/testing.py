"""Unit tests of an app, with no daemon."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _execute, _json
from ._app import App
from ._client import Client
from ._current import CurrentJob
from ._errors import JobFailed, ResultTimeout
from ._io import ASYNCIO, BLOCKING, Io, block
from ._job import Options, State
from ._task import AsyncTask, LocalTask, Task
from ._transport import Interrupt, Reply, Request, Transport
from ._watcher import FINAL_STATES

__all__ = ["FakeDaemon", "RecordedJob"]


@dataclass
class RecordedJob:
    id: int
    #: The job as it was submitted, with ids in `after` and `after_any`.
    fields: dict[str, Any]
    state: State = "waiting"
    result: Any = None
    progress: Any = None
    attempts: list[dict[str, Any]] = field(default_factory=list)
    cause: str | None = None

    def _of_task(self, key: str) -> Any:
        task = self.fields.get("task")
        return task.get(key) if isinstance(task, dict) else None

    @property
    def task(self) -> str | None:
        """The task's name, or `None` for another kind of job."""
        name: str | None = self._of_task("task")
        return name

    @property
    def args(self) -> Any:
        return self._of_task("args")

    @property
    def queue(self) -> str:
        queue: str = self.fields.get("queue", "default")
        return queue

    def _parent_ids(self) -> list[int]:
        return [*self.fields.get("after", ()), *self.fields.get("after_any", ())]

    def _record(self, report: _execute.Report) -> None:
        finish = _json.decode(b"{%s}" % report.members)
        self.attempts.append({"n": len(self.attempts) + 1, **finish})
        if report.outcome == "ok":
            self.state, self.cause, self.result = "succeeded", "ok", finish.get("result")
        elif "retry_after" in finish:
            self.state = "waiting"
        else:
            self.state, self.cause = "failed", "stop_on" if finish.get("stop") else "max_attempts"

    def _show(self) -> dict[str, Any]:
        shown = {**self.fields, **vars(self), "queue": self.queue, "fields": None}
        return copy.deepcopy({key: value for key, value in shown.items() if value is not None})


class FakeDaemon:
    """Stands in for the daemon of `app` inside a `with` block.

    Submits are recorded in `jobs`. A task runs only when `run` is called or its `result` is asked for, and then in
    the caller's thread. Delays are ignored, and a failure is final. A task that raises `Later` goes on waiting.
    """

    def __init__(self, app: App) -> None:
        self.jobs: list[RecordedJob] = []
        self._app = app
        self._tokens: dict[tuple[str, int], list[Reply]] = {}
        self._real: Client | None = None
        self._stubs: dict[str, LocalTask[..., Any]] = {}
        self._call_stub: dict[str, LocalTask[..., Any]] = {}

    def __enter__(self) -> FakeDaemon:
        self._real = self._app._made_client
        self._app._made_client = Client(_FakeTransport(self), 0)
        return self

    def __exit__(self, *_: object) -> None:
        self._app._made_client = self._real

    def stub(self, name: str, function: Callable[..., object]) -> None:
        """Serves the task of this name with `function`, in place of another program or of the app's own function."""
        self._stubs[name] = self._as_task(name, function)

    def stub_calls(self, function: Callable[[dict[str, Any]], object]) -> None:
        """Gives the `http` field of each call to `function`. The call fails if that raises."""
        self._call_stub = {"call": self._as_task("call", function)}

    def succeed(self, id: int, result: object = None) -> None:
        """Ends a waiting job of any kind with this result."""
        self._waiting(id)._record(_execute.success(result))

    def fail(self, id: int, message: str) -> None:
        """Fails a waiting job of any kind for good."""
        self._waiting(id)._record(_execute.error_report("Error", message, stop=True))

    def _as_task(self, name: str, function: Callable[..., object]) -> LocalTask[..., Any]:
        kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
        return kind(self._app, name, function, Options({}))

    def _waiting(self, id: int) -> RecordedJob:
        if not 1 <= id <= len(self.jobs) or self.jobs[id - 1].state != "waiting":
            raise ValueError(f"job {id} is not waiting")
        return self.jobs[id - 1]

    def run(self, *, check: bool = True) -> None:
        """Runs each waiting task once, and those that they submit. With `check`, a failure raises `JobFailed`."""
        block(self._run_all(BLOCKING, check))

    async def arun(self, *, check: bool = True) -> None:
        await self._run_all(ASYNCIO, check)

    async def _run_all(self, io: Io, check: bool) -> None:
        # The list grows as tasks submit more, and a job always comes after its parents.
        for job in self.jobs:
            if job.state == "waiting":
                await self._attempt(io, job)
                if check and job.cause not in (None, "ok", "cancelled"):
                    raise JobFailed(job._show())

    async def _attempt(self, io: Io, job: RecordedJob) -> None:
        parents = [self.jobs[id - 1] for id in job._parent_ids()]
        if job.state != "waiting" or any(parent.state not in FINAL_STATES for parent in parents):
            return
        if any(self.jobs[id - 1].state != "succeeded" for id in job.fields.get("after", ())):
            job.state, job.cause = "failed", "after"
            return
        lease = {**job._show(), "attempt": len(job.attempts) + 1, "parents": [parent._show() for parent in parents]}
        tasks = {**self._app.tasks, **self._stubs}
        if is_call := "http" in lease:
            tasks, lease["task"] = self._call_stub, {"task": "call", "args": [lease["http"]]}
        if not _execute.find(tasks, lease.get("task")):
            return
        current = CurrentJob(lease)
        current._on_progress = lambda progress: setattr(job, "progress", _json.decode(progress))
        job.state = "running"
        if io is ASYNCIO and _execute.is_async(tasks, current):
            report = await asyncio.create_task(_execute.arun(tasks, current))
        else:
            report = _execute.run(tasks, current)
        # A call has no result.
        job._record(_execute.success(None) if is_call and report.outcome == "ok" else report)

    def _add(self, fields: dict[str, Any], batch: list[Reply]) -> Reply:
        for key in fields.keys() & {"after", "after_any"}:
            fields[key] = [it if isinstance(it, int) else batch[it["index"]]["id"] for it in fields[key]]
        job = RecordedJob(len(self.jobs) + 1, fields)
        if "unique" in fields:
            for other in self.jobs:
                holds_key = (other.queue, other.fields.get("unique")) == (job.queue, fields["unique"])
                if holds_key and other.state == "waiting" and fields.get("on_duplicate") == "replace":
                    other.fields = fields
                if holds_key and other.state not in FINAL_STATES:
                    return {"id": other.id, "duplicate": True}
        self.jobs.append(job)
        return {"id": job.id, "duplicate": False}

    def _submit(self, fields: dict[str, Any]) -> Reply:
        token = fields["token"], fields.get("sequence", 0)
        if token in self._tokens:
            receipts = [{**receipt, "duplicate": True} for receipt in self._tokens[token]]
        else:
            receipts = []
            for job in fields["jobs"] if "jobs" in fields else [fields["job"]]:
                receipts.append(self._add(job, receipts))
            self._tokens[token] = receipts
        return {"jobs": receipts} if "jobs" in fields else receipts[0]

    async def _wait(self, io: Io, job: RecordedJob) -> None:
        needed = {job.id}
        for earlier in reversed(self.jobs[: job.id]):
            if earlier.id in needed:
                needed.update(earlier._parent_ids())
        for id in sorted(needed):
            await self._attempt(io, self.jobs[id - 1])
        if job.state not in FINAL_STATES:
            raise ResultTimeout(f"job {job.id} cannot end here: it was put off, or needs a stub, succeed() or fail()")

    async def _answer(self, io: Io, request: Request) -> Reply:
        fields = _json.decode(b"{%s}" % request.members)
        if request.name == "submit" and not fields.get("dry_run"):
            return {"ok": True, **self._submit(fields)}
        if request.name not in ("show", "wait", "cancel") or "filter" in fields:
            raise NotImplementedError(f"FakeDaemon does not answer this {request.name}")
        ids = fields["ids"] if "ids" in fields else [fields["id"]]
        if not all(1 <= id <= len(self.jobs) for id in ids):
            return {"ok": False, "error": {"code": "unknown_job", "message": "no such job"}}
        jobs = [self.jobs[id - 1] for id in ids]
        if request.name == "cancel":
            waiting = [job for job in jobs if job.state == "waiting"]
            for job in waiting:
                job.state = job.cause = "cancelled"
            return {"ok": True, "count": len(waiting)}
        if request.name == "wait":
            await self._wait(io, jobs[0])
        return {"ok": True, "job": jobs[0]._show()}


class _FakeTransport(Transport):
    def __init__(self, daemon: FakeDaemon) -> None:
        self._daemon = daemon

    async def exchange(
        self, io: Io, requests: Sequence[Request], timeout: float | None, interrupt: Interrupt | None = None
    ) -> list[Reply]:
        return [await self._daemon._answer(io, request) for request in requests]

    def events(self, io: Io) -> AsyncGenerator[Reply, None]:
        raise NotImplementedError("FakeDaemon has no events")

    def close(self) -> None:
        pass
