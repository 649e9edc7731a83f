"""What a call can raise. After any error but UnknownOutcomeError, nothing was changed."""

from collections.abc import Sequence

from .types import Result


class TimerdError(Exception):
    """A failed call. Its reason is stable, and is the same in every language."""

    reason = "UNKNOWN"


class InvalidArgumentError(TimerdError, ValueError):
    reason = "INVALID_ARGUMENT"


class TooLargeError(TimerdError):
    reason = "REQUEST_TOO_LARGE"


class AlreadyExistsError(TimerdError):
    reason = "ALREADY_EXISTS"


class NotFoundError(TimerdError):
    reason = "NOT_FOUND"


class WrongGenerationError(TimerdError):
    reason = "WRONG_GENERATION"


class LimitError(TimerdError):
    """The server is at a limit: QUEUE_FULL, MEMORY_FULL, DISK_FULL, TOO_MANY_QUEUES or TOO_MANY_STREAMS."""


class DamagedError(TimerdError):
    """The server's store has lost or altered a frozen timer that the call needs."""

    reason = "DAMAGED"


class UnauthenticatedError(TimerdError):
    reason = "UNAUTHENTICATED"


class PermissionDeniedError(TimerdError):
    reason = "PERMISSION_DENIED"


class UnavailableError(TimerdError):
    """No server took the call in the time allowed: UNREACHABLE, or NOT_SERVING."""

    reason = "UNREACHABLE"


class UnknownOutcomeError(TimerdError):
    """The call was sent, and may or may not have been applied."""

    reason = "OUTCOME_UNKNOWN"


class ClosedError(TimerdError):
    reason = "CLOSED"


class BulkError(TimerdError):
    """Some items of a call on many timers failed. The others have been applied."""

    reason = "BULK"

    def __init__(self, results: Sequence[Result | TimerdError]) -> None:
        super().__init__(results)
        self.results = results
        """An entry for each item given."""

    def __str__(self) -> str:
        failed = [i for i, result in enumerate(self.results) if isinstance(result, TimerdError)]
        return f"{len(failed)} of {len(self.results)} items failed; item {failed[0]}: {self.results[failed[0]]}"


_CLASSES: dict[str, type[TimerdError]] = {
    **{cls.reason: cls for cls in TimerdError.__subclasses__()},
    **dict.fromkeys(["QUEUE_FULL", "MEMORY_FULL", "DISK_FULL", "TOO_MANY_QUEUES", "TOO_MANY_STREAMS"], LimitError),
    "NOT_SERVING": UnavailableError,
}


def from_reason(reason: str, message: str) -> TimerdError:
    error = _CLASSES.get(reason, TimerdError)(message)
    error.reason = reason
    return error


def unknown_outcome(why: object) -> UnknownOutcomeError:
    return UnknownOutcomeError(f"the call may or may not have been applied: {why}")


def temporary(error: TimerdError) -> bool:
    """Whether a consumer, whose calls are all harmless to repeat, should try again."""
    return isinstance(error, UnavailableError | UnknownOutcomeError | LimitError) and error.reason != "TOO_MANY_QUEUES"
