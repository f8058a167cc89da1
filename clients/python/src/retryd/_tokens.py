"""The tokens that make a submit safe to send again."""

from __future__ import annotations

import os
import time

#: Seconds after which an idle token is dropped. Processes that are restored from one snapshot would share it.
MAX_IDLE = 1.0


class Tokens:
    """Uses a token again once its submit has been answered, since the daemon remembers only so many."""

    def __init__(self) -> None:
        #: Each with its last sequence and the time of its answer, the latest last.
        self._free: list[tuple[bytes, int, float]] = []

    def take(self) -> tuple[bytes, int]:
        """Gives a token that no other submit is using, and the sequence to send with it."""
        while True:
            try:
                token, sequence, answered_at = self._free.pop()
            except IndexError:
                return os.urandom(16).hex().encode(), 1
            # Only the wall clock shows the time that a process has spent in a snapshot.
            if abs(time.time() - answered_at) < MAX_IDLE:
                return token, sequence + 1

    def give_back(self, token: bytes, sequence: int) -> None:
        self._free.append((token, sequence, time.time()))
