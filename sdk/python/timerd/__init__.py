"""The client of timerd, a durable timer service. Start with Client or AsyncClient."""

from .aio import AsyncClient
from .client import Client
from .errors import (
    AlreadyExistsError,
    BulkError,
    ClosedError,
    DamagedError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    TimerdError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnknownOutcomeError,
    WrongGenerationError,
)
from .types import TLS, Firing, Reschedule, Result, Schedule, Settings, Stats, Stop, Timer, Webhook
from .verdicts import GiveUp, RetryAfter, Snooze

__all__ = [
    "TLS",
    "AlreadyExistsError",
    "AsyncClient",
    "BulkError",
    "Client",
    "ClosedError",
    "DamagedError",
    "Firing",
    "GiveUp",
    "InvalidArgumentError",
    "LimitError",
    "NotFoundError",
    "PermissionDeniedError",
    "Reschedule",
    "Result",
    "RetryAfter",
    "Schedule",
    "Settings",
    "Snooze",
    "Stats",
    "Stop",
    "Timer",
    "TimerdError",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnknownOutcomeError",
    "Webhook",
    "WrongGenerationError",
]
