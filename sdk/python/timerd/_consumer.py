"""One call of consume, whether its handlers run on threads or as tasks.

One thread receives firings, and another keeps time: it extends what is held and ends the drain.
Answers go through the pipe, which repeats them until they arrive.
"""

import asyncio
import contextlib
import functools
import logging
import math
import os
import secrets
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, Protocol

import grpc
from google.protobuf.message import Message

from . import _fork
from ._connection import SERVICE, Backoff, greeting, note_thread
from ._convert import millis, seconds, to_dataclass, to_message
from ._pipe import Call, Pipe
from .errors import InvalidArgumentError, LimitError, TimerdError, TooLargeError, temporary
from .types import Duration, Firing
from .v1 import timerd_pb2 as pb
from .verdicts import GiveUp, RetryAfter, Snooze

log = logging.getLogger("timerd")

CONCURRENCY = 16
_MAX_IN_FLIGHT = 100_000
# Without this, the answer of a handler that the drain timeout has just cancelled would never be sent.
_LAST_ANSWER_TIMEOUT = 0.25
# With no other consumer, released firings come straight back, so a surplus is not released at once.
_SURPLUS_PAUSE = 0.1


class Delivery:
    """A firing in this process's hands."""

    def __init__(self, firing: Firing, number: int) -> None:
        self.firing, self.number = firing, number
        self.key = (firing.id, firing.generation)
        self.stage: Literal["waiting", "running", "acking", "handed back"] = "waiting"
        self.extending = False

    def receipt(self) -> pb.Receipt:
        return pb.Receipt(id=self.firing.id, generation=self.firing.generation, delivery=self.number)


class Runner(Protocol):
    """Runs handlers. Its methods are called from any thread, and must not block."""

    def start(self, firing: Firing, finished: Callable[[BaseException | None], None]) -> None: ...
    def cancel(self, firing: Firing) -> None: ...
    def done(self) -> None:
        """The consumer has ended."""


class Consumer:
    def __init__(
        self,
        pipe: Pipe,
        runner: Runner,
        queue: str,
        *,
        concurrency: int = CONCURRENCY,
        prefetch: int = 0,
        ack_timeout: Duration = 30,
        drain_timeout: Duration = 20,
        id: str = "",
        max_firings: int = 0,
    ) -> None:
        if concurrency < 1 or prefetch < 0 or concurrency + prefetch > _MAX_IN_FLIGHT:
            raise InvalidArgumentError(
                f"concurrency is {concurrency} and prefetch {prefetch}; "
                f"they must be at least 1 and 0, and together at most {_MAX_IN_FLIGHT}"
            )
        if millis(ack_timeout) < 1:
            raise InvalidArgumentError(f"ack_timeout is {ack_timeout}; it must be at least 1 ms")
        self._pipe, self._runner, self._queue = pipe, runner, queue
        self._concurrency, self._max_firings = concurrency, max_firings
        self._extend_every = seconds(ack_timeout) / 3  # so that one round may be lost
        self.drain_timeout = seconds(drain_timeout)
        self._request = to_message(
            pb.WatchRequest,
            {
                "queue": queue,
                "id": id,
                "consumer": secrets.token_hex(16),  # tells the server that a new stream is the same consumer's
                "max_in_flight": concurrency + prefetch,
                "ack_timeout": ack_timeout,
                "max_firings": max_firings,
            },
        )
        self.failure: TimerdError | None = None  # what retrying cannot mend
        self.all_answered = True
        self.ended = threading.Event()
        self.pid = os.getpid()  # a forked child has none of its threads

        self._changed = threading.Condition()  # guards all that follows
        self._held: dict[tuple[str, int], Delivery] = {}  # until it is handed back, or its ack is confirmed
        self._line: deque[Delivery] = deque()  # those not yet started
        self._running = self._started = 0
        self._answers: set[Call] = set()  # not yet confirmed
        self._extends: set[Call] = set()
        self._accepting = True  # handlers may start
        self._rpc: Any = None  # the stream
        self._quota = 0  # with max_firings: how many more the stream will send
        self._extend_at = self._surplus_at = self._drain_ends_at = math.inf

    def start(self) -> None:
        with _fork.lock:
            _fork.check()
            _fork.consumers.add(self)
        threading.Thread(target=self._run, name="timerd consumer", daemon=True).start()

    def drain(self, failure: TimerdError | None = None) -> None:
        with self._changed:
            self.failure = self.failure or failure
            self._drain_ends_at = min(self._drain_ends_at, time.monotonic() + self.drain_timeout)
            self._stop_accepting()

    def _run(self) -> None:
        watcher = threading.Thread(target=self._watch, name="timerd watcher", daemon=True)
        watcher.start()
        with self._changed:
            self._keep_time()
            if self._answers:
                self._lose_answers("the drain timeout has passed")
            self._pipe.abandon([*self._answers, *self._extends])
            if self._rpc:
                self._rpc.cancel()
        watcher.join()
        _fork.consumers.discard(self)
        self.ended.set()
        self._runner.done()

    def _watch(self) -> None:
        """Receives firings through any number of streams, one after another."""
        note_thread()
        outage, skip = _Outage(self._queue), 0
        while self._accepting:
            error = self._watch_once(skip, outage.end)
            with self._changed:
                self._rpc = None
                # Those are ours still if timerd ended the stream, and not if the connection broke.
                # Releasing them is right in both cases. What is running goes on being extended.
                self._release_last(len(self._line))
                if error and self._accepting:
                    if not temporary(error):
                        self.drain(error)
                    self._changed.wait_for(lambda: not self._accepting, outage.pause(error) if temporary(error) else 0)
                    skip += 1

    def _watch_once(self, skip: int, attached: Callable[[], None]) -> TimerdError | None:
        """Returns why the stream ended, unless this consumer ended it."""
        try:
            connection = self._pipe.dialer.dial(skip)
        except TimerdError as error:
            return error
        watch: Any = connection.channel.unary_stream(
            SERVICE + "Watch", pb.WatchRequest.SerializeToString, pb.WatchResponse.FromString
        )
        with contextlib.closing(connection.channel):
            with self._changed:
                if not self._accepting:
                    return None
                # The stream for answers is opened now, lest watchers take all that the server allows.
                self._pipe.connect()
                self._quota = self._request.max_firings = self._max_firings and self._max_firings - self._started
                rpc = self._rpc = watch(self._request, metadata=self._pipe.dialer.metadata)
            with contextlib.suppress(grpc.RpcError, StopIteration):
                with greeting(rpc):
                    response = next(rpc)
                attached()
                with self._changed:
                    self._extend_at = 0  # to learn what became of the running firings meanwhile
                    self._changed.notify_all()
                while True:
                    self._take(response)
                    response = next(rpc)
            return connection.explain(rpc) if self._rpc else None

    def _take(self, response: pb.WatchResponse) -> None:
        arrived = [Delivery(to_dataclass(Firing, f, queue=self._queue), f.delivery) for f in response.firings]
        with self._changed:
            self._quota -= len(arrived)
            for delivery in arrived:
                earlier = self._held.setdefault(delivery.key, delivery)
                if earlier is delivery:
                    self._line.append(delivery)
                else:  # the work in hand answers for this delivery too
                    earlier.number = delivery.number
            self._start_handlers()
            if not self._accepting:
                self._release_last(len(self._line))
            if self._surplus() > 0 and self._surplus_at == math.inf:
                self._surplus_at = time.monotonic() + _SURPLUS_PAUSE
                self._changed.notify_all()

    def _finished(self, delivery: Delivery, raised: BaseException | None) -> None:
        firing = delivery.firing
        told_to_stop = not isinstance(raised, Snooze | RetryAfter | GiveUp) and (
            firing.cancelled.is_set() or (isinstance(raised, asyncio.CancelledError) and not self._accepting)
        )
        if raised is not None and not told_to_stop and not isinstance(raised, Snooze | RetryAfter | GiveUp):
            log.warning("the handler of %r in queue %r failed", firing.id, firing.queue, exc_info=raised)
        with self._changed:
            self._running -= 1
            if raised is None:
                delivery.stage = "acking"  # held until the server confirms, so that a redelivery is not run
                self._answer("acks", pb.AckRequest(queue=self._queue, receipts=[delivery.receipt()]), delivery)
            elif told_to_stop:
                self._release(delivery)
            else:
                self._forget(delivery)  # at once, since its retry may arrive before the reply
                self._hand_back(delivery, raised)
            self._start_handlers()
            if not self._accepting:
                self._changed.notify_all()

    def _answered(self, calls: list[Call]) -> None:
        with self._changed:
            for call in calls:
                self._answers.discard(call)
                if call.kind == "acks":
                    del self._held[call.waiter.key]
                if call.kind == "snoozes" and isinstance(
                    call.answer, LimitError | InvalidArgumentError | TooLargeError
                ):
                    self._hand_back(call.waiter, call.answer)  # a failed attempt, with the refusal as its reason
                elif isinstance(call.answer, TimerdError):
                    self._lose_answers(call.answer)
                    self.drain(call.answer)
            if not self._accepting:
                self._changed.notify_all()
            elif self._max_firings and self._rpc and not (self._quota or self._held or self._answers):
                rpc, self._rpc = self._rpc, None  # it has sent its quota, but some of that was released
                rpc.cancel()

    def _extended(self, calls: list[Call]) -> None:
        with self._changed:
            for call in calls:
                self._extends.discard(call)
                delivery, number = call.waiter
                delivery.extending = False
                if isinstance(call.answer, TimerdError):
                    self.drain(call.answer)
                elif delivery.number != number:
                    pass  # a redelivery has replaced it
                elif call.answer.revoked and delivery.stage == "running":
                    self._cancel(delivery)  # one that is only stale runs on, and may yet be revoked
                elif call.answer.stale and delivery.stage == "waiting":
                    self._release(delivery)
            self._line = deque(d for d in self._line if d.stage == "waiting")

    # The rest of the methods need the lock.

    def _keep_time(self) -> None:
        """Returns once the handlers have ended, and their answers are confirmed or given up."""
        cancelled, give_up_at = False, math.inf
        while self._accepting or self._running or (self._answers and time.monotonic() < give_up_at):
            now = time.monotonic()
            if now >= self._extend_at:
                self._extend_at = now + self._extend_every
                self._extend()
            if now >= self._surplus_at:
                self._surplus_at = math.inf
                self._release_last(self._surplus())
            if now >= self._drain_ends_at and not cancelled:
                cancelled = True
                for delivery in self._held.values():
                    if delivery.stage == "running":
                        self._cancel(delivery)
            if cancelled and not self._running:
                give_up_at = min(give_up_at, now + _LAST_ANSWER_TIMEOUT)
            wake = min(self._extend_at, self._surplus_at, give_up_at if cancelled else self._drain_ends_at)
            self._changed.wait(min(wake - now, 3600))

    def _stop_accepting(self) -> None:
        if self._accepting:
            self._accepting = False
            self._release_last(len(self._line))
            self._extend(even_if_extending=True)  # which tells the server to send no more
        self._changed.notify_all()

    def _start_handlers(self) -> None:
        while self._accepting and self._line and self._running < self._concurrency:
            delivery = self._line.popleft()
            delivery.stage = "running"
            self._running += 1
            self._started += 1
            self._runner.start(delivery.firing, functools.partial(self._finished, delivery))
            if self._started == self._max_firings:
                self._stop_accepting()

    def _cancel(self, delivery: Delivery) -> None:
        if not delivery.firing.cancelled.is_set():
            delivery.firing.cancelled.set()
            self._runner.cancel(delivery.firing)

    def _surplus(self) -> int:
        """A new stream knows nothing of the handlers that still run for the last, so it sends too many."""
        return self._running + len(self._line) - self._request.max_in_flight

    def _extend(self, even_if_extending: bool = False) -> None:
        calls = []
        for delivery in self._held.values():
            if delivery.stage != "acking" and (even_if_extending or not delivery.extending):
                delivery.extending = True
                request = pb.ExtendRequest(
                    queue=self._queue,
                    receipts=[delivery.receipt()],
                    consumer=self._request.consumer,
                    draining=not self._accepting,
                )
                call = Call("extends", request)
                call.notify, call.waiter = self._extended, (delivery, delivery.number)
                calls.append(call)
        if calls:
            self._extends.update(calls)
            self._pipe.submit(calls)

    def _answer(self, kind: str, request: Message, delivery: Delivery) -> None:
        call = Call(kind, request)
        call.notify, call.waiter = self._answered, delivery
        self._answers.add(call)
        self._pipe.submit([call])

    def _forget(self, delivery: Delivery) -> None:
        delivery.stage = "handed back"
        self._held.pop(delivery.key, None)

    def _release(self, delivery: Delivery) -> None:
        self._forget(delivery)
        request = pb.ReleaseRequest(queue=self._queue, receipts=[delivery.receipt()], draining=not self._accepting)
        self._answer("releases", request, delivery)

    def _release_last(self, count: int) -> None:
        while count > 0 and self._line:
            self._release(self._line.pop())
            count -= 1

    def _hand_back(self, delivery: Delivery, raised: BaseException) -> None:
        try:
            kind, request = _verdict(raised)
            request.queue = self._queue
            request.receipt.CopyFrom(delivery.receipt())
            self._answer(kind, request, delivery)
        except (InvalidArgumentError, TooLargeError) as error:
            self._hand_back(delivery, error)

    def _lose_answers(self, why: object) -> None:
        if self.all_answered:
            log.warning("gave up answering firings of queue %r, which may be delivered again: %s", self._queue, why)
        self.all_answered = False


def _verdict(raised: BaseException) -> tuple[str, pb.SnoozeRequest | pb.NackRequest]:
    if isinstance(raised, Snooze):
        when = "at" if isinstance(raised.when, datetime) else "delay"
        snooze = to_message(pb.SnoozeRequest, {when: raised.when, "payload": raised.payload})
        snooze.delay_ms = max(snooze.delay_ms, 0)
        return "snoozes", snooze
    # The traceback module copes with an exception whose __str__ raises.
    reason = str(raised) if type(raised) in (RetryAfter, GiveUp) else traceback.format_exception_only(raised)[0].strip()
    reason = reason[:1024].encode(errors="replace").decode()  # the server keeps no more
    nack = pb.NackRequest(reason=reason, give_up=isinstance(raised, GiveUp))
    if isinstance(raised, RetryAfter):
        asked = to_message(pb.NackRequest, {"retry_after": raised.delay})
        nack.retry_after_ms = max(asked.retry_after_ms, 1)  # zero would ask for the backoff
    return "nacks", nack


class _Outage:
    """Paces the attempts to watch. It logs the first failure, and then one a minute."""

    def __init__(self, queue: str) -> None:
        self._queue, self._backoff = queue, Backoff()
        self._since = self._warned = 0.0

    def pause(self, error: TimerdError) -> float:
        now = time.monotonic()
        self._since = self._since or now
        handover = error.reason == "NOT_SERVING" and now - self._since < 1
        if not handover and (not self._warned or now - self._warned > 60):
            log.warning("cannot receive firings of queue %r; still trying: %s", self._queue, error)
            self._warned = now
        # Thousands of refused watchers must not become a load of their own.
        return self._backoff.next(5 if isinstance(error, LimitError) else 0.25)

    def end(self) -> None:
        if self._warned:
            log.info("receiving firings of queue %r again", self._queue)
        self._backoff.reset()
        self._since = self._warned = 0.0
