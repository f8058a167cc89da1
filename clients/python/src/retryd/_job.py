"""A job before it is submitted, and after."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar

from . import _json
from ._errors import JobCancelled, JobFailed, Refused
from ._io import ASYNCIO, BLOCKING, Io, block
from ._transport import Request

if TYPE_CHECKING:
    from ._app import App

R = TypeVar("R", covariant=True)

State = Literal["waiting", "running", "succeeded", "failed", "expired", "cancelled"]
Duration = float | str | timedelta


class JobOptions(TypedDict, total=False):
    """The fields of a job, as the protocol names them. `None` leaves one unset."""

    queue: str | None
    #: The job's `name` in lists and filters. For a task it is the task's name unless set.
    label: str | None
    policy: str | None
    max_attempts: int | None
    retry: Mapping[str, Any] | None
    priority: int | None
    delay: Duration | None
    at: datetime | str | None
    timeout: Duration | None
    target: str | None
    tenant: str | None
    unique: str | None
    unique_until: Literal["finished", "started"] | None
    unique_for: Duration | None
    on_duplicate: Literal["keep", "replace"] | None
    order: str | None
    after: Sequence[Job[Any] | Draft[Any] | int | Mapping[str, int]] | None
    after_any: Sequence[Job[Any] | Draft[Any] | int | Mapping[str, int]] | None
    on_failure: str | None
    on_success: str | None
    meta: Mapping[str, Any] | None
    #: The same submit with this token queues nothing more for 10 minutes.
    token: str | None


def plain(value: Any) -> Any:
    """Gives a duration or a time as the protocol takes it. A time with no zone is local."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.astimezone(timezone.utc).isoformat()
    return value


class Options:
    """Job options, checked and encoded once for any number of jobs."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - JobOptions.__optional_keys__:
            raise TypeError(f"unknown job option {min(unknown)!r}")
        self.given = options
        fields = {key: plain(value) for key, value in options.items() if value is not None}
        self.token: str | None = fields.pop("token", None)
        self.parents: dict[str, list[object]] = {
            key: list(fields.pop(key)) for key in ("after", "after_any") if key in fields
        }
        if "label" in fields:
            fields["name"] = fields.pop("label")
        if "meta" in fields:
            fields["meta"] = dict(fields["meta"])
        if "retry" in fields:
            fields["retry"] = {key: plain(value) for key, value in fields["retry"].items()}
        if "max_attempts" in fields:
            fields.setdefault("retry", {})["max_attempts"] = fields.pop("max_attempts")
        self.max_attempts: int | None = fields.get("retry", {}).get("max_attempts")
        self.members = _json.members(fields, "options")

    def updated(self, options: Mapping[str, Any]) -> Options:
        inherited = dict(self.given)
        # Each of these says in another way what an inherited option says, and so replaces it.
        if "delay" in options or "at" in options:
            inherited.update(delay=None, at=None)
        if "max_attempts" in (options.get("retry") or ()):
            inherited.update(max_attempts=None)
        return Options({**inherited, **options})


class Draft(Generic[R]):
    """A job that is not queued yet. Submit it alone, or with others through `App.submit_all`."""

    def __init__(self, app: App, operation: bytes, options: Options) -> None:
        self._app = app
        self._operation = operation
        self._options = options

    def _encode(self, earlier: Mapping[Draft[Any], int]) -> bytes:
        def name(parent: object) -> object:
            if not isinstance(parent, Draft):
                return parent.id if isinstance(parent, Job) else parent
            if parent not in earlier:
                raise ValueError("a draft in after or after_any must come earlier in the same submit_all")
            return {"index": earlier[parent]}

        parents = {key: [name(parent) for parent in named] for key, named in self._options.parents.items()}
        relations = _json.members(parents, "options") if parents else b""
        return b"{%s}" % _json.join(self._operation, self._options.members, relations)

    def as_dict(self) -> dict[str, Any]:
        """The job as the protocol writes it, which `App.prepare` takes back. The token is not part of it."""
        job: dict[str, Any] = _json.decode(self._encode({}))
        return job

    async def _submit(self, io: Io, token: str | None) -> Job[R]:
        token = self._options.token if token is None else token
        reply = await self._app._client.submit(io, b'"job":%s' % self._encode({}), token)
        return Job(self._app, reply["id"], reply["duplicate"])

    def submit(self, *, token: str | None = None) -> Job[R]:
        """Queues the job. It is on disk when this returns."""
        return block(self._submit(BLOCKING, token))

    async def asubmit(self, *, token: str | None = None) -> Job[R]:
        return await self._submit(ASYNCIO, token)


async def submit_all(app: App, io: Io, drafts: Iterable[Draft[R]], token: str | None) -> list[Job[R]]:
    places: dict[Draft[Any], int] = {}
    jobs = []
    for index, draft in enumerate(drafts):
        if draft._options.token is not None:
            raise ValueError("a token covers a whole submit; give it to submit_all, and not to one of its jobs")
        jobs.append(draft._encode(places))
        places[draft] = index
    if not jobs:
        return []
    reply = await app._client.submit(io, b'"jobs":[%s]' % b",".join(jobs), token)
    return [Job(app, receipt["id"], receipt["duplicate"]) for receipt in reply["jobs"]]


class Job(Generic[R]):
    """A job in the daemon. Each method asks the daemon anew, and has an `async` twin whose name starts with `a`."""

    def __init__(self, app: App, id: int, duplicate: bool = False) -> None:
        self._app = app
        self.id = id
        #: Whether the daemon had this job already, by its token or its `unique` key.
        self.duplicate = duplicate

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    async def _result(self, io: Io, timeout: float | timedelta | None) -> R:
        job = await self._app._client.wait(io, self.id, plain(timeout))
        if job["state"] != "succeeded":
            raise JobCancelled(job) if job["state"] == "cancelled" else JobFailed(job)
        result: Any = job.get("result")
        return result  # type: ignore[no-any-return]

    def result(self, timeout: float | timedelta | None = None) -> R:
        """Waits for the job to end, through all of its retries. Raises `JobFailed` or `ResultTimeout`."""
        return block(self._result(BLOCKING, timeout))

    async def aresult(self, timeout: float | timedelta | None = None) -> R:
        return await self._result(ASYNCIO, timeout)

    async def _show(self, io: Io) -> dict[str, Any]:
        job: dict[str, Any] = (await self._app._client.call(io, Request("show", b'"id":%d' % self.id)))["job"]
        return job

    def show(self) -> dict[str, Any]:
        """The whole job, with its attempts, as the protocol gives it."""
        return block(self._show(BLOCKING))

    async def ashow(self) -> dict[str, Any]:
        return await self._show(ASYNCIO)

    def state(self) -> State:
        state: State = self.show()["state"]
        return state

    async def astate(self) -> State:
        state: State = (await self.ashow())["state"]
        return state

    def progress(self) -> Any:
        """What the task last reported, or `None`."""
        return self.show().get("progress")

    async def aprogress(self) -> Any:
        return (await self.ashow()).get("progress")

    async def _cancel(self, io: Io) -> bool:
        try:
            return bool((await self._app._client.call(io, Request("cancel", b'"ids":[%d]' % self.id)))["count"])
        except Refused as refusal:
            if refusal.code != "wrong_state":
                raise
            return False

    def cancel(self) -> bool:
        """Cancels the job. False means that it had ended already."""
        return block(self._cancel(BLOCKING))

    async def acancel(self) -> bool:
        return await self._cancel(ASYNCIO)
