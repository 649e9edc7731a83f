"""What the blocking and the asyncio client share: building requests, and the calls that Batch does not carry."""

import contextlib
import dataclasses
import itertools
import os
import queue as queues
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import grpc
from google.protobuf.message import Message

from . import _fork
from ._connection import SERVICE, Backoff, Dialer
from ._consumer import Consumer
from ._convert import enum_names, instant, seconds, to_dataclass, to_dict, to_message
from ._pipe import PING, Call, Pipe, Stream
from .errors import BulkError, ClosedError, TimerdError, UnavailableError, UnknownOutcomeError, unknown_outcome
from .types import TLS, ConsumeArguments, Duration, Filter, Firing, Options, Result, Settings, Stats, Timer
from .v1 import timerd_pb2 as pb

_OUTCOMES, _STATES = enum_names(pb.Outcome.DESCRIPTOR), enum_names(pb.State.DESCRIPTOR)
_OPTIONS, _FILTER = frozenset(Options.__annotations__), frozenset(Filter.__annotations__)
_REPEATS = ("every", "cron", "every_days", "every_months")
_BULK_WINDOW = 4000  # items of one call that are under way at once, which leaves room for other callers
ONE_FIRING: ConsumeArguments = {"concurrency": 1, "max_firings": 1, "drain_timeout": 0}

caller_gone: ContextVar[Callable[[], bool]] = ContextVar("caller_gone", default=lambda: False)
"""Tells a thread that makes a call for an asyncio task whether that has been cancelled."""


def _nest(arguments: Mapping[str, Any], names: frozenset[str], under: str) -> dict[str, Any]:
    outer = {name: value for name, value in arguments.items() if name not in names}
    outer[under] = {name: value for name, value in arguments.items() if name in names}
    return outer


def reschedule_request(item: dict[str, Any]) -> pb.RescheduleRequest:
    if item.get("delay") is None and item.get("at") is None:
        item["delay"] = 0
    return to_message(pb.RescheduleRequest, item)


def stop_request(item: dict[str, Any]) -> pb.StopRequest:
    return to_message(pb.StopRequest, item)


def restore_request(timer: Timer) -> pb.Timer:
    names = (field.name for field in dataclasses.fields(timer) if field.name != "next_ticks")
    return to_message(pb.Timer, {name: getattr(timer, name) for name in names})


def result(answer: Any) -> Result:
    """Returns what a change was answered with, or raises it."""
    if type(answer) is pb.ScheduleResponse:
        state = _STATES.get(answer.state)
        return Result(_OUTCOMES[answer.previous], answer.generation, answer.deadline_ms, state, answer.stopped)
    if type(answer) is pb.RescheduleResponse:
        return Result(_OUTCOMES[answer.outcome], answer.generation, answer.deadline_ms)
    if type(answer) is pb.StopResponse:
        return Result(_OUTCOMES[answer.outcome])
    raise answer


class Bulk:
    """A call on many timers. The caller runs each window of calls in turn, and then takes the results."""

    def __init__(self, kind: str, items: Iterable[Any], request: Callable[[Any], Message]) -> None:
        self._kind, self._items, self._request = kind, iter(items), request
        self._results: list[Result | TimerdError] = []

    def windows(self) -> Iterator[list[Call]]:
        while window := [self._call(item) for item in itertools.islice(self._items, _BULK_WINDOW)]:
            if calls := [call for call in window if isinstance(call, Call)]:
                yield calls
            answers = (call.answer if isinstance(call, Call) else call for call in window)
            self._results += [answer if isinstance(answer, TimerdError) else result(answer) for answer in answers]
            if calls and all(isinstance(call.answer, UnavailableError) for call in calls):
                self._results += [calls[0].answer for _ in self._items]  # the rest would wait as long, in vain

    def _call(self, item: Any) -> Call | TimerdError:
        try:
            return Call(self._kind, self._request(dict(item) if isinstance(item, Mapping) else item))
        except TimerdError as error:
            return error

    def results(self) -> list[Result]:
        succeeded = [result for result in self._results if isinstance(result, Result)]
        if len(succeeded) < len(self._results):
            raise BulkError(self._results)
        return succeeded


class Core:
    def __init__(
        self,
        addresses: str | Sequence[str],
        timeout: Duration | None,
        *,
        tls: TLS | None = None,
        token: str | None = None,
        plaintext_token: bool = False,
        retry_for: Duration = 15,
        inject: Callable[[dict[str, str]], object] | None = None,
        around_handler: Callable[[Firing], AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self.pipe = Pipe(Dialer(addresses, tls, token, plaintext_token), seconds(retry_for))
        self.around_handler = around_handler
        self._inject = inject
        self._timeout = None if timeout is None else seconds(timeout)
        self._consumers: set[Consumer] = set()
        self._closing = False
        with _fork.lock:
            _fork.pipes.add(self.pipe)

    def schedule_request(self, item: dict[str, Any]) -> pb.ScheduleRequest:
        if item.get("delay") is None and item.get("at") is None and not any(map(item.get, _REPEATS)):
            item["delay"] = 0
        if self._inject:
            headers: dict[str, str] = {}
            self._inject(headers)
            item["headers"] = {**headers, **(item.get("headers") or {})}
        return to_message(pb.ScheduleRequest, item if _OPTIONS.isdisjoint(item) else _nest(item, _OPTIONS, "options"))

    def run(self, calls: list[Call]) -> None:
        """Blocks until each of the calls has its answer."""
        _fork.check()
        finished: queues.SimpleQueue[list[Call]] = queues.SimpleQueue()
        notify, left = finished.put, set(calls)
        for call in calls:
            call.notify = notify
        ends = None if self._timeout is None else time.monotonic() + self._timeout
        try:
            self.pipe.submit(calls)
            while left:
                left.difference_update(finished.get(timeout=ends and max(ends - time.monotonic(), 0)))
        except queues.Empty:
            self.pipe.abandon(list(left))
            for call in left:
                why = f"no answer in {self._timeout} s"
                call.answer = unknown_outcome(why) if call.sent and call.wire else UnavailableError(why)
        except BaseException:  # such as KeyboardInterrupt
            self.pipe.abandon(calls)
            raise

    def ping(self) -> None:
        ping = Call(PING)
        self.run([ping])
        if ping.answer is not None:
            raise ping.answer

    def change(self, kind: str, method: str, request: Message) -> Result:
        """Makes one blocking call. If it is alone, it goes by itself: the stream would cost it three threads."""
        if stream := self.pipe.borrow(if_idle=True):
            answer = self._unary_once(stream, method, request, writes=True)
            if not isinstance(answer, UnavailableError):
                return result(answer)
        call = Call(kind, request)
        self.run([call])
        return result(call.answer)

    def _unary_once(self, stream: Stream, method: str, request: Message, writes: bool) -> Any:
        """Returns the response or the error, and gives the stream back."""
        leave = False
        try:
            if method not in stream.unary:
                stream.unary[method] = stream.connection.channel.unary_unary(
                    SERVICE + method, type(request).SerializeToString, getattr(pb, method + "Response").FromString
                )
            return stream.unary[method](request, timeout=self._timeout, metadata=self.pipe.dialer.metadata)
        except grpc.RpcError as failure:
            error = stream.connection.explain(failure)
            leave = isinstance(error, UnavailableError)
            # gRPC has no other way to say that a call never left.
            if writes and error.reason == "UNREACHABLE" and "failed to connect to all addresses" not in str(error):
                return unknown_outcome(error)
            return UnavailableError(*error.args) if not writes and isinstance(error, UnknownOutcomeError) else error
        finally:
            self.pipe.give_back(stream, leave)

    def _unary(self, method: str, request: Message, writes: bool = False) -> Any:
        backoff, ends = Backoff(), time.monotonic() + min(self.pipe.retry_for, self._timeout or self.pipe.retry_for)
        while True:
            while not (stream := self.pipe.borrow()):
                self.ping()
            if caller_gone.get()():
                self.pipe.give_back(stream)
                raise ClosedError("the call was cancelled")
            answer = self._unary_once(stream, method, request, writes)
            if not isinstance(answer, TimerdError):
                return answer
            if not isinstance(answer, UnavailableError) or time.monotonic() >= ends:
                raise answer
            time.sleep(backoff.next())

    def get(self, queue: str, id: str) -> Timer:
        response = self._unary("Get", to_message(pb.GetRequest, {"queue": queue, "id": id}))
        return to_dataclass(Timer, response.timer, next_ticks=[instant(ms) for ms in response.next_ticks_ms])

    def preview(self, count: int, arguments: Mapping[str, Any]) -> list[datetime]:
        request = to_message(pb.PreviewRequest, {"count": count})
        request.schedule.CopyFrom(self.schedule_request(dict(arguments)))
        return [instant(ms) for ms in self._unary("Preview", request).ticks_ms]

    def pages(self, queue: str, arguments: Mapping[str, Any]) -> Iterator[list[Timer]]:
        request = to_message(pb.ListRequest, _nest({"queue": queue, **arguments}, _FILTER, "filter"))
        request.page_size = 128  # pages start small, for the loop that wants only a few
        while True:
            page = self._unary("List", request)
            yield [to_dataclass(Timer, timer) for timer in page.timers]
            if not page.next_page_token:
                return
            request.page_token, request.page_size = page.next_page_token, min(2 * request.page_size, 4096)

    def purge(self, queue: str, arguments: Mapping[str, Any]) -> int:
        request = to_message(pb.PurgeRequest, _nest({"queue": queue, **arguments}, _FILTER, "filter"))
        return int(self._unary("Purge", request, writes=not request.dry_run).removed)

    def pause(self, queue: str, paused: bool) -> None:
        self._unary("Pause", to_message(pb.PauseRequest, {"queue": queue, "paused": paused}), writes=True)

    def configure(self, queue: str, settings: Mapping[str, Any]) -> Settings:
        request = to_message(pb.ConfigureRequest, {"queue": queue, "settings": settings})
        fields = pb.QueueSettings.DESCRIPTOR.fields_by_name
        request.clear.extend(name if name in fields else name + "_ms" for name in settings if settings[name] is None)
        now: Settings = to_dict(self._unary("Configure", request, writes=True).settings)
        return now

    def stats(self) -> Stats:
        return to_dataclass(Stats, self._unary("Stats", pb.StatsRequest()))

    @contextlib.contextmanager
    def consuming(self, consumer: Consumer) -> Iterator[None]:
        """Starts a consumer, which close will drain. The caller waits for its end."""
        self._consumers.add(consumer)
        try:
            if self._closing:
                raise ClosedError("the client is closed")
            consumer.start()
            yield
        finally:
            self._consumers.discard(consumer)
        if consumer.failure and not (self._closing and isinstance(consumer.failure, ClosedError)):
            raise consumer.failure

    def close_with(self, client: object) -> None:
        """Disconnects once nothing refers to the client."""

        def discard() -> None:
            if not self._closing:  # on a thread, since the collector may run with any lock held
                threading.Thread(target=self.pipe.close, daemon=True).start()

        finalizer: Any = weakref.finalize(client, discard)
        finalizer.atexit = False

    def close(self) -> None:
        self._closing = True
        consumers = [consumer for consumer in list(self._consumers) if consumer.pid == os.getpid()]
        for consumer in consumers:
            consumer.drain()
        began = time.monotonic()
        for consumer in consumers:  # bounded, since a handler may ignore its cancellation or be the caller
            consumer.ended.wait(began + consumer.drain_timeout + 1 - time.monotonic())
        self.pipe.close()


def waited(fired: list[Firing], consumer: Consumer) -> Firing:
    """Returns the result of wait."""
    if not fired:
        raise ClosedError("the client is closed")
    if not consumer.all_answered:
        raise unknown_outcome("the timer fired, and its ack was not confirmed")
    return fired[0]
