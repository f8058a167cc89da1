"""How many tasks a worker takes beyond its free slots."""

from __future__ import annotations

#: The seconds of work that a worker takes ahead. Tasks that last longer than this are never taken ahead.
HORIZON = 0.02
#: Tasks that come one by one also fill each request for one, so it takes this many in a row to suggest a backlog.
MIN_STREAK = 8


class Prefetch:
    """Grows while tasks are quick and the queue fills every request, and drops to nothing when either ends."""

    def __init__(self, concurrency: int, limit: int) -> None:
        self._concurrency = concurrency
        self._limit = limit
        #: How many tasks have come since the queue last failed to fill a request.
        self._streak = 0
        self._mean_seconds: float | None = None

    @property
    def size(self) -> int:
        if self._streak < MIN_STREAK or self._mean_seconds is None or self._mean_seconds >= HORIZON:
            return 0
        return min(self._limit, 2 * self._streak, int(self._concurrency * HORIZON / max(self._mean_seconds, 1e-6)))

    def on_leased(self, asked: int, got: int) -> None:
        self._streak = self._streak + got if got == asked else 0

    def on_done(self, seconds: float) -> None:
        # One very long task must not outweigh the hundreds of quick ones that follow it.
        seconds = min(seconds, 1.0)
        mean = seconds if self._mean_seconds is None else self._mean_seconds
        self._mean_seconds = mean + (seconds - mean) / 8

    def on_stalled(self) -> None:
        self._streak = 0
        self._mean_seconds = 2 * HORIZON
