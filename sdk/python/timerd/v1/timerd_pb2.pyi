from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
ENDING_ACKED: Ending
ENDING_PURGED: Ending
ENDING_STOPPED: Ending
ENDING_UNSPECIFIED: Ending
IF_EXISTS_KEEP: IfExists
IF_EXISTS_ONCE: IfExists
IF_EXISTS_REPLACE: IfExists
IF_EXISTS_UNSPECIFIED: IfExists
IF_EXISTS_UPDATE: IfExists
OUTCOME_IN_TIME: Outcome
OUTCOME_NOT_FOUND: Outcome
OUTCOME_TOO_LATE: Outcome
OUTCOME_UNSPECIFIED: Outcome
PRIORITY_HIGH: Priority
PRIORITY_IDLE: Priority
PRIORITY_IMMEDIATE: Priority
PRIORITY_LOW: Priority
PRIORITY_NORMAL: Priority
PRIORITY_UNSPECIFIED: Priority
STATE_DEAD: State
STATE_ENDED: State
STATE_IN_FLIGHT: State
STATE_PENDING: State
STATE_READY: State
STATE_UNSPECIFIED: State

class AckRequest(_message.Message):
    __slots__ = ["queue", "receipts"]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    queue: str
    receipts: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, queue: _Optional[str] = ..., receipts: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class AckResponse(_message.Message):
    __slots__ = ["stale"]
    STALE_FIELD_NUMBER: _ClassVar[int]
    stale: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, stale: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class BatchRequest(_message.Message):
    __slots__ = ["acks", "caller", "extends", "nacks", "releases", "reschedules", "restores", "schedules", "snoozes", "stops"]
    ACKS_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    EXTENDS_FIELD_NUMBER: _ClassVar[int]
    NACKS_FIELD_NUMBER: _ClassVar[int]
    RELEASES_FIELD_NUMBER: _ClassVar[int]
    RESCHEDULES_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    SNOOZES_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    acks: _containers.RepeatedCompositeFieldContainer[AckRequest]
    caller: str
    extends: _containers.RepeatedCompositeFieldContainer[ExtendRequest]
    nacks: _containers.RepeatedCompositeFieldContainer[NackRequest]
    releases: _containers.RepeatedCompositeFieldContainer[ReleaseRequest]
    reschedules: _containers.RepeatedCompositeFieldContainer[RescheduleRequest]
    restores: _containers.RepeatedCompositeFieldContainer[Timer]
    schedules: _containers.RepeatedCompositeFieldContainer[ScheduleRequest]
    snoozes: _containers.RepeatedCompositeFieldContainer[SnoozeRequest]
    stops: _containers.RepeatedCompositeFieldContainer[StopRequest]
    def __init__(self, schedules: _Optional[_Iterable[_Union[ScheduleRequest, _Mapping]]] = ..., reschedules: _Optional[_Iterable[_Union[RescheduleRequest, _Mapping]]] = ..., stops: _Optional[_Iterable[_Union[StopRequest, _Mapping]]] = ..., acks: _Optional[_Iterable[_Union[AckRequest, _Mapping]]] = ..., nacks: _Optional[_Iterable[_Union[NackRequest, _Mapping]]] = ..., snoozes: _Optional[_Iterable[_Union[SnoozeRequest, _Mapping]]] = ..., extends: _Optional[_Iterable[_Union[ExtendRequest, _Mapping]]] = ..., restores: _Optional[_Iterable[_Union[Timer, _Mapping]]] = ..., releases: _Optional[_Iterable[_Union[ReleaseRequest, _Mapping]]] = ..., caller: _Optional[str] = ...) -> None: ...

class BatchResponse(_message.Message):
    __slots__ = ["acks", "errors", "extends", "nacks", "releases", "reschedules", "restores", "schedules", "snoozes", "stops"]
    ACKS_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    EXTENDS_FIELD_NUMBER: _ClassVar[int]
    NACKS_FIELD_NUMBER: _ClassVar[int]
    RELEASES_FIELD_NUMBER: _ClassVar[int]
    RESCHEDULES_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    SNOOZES_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    acks: _containers.RepeatedCompositeFieldContainer[AckResponse]
    errors: _containers.RepeatedCompositeFieldContainer[Error]
    extends: _containers.RepeatedCompositeFieldContainer[ExtendResponse]
    nacks: _containers.RepeatedCompositeFieldContainer[NackResponse]
    releases: _containers.RepeatedCompositeFieldContainer[ReleaseResponse]
    reschedules: _containers.RepeatedCompositeFieldContainer[RescheduleResponse]
    restores: _containers.RepeatedCompositeFieldContainer[ScheduleResponse]
    schedules: _containers.RepeatedCompositeFieldContainer[ScheduleResponse]
    snoozes: _containers.RepeatedCompositeFieldContainer[SnoozeResponse]
    stops: _containers.RepeatedCompositeFieldContainer[StopResponse]
    def __init__(self, schedules: _Optional[_Iterable[_Union[ScheduleResponse, _Mapping]]] = ..., reschedules: _Optional[_Iterable[_Union[RescheduleResponse, _Mapping]]] = ..., stops: _Optional[_Iterable[_Union[StopResponse, _Mapping]]] = ..., acks: _Optional[_Iterable[_Union[AckResponse, _Mapping]]] = ..., nacks: _Optional[_Iterable[_Union[NackResponse, _Mapping]]] = ..., snoozes: _Optional[_Iterable[_Union[SnoozeResponse, _Mapping]]] = ..., extends: _Optional[_Iterable[_Union[ExtendResponse, _Mapping]]] = ..., restores: _Optional[_Iterable[_Union[ScheduleResponse, _Mapping]]] = ..., releases: _Optional[_Iterable[_Union[ReleaseResponse, _Mapping]]] = ..., errors: _Optional[_Iterable[_Union[Error, _Mapping]]] = ...) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ["clear", "queue", "settings"]
    CLEAR_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    clear: _containers.RepeatedScalarFieldContainer[str]
    queue: str
    settings: QueueSettings
    def __init__(self, queue: _Optional[str] = ..., settings: _Optional[_Union[QueueSettings, _Mapping]] = ..., clear: _Optional[_Iterable[str]] = ...) -> None: ...

class ConfigureResponse(_message.Message):
    __slots__ = ["settings"]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    settings: QueueSettings
    def __init__(self, settings: _Optional[_Union[QueueSettings, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ["code", "index", "list", "message", "reason"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    code: int
    index: int
    list: str
    message: str
    reason: str
    def __init__(self, list: _Optional[str] = ..., index: _Optional[int] = ..., code: _Optional[int] = ..., message: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class ExtendRequest(_message.Message):
    __slots__ = ["consumer", "draining", "queue", "receipts"]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    draining: bool
    queue: str
    receipts: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, queue: _Optional[str] = ..., receipts: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ..., draining: bool = ..., consumer: _Optional[str] = ...) -> None: ...

class ExtendResponse(_message.Message):
    __slots__ = ["revoked", "stale"]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    revoked: _containers.RepeatedCompositeFieldContainer[Receipt]
    stale: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, stale: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ..., revoked: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class Filter(_message.Message):
    __slots__ = ["due_before_ms", "id_prefix", "state"]
    DUE_BEFORE_MS_FIELD_NUMBER: _ClassVar[int]
    ID_PREFIX_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    due_before_ms: int
    id_prefix: str
    state: State
    def __init__(self, id_prefix: _Optional[str] = ..., state: _Optional[_Union[State, str]] = ..., due_before_ms: _Optional[int] = ...) -> None: ...

class Firing(_message.Message):
    __slots__ = ["attempt", "deadline_ms", "delivery", "generation", "headers", "id", "missed", "overdue", "payload", "tick_ms"]
    class HeadersEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    OVERDUE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    TICK_MS_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    deadline_ms: int
    delivery: int
    generation: int
    headers: _containers.ScalarMap[str, str]
    id: str
    missed: int
    overdue: bool
    payload: bytes
    tick_ms: int
    def __init__(self, id: _Optional[str] = ..., generation: _Optional[int] = ..., payload: _Optional[bytes] = ..., deadline_ms: _Optional[int] = ..., attempt: _Optional[int] = ..., missed: _Optional[int] = ..., overdue: bool = ..., delivery: _Optional[int] = ..., headers: _Optional[_Mapping[str, str]] = ..., tick_ms: _Optional[int] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ["id", "queue"]
    ID_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    id: str
    queue: str
    def __init__(self, queue: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class GetResponse(_message.Message):
    __slots__ = ["next_ticks_ms", "timer"]
    NEXT_TICKS_MS_FIELD_NUMBER: _ClassVar[int]
    TIMER_FIELD_NUMBER: _ClassVar[int]
    next_ticks_ms: _containers.RepeatedScalarFieldContainer[int]
    timer: Timer
    def __init__(self, timer: _Optional[_Union[Timer, _Mapping]] = ..., next_ticks_ms: _Optional[_Iterable[int]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ["by_deadline", "filter", "omit_payloads", "page_size", "page_token", "queue"]
    BY_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    OMIT_PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    by_deadline: bool
    filter: Filter
    omit_payloads: bool
    page_size: int
    page_token: str
    queue: str
    def __init__(self, queue: _Optional[str] = ..., filter: _Optional[_Union[Filter, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., by_deadline: bool = ..., omit_payloads: bool = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ["next_page_token", "timers"]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TIMERS_FIELD_NUMBER: _ClassVar[int]
    next_page_token: str
    timers: _containers.RepeatedCompositeFieldContainer[Timer]
    def __init__(self, timers: _Optional[_Iterable[_Union[Timer, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class NackRequest(_message.Message):
    __slots__ = ["give_up", "queue", "reason", "receipt", "retry_after_ms"]
    GIVE_UP_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    give_up: bool
    queue: str
    reason: str
    receipt: Receipt
    retry_after_ms: int
    def __init__(self, queue: _Optional[str] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., reason: _Optional[str] = ..., retry_after_ms: _Optional[int] = ..., give_up: bool = ...) -> None: ...

class NackResponse(_message.Message):
    __slots__ = ["stale"]
    STALE_FIELD_NUMBER: _ClassVar[int]
    stale: bool
    def __init__(self, stale: bool = ...) -> None: ...

class NodeStats(_message.Message):
    __slots__ = ["acquired", "address", "error", "lost", "partitions", "released"]
    ACQUIRED_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    acquired: int
    address: str
    error: str
    lost: int
    partitions: _containers.RepeatedScalarFieldContainer[int]
    released: int
    def __init__(self, address: _Optional[str] = ..., partitions: _Optional[_Iterable[int]] = ..., acquired: _Optional[int] = ..., released: _Optional[int] = ..., lost: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ["cron", "every_days", "every_months", "every_ms", "grace_ms", "jitter_ms", "max_attempts", "max_delay_ms", "max_ticks", "not_before_ms", "priority", "time_zone", "until_ms"]
    CRON_FIELD_NUMBER: _ClassVar[int]
    EVERY_DAYS_FIELD_NUMBER: _ClassVar[int]
    EVERY_MONTHS_FIELD_NUMBER: _ClassVar[int]
    EVERY_MS_FIELD_NUMBER: _ClassVar[int]
    GRACE_MS_FIELD_NUMBER: _ClassVar[int]
    JITTER_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    MAX_DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_TICKS_FIELD_NUMBER: _ClassVar[int]
    NOT_BEFORE_MS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TIME_ZONE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    cron: str
    every_days: int
    every_months: int
    every_ms: int
    grace_ms: int
    jitter_ms: int
    max_attempts: int
    max_delay_ms: int
    max_ticks: int
    not_before_ms: int
    priority: Priority
    time_zone: str
    until_ms: int
    def __init__(self, priority: _Optional[_Union[Priority, str]] = ..., every_ms: _Optional[int] = ..., cron: _Optional[str] = ..., time_zone: _Optional[str] = ..., max_attempts: _Optional[int] = ..., max_delay_ms: _Optional[int] = ..., grace_ms: _Optional[int] = ..., every_days: _Optional[int] = ..., every_months: _Optional[int] = ..., not_before_ms: _Optional[int] = ..., until_ms: _Optional[int] = ..., max_ticks: _Optional[int] = ..., jitter_ms: _Optional[int] = ...) -> None: ...

class PauseRequest(_message.Message):
    __slots__ = ["paused", "queue"]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    paused: bool
    queue: str
    def __init__(self, queue: _Optional[str] = ..., paused: bool = ...) -> None: ...

class PauseResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class PreviewRequest(_message.Message):
    __slots__ = ["count", "schedule"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    count: int
    schedule: ScheduleRequest
    def __init__(self, schedule: _Optional[_Union[ScheduleRequest, _Mapping]] = ..., count: _Optional[int] = ...) -> None: ...

class PreviewResponse(_message.Message):
    __slots__ = ["ticks_ms"]
    TICKS_MS_FIELD_NUMBER: _ClassVar[int]
    ticks_ms: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ticks_ms: _Optional[_Iterable[int]] = ...) -> None: ...

class PurgeRequest(_message.Message):
    __slots__ = ["all", "caller", "damaged", "dry_run", "filter", "queue"]
    ALL_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    all: bool
    caller: str
    damaged: bool
    dry_run: bool
    filter: Filter
    queue: str
    def __init__(self, queue: _Optional[str] = ..., filter: _Optional[_Union[Filter, _Mapping]] = ..., all: bool = ..., dry_run: bool = ..., damaged: bool = ..., caller: _Optional[str] = ...) -> None: ...

class PurgeResponse(_message.Message):
    __slots__ = ["removed"]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    removed: int
    def __init__(self, removed: _Optional[int] = ...) -> None: ...

class QueueSettings(_message.Message):
    __slots__ = ["burst", "keep_ended_ms", "max_attempts", "max_backoff_ms", "max_in_flight", "min_backoff_ms", "rate", "webhook"]
    BURST_FIELD_NUMBER: _ClassVar[int]
    KEEP_ENDED_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    MAX_BACKOFF_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    MIN_BACKOFF_MS_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    WEBHOOK_FIELD_NUMBER: _ClassVar[int]
    burst: int
    keep_ended_ms: int
    max_attempts: int
    max_backoff_ms: int
    max_in_flight: int
    min_backoff_ms: int
    rate: float
    webhook: Webhook
    def __init__(self, rate: _Optional[float] = ..., burst: _Optional[int] = ..., max_in_flight: _Optional[int] = ..., max_attempts: _Optional[int] = ..., min_backoff_ms: _Optional[int] = ..., max_backoff_ms: _Optional[int] = ..., keep_ended_ms: _Optional[int] = ..., webhook: _Optional[_Union[Webhook, _Mapping]] = ...) -> None: ...

class QueueStats(_message.Message):
    __slots__ = ["dead", "ended", "forgotten_early", "frozen", "frozen_bytes", "frozen_zombies", "in_flight", "oldest_ready_ms", "paused", "pending", "queue", "ready", "settings", "throttled", "ticks_given_up", "watchers"]
    DEAD_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    FORGOTTEN_EARLY_FIELD_NUMBER: _ClassVar[int]
    FROZEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    FROZEN_ZOMBIES_FIELD_NUMBER: _ClassVar[int]
    IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    OLDEST_READY_MS_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    THROTTLED_FIELD_NUMBER: _ClassVar[int]
    TICKS_GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
    WATCHERS_FIELD_NUMBER: _ClassVar[int]
    dead: int
    ended: int
    forgotten_early: int
    frozen: int
    frozen_bytes: int
    frozen_zombies: int
    in_flight: int
    oldest_ready_ms: int
    paused: bool
    pending: int
    queue: str
    ready: int
    settings: QueueSettings
    throttled: bool
    ticks_given_up: int
    watchers: int
    def __init__(self, queue: _Optional[str] = ..., pending: _Optional[int] = ..., ready: _Optional[int] = ..., in_flight: _Optional[int] = ..., dead: _Optional[int] = ..., watchers: _Optional[int] = ..., oldest_ready_ms: _Optional[int] = ..., paused: bool = ..., ticks_given_up: _Optional[int] = ..., settings: _Optional[_Union[QueueSettings, _Mapping]] = ..., throttled: bool = ..., ended: _Optional[int] = ..., forgotten_early: _Optional[int] = ..., frozen: _Optional[int] = ..., frozen_zombies: _Optional[int] = ..., frozen_bytes: _Optional[int] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ["delivery", "generation", "id"]
    DELIVERY_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    delivery: int
    generation: int
    id: str
    def __init__(self, id: _Optional[str] = ..., generation: _Optional[int] = ..., delivery: _Optional[int] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ["draining", "queue", "receipts"]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    draining: bool
    queue: str
    receipts: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, queue: _Optional[str] = ..., receipts: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ..., draining: bool = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ["stale"]
    STALE_FIELD_NUMBER: _ClassVar[int]
    stale: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, stale: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class RescheduleRequest(_message.Message):
    __slots__ = ["at_ms", "delay_ms", "id", "if_generation", "keep_phase", "queue"]
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IF_GENERATION_FIELD_NUMBER: _ClassVar[int]
    KEEP_PHASE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    at_ms: int
    delay_ms: int
    id: str
    if_generation: int
    keep_phase: bool
    queue: str
    def __init__(self, queue: _Optional[str] = ..., id: _Optional[str] = ..., delay_ms: _Optional[int] = ..., at_ms: _Optional[int] = ..., if_generation: _Optional[int] = ..., keep_phase: bool = ...) -> None: ...

class RescheduleResponse(_message.Message):
    __slots__ = ["deadline_ms", "generation", "outcome"]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    deadline_ms: int
    generation: int
    outcome: Outcome
    def __init__(self, outcome: _Optional[_Union[Outcome, str]] = ..., generation: _Optional[int] = ..., deadline_ms: _Optional[int] = ...) -> None: ...

class ScheduleRequest(_message.Message):
    __slots__ = ["at_ms", "delay_ms", "headers", "id", "if_exists", "options", "payload", "queue"]
    class HeadersEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IF_EXISTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    at_ms: int
    delay_ms: int
    headers: _containers.ScalarMap[str, str]
    id: str
    if_exists: IfExists
    options: Options
    payload: bytes
    queue: str
    def __init__(self, queue: _Optional[str] = ..., id: _Optional[str] = ..., delay_ms: _Optional[int] = ..., at_ms: _Optional[int] = ..., payload: _Optional[bytes] = ..., if_exists: _Optional[_Union[IfExists, str]] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., headers: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ScheduleResponse(_message.Message):
    __slots__ = ["deadline_ms", "generation", "previous", "state", "stopped"]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    deadline_ms: int
    generation: int
    previous: Outcome
    state: State
    stopped: bool
    def __init__(self, previous: _Optional[_Union[Outcome, str]] = ..., generation: _Optional[int] = ..., deadline_ms: _Optional[int] = ..., state: _Optional[_Union[State, str]] = ..., stopped: bool = ...) -> None: ...

class ShardStats(_message.Message):
    __slots__ = ["live", "shard", "zombies"]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    ZOMBIES_FIELD_NUMBER: _ClassVar[int]
    live: int
    shard: int
    zombies: int
    def __init__(self, shard: _Optional[int] = ..., live: _Optional[int] = ..., zombies: _Optional[int] = ...) -> None: ...

class SnoozeRequest(_message.Message):
    __slots__ = ["at_ms", "delay_ms", "payload", "queue", "receipt"]
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    at_ms: int
    delay_ms: int
    payload: bytes
    queue: str
    receipt: Receipt
    def __init__(self, queue: _Optional[str] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., delay_ms: _Optional[int] = ..., payload: _Optional[bytes] = ..., at_ms: _Optional[int] = ...) -> None: ...

class SnoozeResponse(_message.Message):
    __slots__ = ["stale"]
    STALE_FIELD_NUMBER: _ClassVar[int]
    stale: bool
    def __init__(self, stale: bool = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class StatsResponse(_message.Message):
    __slots__ = ["missing_partitions", "nodes", "queues", "shards"]
    MISSING_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    missing_partitions: _containers.RepeatedScalarFieldContainer[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeStats]
    queues: _containers.RepeatedCompositeFieldContainer[QueueStats]
    shards: _containers.RepeatedCompositeFieldContainer[ShardStats]
    def __init__(self, queues: _Optional[_Iterable[_Union[QueueStats, _Mapping]]] = ..., shards: _Optional[_Iterable[_Union[ShardStats, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[NodeStats, _Mapping]]] = ..., missing_partitions: _Optional[_Iterable[int]] = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ["force", "id", "if_generation", "queue"]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IF_GENERATION_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    force: bool
    id: str
    if_generation: int
    queue: str
    def __init__(self, queue: _Optional[str] = ..., id: _Optional[str] = ..., if_generation: _Optional[int] = ..., force: bool = ...) -> None: ...

class StopResponse(_message.Message):
    __slots__ = ["outcome"]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    def __init__(self, outcome: _Optional[_Union[Outcome, str]] = ...) -> None: ...

class Timer(_message.Message):
    __slots__ = ["anchor_ms", "deadline_ms", "ended_by", "ended_ms", "ending", "extra_run", "failed_attempts", "generation", "headers", "id", "last_error", "last_failed_ms", "last_success_ms", "options", "payload", "queue", "sent", "state", "stopped", "tick_ms", "ticks", "ticks_given_up", "wall_clock"]
    class HeadersEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ANCHOR_MS_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    ENDED_BY_FIELD_NUMBER: _ClassVar[int]
    ENDED_MS_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    EXTRA_RUN_FIELD_NUMBER: _ClassVar[int]
    FAILED_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    LAST_FAILED_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_SUCCESS_MS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    TICKS_FIELD_NUMBER: _ClassVar[int]
    TICKS_GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
    TICK_MS_FIELD_NUMBER: _ClassVar[int]
    WALL_CLOCK_FIELD_NUMBER: _ClassVar[int]
    anchor_ms: int
    deadline_ms: int
    ended_by: str
    ended_ms: int
    ending: Ending
    extra_run: bool
    failed_attempts: int
    generation: int
    headers: _containers.ScalarMap[str, str]
    id: str
    last_error: str
    last_failed_ms: int
    last_success_ms: int
    options: Options
    payload: bytes
    queue: str
    sent: bool
    state: State
    stopped: bool
    tick_ms: int
    ticks: int
    ticks_given_up: int
    wall_clock: bool
    def __init__(self, queue: _Optional[str] = ..., id: _Optional[str] = ..., generation: _Optional[int] = ..., state: _Optional[_Union[State, str]] = ..., deadline_ms: _Optional[int] = ..., wall_clock: bool = ..., payload: _Optional[bytes] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., failed_attempts: _Optional[int] = ..., last_error: _Optional[str] = ..., last_failed_ms: _Optional[int] = ..., stopped: bool = ..., tick_ms: _Optional[int] = ..., ticks_given_up: _Optional[int] = ..., headers: _Optional[_Mapping[str, str]] = ..., ticks: _Optional[int] = ..., last_success_ms: _Optional[int] = ..., anchor_ms: _Optional[int] = ..., extra_run: bool = ..., ending: _Optional[_Union[Ending, str]] = ..., sent: bool = ..., ended_ms: _Optional[int] = ..., ended_by: _Optional[str] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ["ack_timeout_ms", "consumer", "id", "max_firings", "max_in_flight", "queue"]
    ACK_TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAX_FIRINGS_FIELD_NUMBER: _ClassVar[int]
    MAX_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    ack_timeout_ms: int
    consumer: str
    id: str
    max_firings: int
    max_in_flight: int
    queue: str
    def __init__(self, queue: _Optional[str] = ..., max_in_flight: _Optional[int] = ..., ack_timeout_ms: _Optional[int] = ..., id: _Optional[str] = ..., max_firings: _Optional[int] = ..., consumer: _Optional[str] = ...) -> None: ...

class WatchResponse(_message.Message):
    __slots__ = ["firings"]
    FIRINGS_FIELD_NUMBER: _ClassVar[int]
    firings: _containers.RepeatedCompositeFieldContainer[Firing]
    def __init__(self, firings: _Optional[_Iterable[_Union[Firing, _Mapping]]] = ...) -> None: ...

class Webhook(_message.Message):
    __slots__ = ["concurrency", "headers", "off", "previous_secret", "previous_secret_until_ms", "raw", "redacted", "rotate_secret", "secret", "timeout_ms", "url"]
    class HeadersEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    OFF_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_SECRET_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_SECRET_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    REDACTED_FIELD_NUMBER: _ClassVar[int]
    ROTATE_SECRET_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    concurrency: int
    headers: _containers.ScalarMap[str, str]
    off: bool
    previous_secret: str
    previous_secret_until_ms: int
    raw: bool
    redacted: bool
    rotate_secret: bool
    secret: str
    timeout_ms: int
    url: str
    def __init__(self, url: _Optional[str] = ..., secret: _Optional[str] = ..., rotate_secret: bool = ..., raw: bool = ..., timeout_ms: _Optional[int] = ..., headers: _Optional[_Mapping[str, str]] = ..., concurrency: _Optional[int] = ..., redacted: bool = ..., off: bool = ..., previous_secret: _Optional[str] = ..., previous_secret_until_ms: _Optional[int] = ...) -> None: ...

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Ending(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class IfExists(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
