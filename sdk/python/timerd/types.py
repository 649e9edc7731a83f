"""What calls take and return. Names are those of timerd.proto, which describes each, without their `_ms`."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, TypedDict

Duration = timedelta | float
"""A number is seconds."""

State = Literal["pending", "ready", "in_flight", "dead", "ended"]
Outcome = Literal["in_time", "too_late", "not_found"]
Priority = Literal["immediate", "high", "normal", "low", "idle"]
IfExists = Literal["keep", "replace", "update", "once"]
Ending = Literal["acked", "stopped", "purged"]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Options(TypedDict, total=False):
    """What a timer keeps for its whole life."""

    priority: Priority
    every: Duration
    every_days: int
    every_months: int
    cron: str
    time_zone: str
    not_before: datetime
    until: datetime
    max_ticks: int
    jitter: Duration
    max_attempts: int
    max_delay: Duration
    grace: Duration


class ScheduleArguments(Options, total=False):
    """With neither delay nor at, a one-shot timer is due at once and a repeating one at its first tick."""

    delay: Duration
    at: datetime
    payload: bytes | str
    headers: Mapping[str, str]
    if_exists: IfExists


class RescheduleArguments(TypedDict, total=False):
    """With neither delay nor at, the timer is due at once."""

    delay: Duration
    at: datetime
    if_generation: int
    keep_phase: bool


class StopArguments(TypedDict, total=False):
    if_generation: int
    force: bool


class Name(TypedDict):
    queue: str
    id: str


class Schedule(Name, ScheduleArguments):
    """An item of schedule_many."""


class Reschedule(Name, RescheduleArguments):
    """An item of reschedule_many."""


class Stop(Name, StopArguments):
    """An item of stop_many."""


class Filter(TypedDict, total=False):
    id_prefix: str
    state: State
    due_before: datetime


class ListArguments(Filter, total=False):
    by_deadline: bool
    omit_payloads: bool


class PurgeArguments(Filter, total=False):
    all: bool  # required when there is no filter
    dry_run: bool


class Webhook(TypedDict, total=False):
    """In a change, what is left out stays as it is."""

    url: str
    secret: str
    rotate_secret: bool
    raw: bool
    timeout: Duration
    headers: Mapping[str, str]
    concurrency: int
    redacted: bool
    off: bool
    previous_secret: str
    previous_secret_until: datetime


class Settings(TypedDict, total=False):
    """A queue's settings. Given to configure, None returns one to its default."""

    rate: float | None
    burst: int | None
    max_in_flight: int | None
    max_attempts: int | None
    min_backoff: Duration | None
    max_backoff: Duration | None
    keep_ended: Duration | None
    webhook: Webhook | None


class ConsumeArguments(TypedDict, total=False):
    concurrency: int  # handlers at once; 16
    prefetch: int  # firings held beyond those; 0
    ack_timeout: Duration  # how long the server waits if this process freezes; 30 s
    drain_timeout: Duration  # how long handlers and their answers have, at the end; 20 s
    id: str  # consume this timer alone, ahead of the queue's other consumers
    max_firings: int  # return once this many are handled and answered


@dataclass(frozen=True)
class TLS:
    """PEM files, which are read again for each connection. Without ca, gRPC's roots are trusted."""

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None


class ClientArguments(TypedDict, total=False):
    tls: TLS
    token: str
    plaintext_token: bool  # let the token go beyond loopback without TLS
    retry_for: Duration  # how long a call keeps trying while no server takes it; 15 s
    inject: Callable[[dict[str, str]], object]  # adds to the headers of each timer scheduled
    around_handler: Callable[["Firing"], AbstractContextManager[object]]  # is entered around each handler


@dataclass(slots=True)
class Result:
    """A timer after a change."""

    outcome: Outcome
    """How things stood with the timer that had this name. After schedule, "not_found" means that it is new."""
    generation: int = 0
    deadline_ms: int = 0
    state: State | None = None
    """After schedule or restore. Check it and stopped after "keep", which also keeps a dead or stopped timer."""
    stopped: bool = False

    @property
    def deadline(self) -> datetime | None:
        return EPOCH + timedelta(milliseconds=self.deadline_ms) if self.deadline_ms else None


@dataclass(frozen=True, slots=True)
class Firing:
    """A timer that has come due. It may come more than once: deduplicate on (queue, id, generation)."""

    queue: str
    id: str
    generation: int
    payload: bytes
    headers: dict[str, str]
    deadline: datetime
    tick: datetime | None
    attempt: int
    missed: int
    overdue: bool
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """Set when the work should be abandoned. A handler that then raises spends no attempt."""

    @property
    def text(self) -> str:
        """The payload, as UTF-8."""
        return self.payload.decode()


@dataclass(frozen=True, slots=True)
class Timer:
    queue: str
    id: str
    generation: int
    state: State
    deadline: datetime
    wall_clock: bool
    payload: bytes
    headers: dict[str, str]
    options: Options
    stopped: bool
    failed_attempts: int
    last_error: str
    last_failed: datetime | None
    tick: datetime | None
    ticks: int
    ticks_given_up: int
    last_success: datetime | None
    anchor: datetime | None
    extra_run: bool
    ending: Ending | None
    sent: bool
    ended: datetime | None
    ended_by: str
    next_ticks: list[datetime] = field(default_factory=list)
    """From get alone."""


@dataclass(frozen=True, slots=True)
class QueueStats:
    queue: str
    pending: int
    ready: int
    in_flight: int
    dead: int
    ended: int
    watchers: int
    oldest_ready: timedelta
    paused: bool
    throttled: bool
    ticks_given_up: int
    forgotten_early: int
    frozen: int
    """How many of the timers above are in the server's store and not in its memory."""
    frozen_zombies: int
    frozen_bytes: int
    settings: Settings


@dataclass(frozen=True, slots=True)
class ShardStats:
    shard: int
    live: int
    zombies: int


@dataclass(frozen=True, slots=True)
class NodeStats:
    address: str
    partitions: list[int]
    acquired: int
    released: int
    lost: int
    error: str


@dataclass(frozen=True, slots=True)
class Stats:
    queues: list[QueueStats]
    shards: list[ShardStats]
    nodes: list[NodeStats]
    missing_partitions: list[int]
