"""Sends each `finish` and `release` until the daemon has it."""

from __future__ import annotations

import queue
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from .. import _json
from .._client import REPLY_TIMEOUT, Backoff
from .._errors import Refused, Unavailable
from .._execute import Report, error_report, result_not_sent
from .._io import BLOCKING, block
from .._transport import Reply, Request, Transport, batch_size, is_bad_content
from .lease import Lease, log, will_pass


@dataclass
class _Entry:
    lease: Lease
    request: Request
    outcome: str | None = None
    is_substitute: bool = False
    in_doubt: bool = False


class Reporter:
    """Has a thread to itself. All that ends during one round trip goes in the next, so batches form with no timer."""

    def __init__(
        self,
        transport: Transport,
        duration: float,
        on_settled: Callable[[Lease], None],
        on_refused: Callable[[Refused], None],
    ) -> None:
        #: Once this is set, a report whose lease has surely run out is no longer kept for a daemon that is away.
        self.is_draining = False
        #: How many outcomes a drain has given up on.
        self.dropped = 0
        self._has_warned = False
        self._transport = transport
        self._duration = duration
        self._on_settled = on_settled
        self._on_refused = on_refused
        self._entries: deque[_Entry] = deque()
        #: What other threads have reported. `None` ends `run`.
        self._inbox: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()

    def finish(self, lease: Lease, report: Report, *, is_substitute: bool = False) -> None:
        if lease.is_cancelled and report.outcome in ("error:Cancelled", "error:CancelledError"):
            log.info("%s was cancelled", lease)
        elif report.outcome not in ("ok", "error:Later"):
            log.warning("%s ended with %s\n%s", lease, report.outcome, report.message)
        members = _json.join(lease.member, report.members, b"" if is_substitute else lease.progress)
        self._inbox.put(_Entry(lease, Request("finish", members), report.outcome, is_substitute))

    def release(self, lease: Lease) -> None:
        self._inbox.put(_Entry(lease, Request("release", lease.member)))

    def close(self) -> None:
        self._inbox.put(None)

    def run(self) -> None:
        backoff = None
        while True:
            while not self._entries or not self._inbox.empty():
                if not (entry := self._inbox.get()):
                    return
                self._entries.append(entry)
            size = batch_size(entry.request for entry in self._entries)
            if unsent := self._send([self._entries.popleft() for _ in range(size)]):
                self._entries.extend(unsent)
                self._drop_expired()
                backoff = backoff or Backoff()
                time.sleep(backoff.next())
            if not self._entries:
                backoff = None

    def _send(self, entries: list[_Entry]) -> list[_Entry]:
        """Gives those that must be sent again."""
        try:
            timeout = min(REPLY_TIMEOUT, max(5.0, self._duration / 3))
            replies = block(self._transport.exchange(BLOCKING, [entry.request for entry in entries], timeout))
        except Unavailable as error:
            for entry in entries:
                entry.in_doubt |= error.in_doubt
            return entries
        return [entry for entry, reply in zip(entries, replies, strict=True) if not self._settle(entry, reply)]

    def _settle(self, entry: _Entry, reply: Reply) -> bool:
        if not reply["ok"]:
            code, message = reply["error"]["code"], reply["error"]["message"]
            if will_pass(reply["error"]):
                entry.in_doubt |= code == "in_doubt"
                return False
            if code == "unknown_lease":
                # That is also the answer to a finish that arrived the first time.
                if entry.outcome and not entry.in_doubt:
                    log.warning("%s timed out or lost its lease, so %s was not recorded", entry.lease, entry.outcome)
            elif entry.outcome and not entry.is_substitute and is_bad_content(reply["error"]):
                self.finish(entry.lease, _substitute(entry.outcome, message), is_substitute=True)
                return True
            else:
                log.error("the %s of %s was refused: %s", entry.request.name, entry.lease, message)
                if not is_bad_content(reply["error"]):
                    self._on_refused(Refused(reply["error"]))
        self._on_settled(entry.lease)
        return True

    def _drop_expired(self) -> None:
        if not self.is_draining:
            return
        if not self._has_warned:
            self._has_warned = True
            log.warning("waiting up to %g s for the daemon to take what this worker still holds", self._duration)
        entries, self._entries = self._entries, deque()
        for entry in entries:
            if time.monotonic() - entry.lease.renewed_at > self._duration:
                log.error("the lease of %s ran out before the daemon took its %s", entry.lease, entry.request.name)
                if entry.outcome:
                    self.dropped += 1
                self._on_settled(entry.lease)
            else:
                self._entries.append(entry)


def _substitute(outcome: str, refusal: str) -> Report:
    if outcome == "ok":
        return result_not_sent(refusal)
    return error_report("ReportRefused", f"the task ended with {outcome}, but the daemon refused that: {refusal}")
