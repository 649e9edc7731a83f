"""Merges calls onto one Batch stream, and resends those that were not applied.

One thread connects and reads responses, and one of gRPC's draws the requests. The blocking and the
asyncio client differ only in how they wait for a call.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from ._connection import SERVICE, Backoff, Connection, Dialer, greeting, note_thread
from .errors import (
    ClosedError,
    TimerdError,
    TooLargeError,
    UnavailableError,
    UnknownOutcomeError,
    from_reason,
    temporary,
    unknown_outcome,
)
from .v1 import timerd_pb2 as pb

# Merging more than this gains nothing, and keeps a small call waiting behind large ones.
_MERGE_ITEMS, _MERGE_BYTES = 1000, 256 << 10
_MAX_ITEM_BYTES = (4 << 20) - 8
_MAX_UNANSWERED = 8  # under the depth at which a server pushes back
_STUCK_AFTER = 1.0  # a node that refuses for longer may be the one that has lost its database

_TAGS = {field.name: field.number << 3 | 2 for field in pb.BatchRequest.DESCRIPTOR.fields}
_CONSUMERS_LISTS = {"acks", "nacks", "snoozes", "extends", "releases"}
PING = "ping"


class Call:
    """One item of one of BatchRequest's lists. A PING is no item, and is answered with its request."""

    __slots__ = ("abandoned", "answer", "expires", "kind", "notify", "sent", "waiter", "wire")

    answer: Any  # the response's item, or a TimerdError
    notify: "Callable[[list[Call]], object]"  # is given finished calls, on any thread
    waiter: Any  # for notify's use

    def __init__(self, kind: str, item: Message | None = None) -> None:
        self.kind = kind
        self.sent = False
        self.abandoned: Callable[[], bool] = _no
        self.expires = 0.0  # set by its first refusal
        self.wire = b"" if item is None else _frame(_TAGS[kind], item.SerializeToString())


def _no() -> bool:
    return False


def _frame(tag: int, item: bytes) -> bytes:
    size = len(item)
    if size < 0x80:
        return bytes((tag, size)) + item
    if size > _MAX_ITEM_BYTES:  # it would end the stream for every caller
        raise TooLargeError(f"the request is {size} bytes; the limit is {_MAX_ITEM_BYTES}")
    head = [tag]
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes((*head, size)) + item


def _finish(calls: list[Call]) -> None:
    """Never call this with the pipe's lock held."""
    groups: dict[Callable[[list[Call]], object], list[Call]] = {}
    for call in calls:
        groups.setdefault(call.notify, []).append(call)
    for notify, group in groups.items():
        notify(group)


class Stream:
    """One Batch call, and its connection. The pipe's lock guards it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.rpc: Any = None
        self.unanswered: deque[list[Call]] = deque()  # the calls of each request, oldest first
        self.retired = False  # it takes no more requests
        self.borrowers = 0  # unary calls on the connection
        self.unary: dict[str, Any] = {}  # their stubs, by method
        self.first_refusal = self.last_refusal = 0.0


class Pipe:
    def __init__(self, dialer: Dialer, retry_for: float) -> None:
        self.dialer, self.retry_for = dialer, retry_for
        self._limit = _MERGE_ITEMS  # lowered if the server takes less
        self._closed = False
        self.reset()

    def reset(self) -> None:
        """Forgets every call and thread, as a forked child must."""
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[Call] = deque()
        self._refused: list[Call] = []  # to be sent again at _retry_at
        self._retry_at = 0.0
        self._backoff = Backoff()
        self._stream: Stream | None = None
        self._opening: Any = None  # the call of a stream that has yet to answer
        self._streams: set[Stream] = set()  # those whose connections are open
        self._thread: threading.Thread | None = None
        self._suspended = False

    def submit(self, calls: list[Call]) -> None:
        with self._lock:
            if not self._closed:
                self._waiting.extend(calls)
                self._wake()
                return
        for call in calls:
            call.answer = ClosedError("the client is closed")
        _finish(calls)

    def connect(self) -> None:
        """Starts to open the stream, if it is not open."""
        if not self._thread:
            ping = Call(PING)
            ping.notify = lambda _: None
            self.submit([ping])

    def abandon(self, calls: list[Call]) -> None:
        """Sees that these are not sent from now on."""
        with self._lock:
            for call in calls:
                call.abandoned = lambda: True

    def borrow(self, if_idle: bool = False) -> Stream | None:
        """Returns the open stream, if any, whose connection then stays open until give_back."""
        with self._lock:
            stream = self._stream
            if not stream or stream.retired or (if_idle and (stream.borrowers or stream.unanswered or self._waiting)):
                return None
            stream.borrowers += 1
            return stream

    def give_back(self, stream: Stream, leave: bool = False) -> None:
        with self._lock:
            stream.borrowers -= 1
            if leave:
                self._retire(stream)
        if stream is not self._stream:
            self._maybe_disconnect(stream)

    def suspend(self, timeout: float) -> bool:
        """Lets what has been sent finish, and disconnects. Returns whether that was done in time."""
        with self._lock:
            self._suspended = True
            self._interrupt()
            return self._changed.wait_for(lambda: not self._thread and not self._streams, timeout)

    def resume(self) -> None:
        with self._lock:
            self._suspended = False
            if self._waiting or self._refused:
                self._wake()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._interrupt()
            if self._stream:
                self._stream.rpc.cancel()
            unsent = [*self._refused, *self._waiting]
            self._refused, self._waiting = [], deque()
        self.submit(unsent)

    # The methods from here to _run need the lock.

    def _wake(self) -> None:
        if not self._thread and not self._suspended:
            self._thread = threading.Thread(target=self._run, name="timerd", daemon=True)
            self._thread.start()
        self._changed.notify_all()

    def _interrupt(self) -> None:
        if self._opening:
            self._opening.cancel()
        if self._stream:
            self._retire(self._stream)
        self._changed.notify_all()

    def _retire(self, stream: Stream) -> None:
        stream.retired = True
        if not stream.unanswered:
            stream.rpc.cancel()
        self._changed.notify_all()

    def _fail(self, call: Call, error: TimerdError, finished: list[Call]) -> None:
        """Keeps the call for another try if that is safe and there is time."""
        now = time.monotonic()
        if call.kind == PING and isinstance(error, UnknownOutcomeError):
            error = UnavailableError("the connection ended")
        if isinstance(error, UnavailableError):
            call.sent = False
            call.expires = call.expires or now + self.retry_for
        if call.kind in _CONSUMERS_LISTS:  # harmless to repeat, and tried until the consumer abandons it
            again = temporary(error) and not (call.kind == "snoozes" and error.reason.endswith("_FULL"))
        else:
            again = isinstance(error, UnavailableError) and now < call.expires
        if not again or self._closed:
            call.answer = error
            finished.append(call)
        elif not call.abandoned():
            if not self._refused:
                self._retry_at = now + self._backoff.next()
                self._changed.notify_all()
            self._refused.append(call)

    def _take_request(self, stream: Stream) -> bytes | None:
        """Waits for calls to send, and returns None once the stream is to take no more."""
        while not stream.retired:
            pause = self._retry_at - time.monotonic() if self._refused else None
            if pause is not None and pause <= 0:
                self._waiting.extendleft(reversed(self._refused))
                self._refused, pause = [], None
            if not self._waiting or len(stream.unanswered) >= _MAX_UNANSWERED:
                self._changed.wait(pause)
                continue
            waiting, size = self._waiting, 0
            calls: list[Call] = []
            while waiting and len(calls) < self._limit and (not calls or size + len(waiting[0].wire) <= _MERGE_BYTES):
                call = waiting.popleft()
                if not call.abandoned():
                    call.sent = True
                    size += len(call.wire)
                    calls.append(call)
            stream.unanswered.append(calls)
            return b"".join([call.wire for call in calls])
        return None

    def _run(self) -> None:
        note_thread()
        while True:
            with self._lock:
                if self._suspended or self._closed or not (self._waiting or self._refused):
                    self._thread = None
                    self._changed.notify_all()
                    return
            opened = self._open()
            finished: list[Call] = []
            if isinstance(opened, Stream):
                error = self._receive(opened)
                with self._lock:
                    self._stream, opened.retired = None, True
                    self.dialer.current += 1
                    for calls in opened.unanswered:
                        for call in calls:
                            self._fail(call, error, finished)
                    self._changed.notify_all()
                self._maybe_disconnect(opened)
                _finish(finished)
                continue
            with self._lock:
                if self._suspended:
                    continue
                calls, self._refused, self._waiting = [*self._refused, *self._waiting], [], deque()
                for call in calls:
                    self._fail(call, opened, finished)
            _finish(finished)
            with self._lock:
                self._changed.wait_for(lambda: self._closed or self._suspended, self._retry_at - time.monotonic())

    def _open(self) -> Stream | TimerdError:
        """Returns a stream to the first node that answers."""
        error: TimerdError = UnavailableError("no server could be reached")
        for _ in self.dialer.addresses:
            opened = self._greet()
            if isinstance(opened, Stream):
                return opened
            if error.reason == "UNREACHABLE":  # what a server said tells more than another's silence
                error = opened
            self.dialer.current += 1
        return error

    def _greet(self) -> Stream | TimerdError:
        """Exchanges an empty request first. Otherwise a stream that a closing server never
        accepted would look like one that broke with its calls applied."""
        try:
            stream = Stream(self.dialer.dial())
        except UnavailableError as error:
            return error
        greeted = threading.Event()

        def requests() -> Iterator[bytes]:
            note_thread()
            yield b""
            greeted.wait()
            while True:
                with self._lock:
                    request = self._take_request(stream)
                if request is None:
                    return
                yield request

        batch: Any = stream.connection.channel.stream_stream(SERVICE + "Batch")
        stream.rpc = batch(requests(), metadata=self.dialer.metadata)
        with self._lock:
            self._streams.add(stream)
            self._opening = stream.rpc
            if self._closed or self._suspended:
                stream.rpc.cancel()
        failure = None
        try:
            with greeting(stream.rpc):
                next(stream.rpc)
        except (grpc.RpcError, StopIteration):
            failure = stream.connection.explain(stream.rpc)
        with self._lock:
            self._opening = None
            if failure:
                stream.retired = True
            else:
                self._stream = stream
        greeted.set()
        if failure:
            self._maybe_disconnect(stream)
        return failure or stream

    def _maybe_disconnect(self, stream: Stream) -> None:
        with self._lock:
            if stream.borrowers or stream not in self._streams:
                return
        stream.connection.channel.close()
        with self._lock:
            self._streams.discard(stream)
            self._changed.notify_all()

    def _receive(self, stream: Stream) -> TimerdError:
        """Answers requests until the stream ends, and returns what became of the rest."""
        try:
            for response in stream.rpc:
                self._answer(stream, pb.BatchResponse.FromString(response))
        except grpc.RpcError:
            if stream.rpc.code() == grpc.StatusCode.ABORTED:  # a draining server answers all that it accepted
                return stream.connection.explain(stream.rpc)
        except (DecodeError, LookupError):
            stream.rpc.cancel()
            return unknown_outcome(f"the response of {stream.connection.address} does not match the request")
        why = "the client was closed" if self._closed else stream.rpc.details()
        return unknown_outcome(f"the stream to {stream.connection.address} ended: {why}")

    def _answer(self, stream: Stream, response: pb.BatchResponse) -> None:
        calls = stream.unanswered[0]
        lists: dict[str, list[Call]] = {}
        for call in calls:
            lists.setdefault(call.kind, []).append(call)
        for kind, items in lists.items():
            answers = [None] * len(items) if kind == PING else getattr(response, kind)
            if len(answers) != len(items):
                raise LookupError
            for call, answer in zip(items, answers, strict=True):
                call.answer = answer
        failed = {lists[error.list][error.index]: error for error in response.errors}

        finished = [call for call in calls if call not in failed] if failed else calls
        with self._lock:
            stream.unanswered.popleft()
            if not failed and not self._refused:
                self._backoff.reset()
            for call, error in reversed(failed.items()):
                if error.reason == "REQUEST_TOO_LARGE" and len(calls) > 1 and not self._closed:
                    self._limit, call.sent = min(self._limit, len(calls) // 2), False
                    self._waiting.appendleft(call)
                else:
                    self._fail(call, from_reason(error.reason, error.message), finished)
            if stream.retired or (any(e.reason == "NOT_SERVING" for e in failed.values()) and self._stuck(stream)):
                self._retire(stream)
            if self._waiting:
                self._changed.notify_all()
        _finish(finished)

    def _stuck(self, stream: Stream) -> bool:
        """Notes a refusal, and returns whether it is time to try another node."""
        now = time.monotonic()
        if now - stream.last_refusal > _STUCK_AFTER:
            stream.first_refusal = now
        stream.last_refusal = now
        return now - stream.first_refusal > _STUCK_AFTER and len(self.dialer.addresses) > 1
