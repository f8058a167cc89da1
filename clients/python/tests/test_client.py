"""Submitting and asking, on both transports."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from harness import LONG, Daemon, ReplyDropper
from tasks import add, app, echo, greet

from retryd import App, JobCancelled, Refused, ResultTimeout, Unavailable, _tokens


def test_a_job_has_its_arguments_and_options(daemon: Daemon) -> None:
    at = datetime(2099, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    late = greet.options(delay=5).options(at=at, priority=3, tenant="acme", timeout=timedelta(minutes=1))
    job = late.options(meta={"trace": "é"}, retry={"max_attempts": 7, "sleep": timedelta(seconds=2)}).submit("Zoë")
    shown = app.job(job.id).show()
    assert shown["task"] == {"task": "greet", "args": {"name": "Zoë"}}
    assert (shown["name"], shown["queue"], shown["priority"], shown["tenant"]) == ("greet", "mail", 3, "acme")
    assert (shown["max_attempts"], shown["meta"]) == (7, {"trace": "é"})
    assert shown["next_at"].startswith(("2099-01-01T10:00:00", "2099-01-01T09:59:59"))
    assert greet.submit("x").show()["max_attempts"] == 5
    assert echo.submit(delay=1, self=2, token=3).show()["task"]["args"] == {"delay": 1, "self": 2, "token": 3}
    assert app.remote("far").submit([1]).show()["task"] == {"task": "far", "args": [1]}
    assert app.prepare_template("double", {"word": "ab"}).submit().show()["task"]["args"] == ["ab", "ab"]


def test_waiting_and_cancelling(daemon: Daemon) -> None:
    job = add.submit(1)
    for timeout in (0, 0.02):
        with pytest.raises(ResultTimeout):
            job.result(timeout)
    assert (job.state(), job.progress()) == ("waiting", None)
    with ThreadPoolExecutor(50) as pool:
        waits = [pool.submit(job.result, LONG) for _ in range(50)]
        assert job.cancel()
        assert all(isinstance(wait.exception(), JobCancelled) for wait in waits)
    assert not job.cancel()


def test_refusals_have_the_code(daemon: Daemon) -> None:
    with pytest.raises(Refused, match="nowhere") as refusal:
        app.submit_all([add.prepare(1), add.options(queue="nowhere").prepare(2)])
    assert (refusal.value.code, refusal.value.error["index"], daemon.count()) == ("unknown_queue", 1, 0)
    with pytest.raises(Refused, match="unknown_job"):
        app.job(99).result()
    for size in (2 << 20, 20 << 20):
        with pytest.raises(Refused, match="limit"):
            add.submit("x" * size)
    assert app.request("count")["count"] == 0


def test_duplicates_and_batches(daemon: Daemon) -> None:
    for task in (add.options(token="t"), add.options(unique="u")):
        first, second = task.submit(1), task.submit(1)
        assert (first.duplicate, second.duplicate, second.id) == (False, True, first.id)
    part = add.prepare(1)
    drafts = [part, add.prepare(2), add.options(after=[first, part], after_any=[{"index": 1}]).prepare(3)]
    one, two, last = app.submit_all(drafts, token="batch")
    assert (last.show()["after"], last.show()["after_any"]) == ([first.id, one.id], [two.id])
    assert [job.id for job in app.submit_all(drafts, token="batch")] == [one.id, two.id, last.id]
    with pytest.raises(ValueError, match="earlier"):
        app.submit_all(drafts[::-1])
    assert app.submit_all([]) == []


def test_an_http_call(daemon: Daemon) -> None:
    got = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            got.append((self.headers["X-Event"], self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.timeout = LONG
        url = f"http://127.0.0.1:{server.server_port}/"
        for body in ({"base64": "é"}, b"\xff"):
            job = app.prepare_http(url, body=body, headers={"X-Event": "paid"}).submit()
            server.handle_request()
            assert job.result(LONG) is None
    assert got == [("paid", '{"base64":"é"}'.encode()), ("paid", b"\xff")]


def test_events(daemon: Daemon) -> None:
    with app.events() as events:
        job = add.submit(1)
        assert next(event["id"] for event in events if event["event"] == "submitted") == job.id

    async def follow() -> None:
        async with app.events() as events:
            await job.acancel()
            assert (await anext(events))["event"] == "finished"
            daemon.kill()
            with pytest.raises(Unavailable):
                await anext(events)

    asyncio.run(follow())


def test_many_async_calls_need_few_connections(daemon: Daemon) -> None:
    async def main() -> None:
        files = len(os.listdir("/proc/self/fd"))
        jobs = await asyncio.gather(*(add.asubmit(n) for n in range(600)))
        waits = asyncio.gather(*(job.aresult(LONG) for job in jobs))
        assert (await jobs[-1].ashow())["task"]["args"] == {"a": 599}
        assert len(os.listdir("/proc/self/fd")) < files + 50
        daemon.worker()
        assert await waits == list(range(1, 601))

    asyncio.run(main())
    assert asyncio.run(app.job(1).astate()) == "succeeded"


def test_waits_that_have_no_connection_time_out_and_outlast_a_restart(daemon: Daemon) -> None:
    async def main() -> None:
        first, *jobs = await app.asubmit_all(add.prepare(n) for n in range(1200))
        waits = asyncio.gather(*(job.aresult(LONG) for job in jobs))
        await asyncio.sleep(0)
        with pytest.raises(ResultTimeout):
            await first.aresult(0.1)
        daemon.restart()
        daemon.worker()
        assert await waits == list(range(2, 1201))

    asyncio.run(main())


def test_a_wait_that_has_no_connection_learns_of_a_removal(daemon: Daemon) -> None:
    async def main() -> None:
        *others, last = await app.asubmit_all(add.prepare(n) for n in range(40))
        waits = asyncio.gather(*(job.aresult(LONG) for job in others))
        await asyncio.sleep(0)
        wait = asyncio.create_task(last.aresult(LONG))
        with pytest.raises(ResultTimeout):
            await last.aresult(0.1)
        app.request("cancel", ids=[last.id])
        app.request("remove", ids=[last.id])
        with pytest.raises((Refused, JobCancelled)):
            await wait
        daemon.worker()
        assert await waits == list(range(1, 40))

    asyncio.run(main())


def test_an_abandoned_wait_does_not_answer_a_later_call(daemon: Daemon) -> None:
    async def main() -> None:
        first, second = await app.asubmit_all([add.prepare(1), add.prepare(2)])
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(first.aresult(), 0.02)
        await first.acancel()
        assert (await app.arequest("show", id=second.id))["job"]["id"] == second.id

    asyncio.run(main())


FORKS = """
import os
from concurrent.futures import ThreadPoolExecutor
from tasks import add

def check(n):
    assert add.submit(n, os.getpid()).show()["task"]["args"] == {"a": n, "b": os.getpid()}

check(0)
is_child = os.fork() == 0
with ThreadPoolExecutor(4) as pool:
    list(pool.map(check, range(40)))
assert is_child or os.wait()[1] == 0
"""


def test_threads_and_forks_share_an_app(daemon: Daemon) -> None:
    assert daemon.run(sys.executable, "-c", FORKS).wait() == 0
    assert daemon.count() == 81


def test_a_token_is_used_again_only_when_it_is_free_and_recent(monkeypatch: pytest.MonkeyPatch) -> None:
    clock = SimpleNamespace(time=lambda: 1000.0)
    monkeypatch.setattr(_tokens, "time", clock)
    tokens = _tokens.Tokens()
    token, sequence = tokens.take()
    assert tokens.take()[0] != token
    tokens.give_back(token, sequence)
    assert tokens.take() == (token, sequence + 1)
    tokens.give_back(token, sequence + 1)
    clock.time = lambda: 1005.0
    assert tokens.take()[0] != token


def test_a_task_cannot_have_a_token() -> None:
    with pytest.raises(TypeError, match="stands for one submit"):
        app.remote("add", token="t")


def test_a_lost_reply_queues_nothing_twice(daemon: Daemon) -> None:
    with contextlib.closing(ReplyDropper(daemon, 2)) as proxy:
        far = App(**proxy.place)
        first = far.remote("add", unique="u").submit(a=1)
        assert (first.id, first.duplicate) == (1, False)
        proxy.drops = 2
        assert asyncio.run(far.remote("add").asubmit(a=1)).id == 2
        assert (proxy.drops, daemon.count()) == (0, 2)
        proxy.drops = 1
        with pytest.raises(Unavailable) as away:
            far.request("pause", queue="mail")
        assert away.value.in_doubt


def test_calls_outlast_a_restart(daemon: Daemon) -> None:
    job = add.submit(1)
    with ThreadPoolExecutor(2) as pool:
        wait = pool.submit(job.result, LONG)
        daemon.kill()
        with pytest.raises(Unavailable, match="no daemon answers") as away:
            App(patience=0.05).remote("add").submit()
        assert not away.value.in_doubt
        submit = pool.submit(lambda: add.submit(2))
        daemon.start()
        assert submit.result().id == 2
        job.cancel()
        assert isinstance(wait.exception(), JobCancelled)
