"""An application: its tasks, and the way to its daemon."""

from __future__ import annotations

import base64
import inspect
import operator
import os
import re
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from . import _json
from ._client import MAX_PATIENCE, Client
from ._errors import ConfigError
from ._events import Events
from ._http import HttpTransport
from ._io import ASYNCIO, BLOCKING, Io, block
from ._job import Draft, Job, JobOptions, Options, plain, submit_all
from ._task import AsyncTask, LocalTask, Task, TaskRef, bind_remote
from ._transport import Request, Transport
from ._unix import UnixTransport
from ._worker.worker import Worker, WorkerOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")

_READS = frozenset({"show", "wait", "list", "count", "logs", "follow", "status", "failures", "policies", "schedules"})


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App:
    """Holds tasks and submits jobs. One app can be shared by threads, event loops and forked processes.

    With neither `socket` nor `url`, it reads `RETRYD_URL` or else `RETRYD_SOCKET` when it is first used, and with
    neither of those it finds the daemon as the command line does. A call waits up to `patience` seconds for a daemon
    that is away.
    """

    def __init__(
        self,
        *,
        socket: str | os.PathLike[str] | None = None,
        url: str | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        patience: float = 30.0,
    ) -> None:
        if socket and url:
            raise ConfigError("give a socket or a URL, and not both")
        if not 0 <= patience <= MAX_PATIENCE:
            raise ConfigError(f"patience must be from 0 to {MAX_PATIENCE:g} s, since a submit's token runs out")
        self.tasks: dict[str, LocalTask[..., Any]] = {}
        self._socket = os.fspath(socket) if socket else None
        self._url = url
        self._token = token
        self._ca_file = os.fspath(ca_file) if ca_file else None
        self._patience = patience
        self._made_client: Client | None = None

    def _new_transport(self) -> Transport:
        env = os.environ.get
        url = None if self._socket else self._url or env("RETRYD_URL")
        if url:
            return HttpTransport(url, self._token or env("RETRYD_TOKEN"), self._ca_file or env("RETRYD_CA_FILE"))
        return UnixTransport(self._socket or env("RETRYD_SOCKET"))

    @property
    def _client(self) -> Client:
        # Two threads may each make one, which is harmless. A lock could be held at the moment of a fork.
        if not self._made_client:
            self._made_client = Client(self._new_transport(), self._patience)
        return self._made_client

    def close(self) -> None:
        """Closes idle connections. The app can still be used."""
        if self._made_client:
            self._made_client.transport.close()

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, *, name: str | None = None, **options: Unpack[JobOptions]) -> _Decorator: ...
    def task(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Makes a function a task, under its own name unless `name` is given."""

        def register(function: Callable[..., Any]) -> LocalTask[..., Any]:
            if not callable(function):
                raise TypeError("app.task takes a function; give the task's name as name=")
            key = name or function.__name__
            if (other := self.tasks.get(key)) and _origin(other.function) != _origin(function):
                raise ConfigError(f"{_origin(other.function)} is the task {key!r} already; give one of them a name=")
            kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
            self.tasks[key] = kind(self, key, function, _task_options(key, options))
            return self.tasks[key]

        return register if function is None else register(function)

    def remote(self, name: str, /, **options: Unpack[JobOptions]) -> TaskRef[..., Any]:
        """A task that another program serves. It takes keyword arguments, or one value that becomes its `args`."""
        return TaskRef(self, name, bind_remote, _task_options(name, options))

    def prepare_http(
        self,
        url: str,
        *,
        method: str | None = None,
        headers: Mapping[str, Any] | None = None,
        body: str | bytes | dict[str, Any] | list[Any] | None = None,
        sign: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Draft[None]:
        """An HTTP call for the daemon to make. A `body` that is a dict or a list is sent as JSON."""
        content: object = body
        if isinstance(body, bytes):
            content = {"base64": base64.b64encode(body).decode()}
        elif isinstance(body, (dict, list)):
            # It goes as text, or else a dict whose one key is "base64" would be taken for bytes.
            content = _json.encode(body, "body").decode()
        call = {"url": url, "method": method, "headers": headers and dict(headers), "body": content, "sign": sign}
        fields = {key: value for key, value in call.items() if value is not None}
        return Draft(self, b'"http":' + _json.encode(fields, "http"), Options(options))

    def prepare_template(
        self, name: str, params: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]
    ) -> Draft[Any]:
        """A job from a template of the daemon's config."""
        return Draft(self, _json.members({"template": name, "params": dict(params or {})}, "job"), Options(options))

    def prepare(self, job: Mapping[str, Any], **options: Unpack[JobOptions]) -> Draft[Any]:
        """Any job, as the protocol writes it. The options replace its fields."""
        extra = Options(options)
        replaced = _json.decode(b"{%s}" % extra.members).keys() | extra.parents.keys()
        return Draft(self, _json.members({key: job[key] for key in job if key not in replaced}, "job"), extra)

    def submit_all(self, drafts: Iterable[Draft[R]], *, token: str | None = None) -> list[Job[R]]:
        """Queues all of the jobs or none. A job's `after` can name drafts that come before it."""
        return block(submit_all(self, BLOCKING, drafts, token))

    async def asubmit_all(self, drafts: Iterable[Draft[R]], *, token: str | None = None) -> list[Job[R]]:
        return await submit_all(self, ASYNCIO, drafts, token)

    def job(self, id: int) -> Job[Any]:
        """The job with this id. The daemon is not asked until the job is used."""
        return Job(self, operator.index(id))

    async def _request(self, io: Io, name: str, fields: dict[str, Any]) -> dict[str, Any]:
        if not re.fullmatch(r"[a-z_]+", name) or name == "events":
            raise ValueError(f"{name!r} is not a request that has one reply")
        if name == "submit" and fields.get("token") is None and not fields.get("dry_run"):
            fields.update(token=os.urandom(16).hex(), sequence=1)
        request = Request(name, _json.members({key: plain(value) for key, value in fields.items()}, name))
        return await self._client.call(io, request, is_repeatable=name == "submit" or name in _READS, is_quick=False)

    def request(self, name: str, /, **fields: Any) -> dict[str, Any]:
        """Sends any request of the protocol, and gives its reply. A change that is in doubt is not sent again."""
        return block(self._request(BLOCKING, name, fields))

    async def arequest(self, name: str, /, **fields: Any) -> dict[str, Any]:
        return await self._request(ASYNCIO, name, fields)

    def events(self) -> Events:
        """What happens in the daemon from now on."""
        return Events(self._client)

    def work(self, **options: Unpack[WorkerOptions]) -> None:
        """Runs tasks until SIGTERM or SIGINT, and then drains."""
        Worker(self, **options).run()

    async def awork(self, **options: Unpack[WorkerOptions]) -> None:
        """As `work`, with `async` tasks on the caller's event loop. Cancelling it drains the worker too."""
        await Worker(self, **options).arun()


def _task_options(name: str, options: Mapping[str, Any]) -> Options:
    if options.get("token") is not None:
        raise TypeError("a token stands for one submit, so a task cannot have one; give it to the task's options()")
    return Options({"label": name, **options})


def _origin(function: Callable[..., Any]) -> str:
    """Where a function is defined, which stays the same when its module is reloaded."""
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"
