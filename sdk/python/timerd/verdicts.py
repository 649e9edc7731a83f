"""What a handler can raise to say what becomes of its firing. Any other exception is a failed attempt."""

from datetime import datetime

from .types import Duration


class RetryAfter(Exception):
    """A failed attempt, to be retried after delay in place of the usual backoff."""

    def __init__(self, delay: Duration, reason: object = "failed") -> None:
        super().__init__(str(reason))
        self.delay = delay


class GiveUp(Exception):
    """A failure that no retry will mend. A one-shot timer is dead, and a repeating one moves to its next tick."""


class Snooze(Exception):
    """Be called again after a delay or at a time, as a new generation, with no attempt spent.

    Zero yields to more urgent firings. A payload replaces the timer's, to carry progress forward.
    A timer that has been stopped ends instead.
    """

    def __init__(self, when: Duration | datetime = 0, payload: bytes | str | None = None) -> None:
        super().__init__(when)
        self.when, self.payload = when, payload
