"""The blocking client."""

import builtins
import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Self, Unpack

from . import types
from ._consumer import CONCURRENCY, Consumer
from ._convert import seconds
from ._core import ONE_FIRING, Bulk, Core, reschedule_request, restore_request, stop_request, waited
from .errors import InvalidArgumentError
from .types import Duration, Firing, Outcome, Result, Settings, Stats, Timer


class Client:
    """A connection to a timerd server or cluster, for any number of threads, and on both sides of a fork.

    addresses is one host:port, or several as a list or with commas. It connects on first use.
    timeout bounds the wait for each call's answer.
    """

    def __init__(
        self,
        addresses: str | Sequence[str] = "127.0.0.1:7070",
        *,
        timeout: Duration | None = None,
        **arguments: Unpack[types.ClientArguments],
    ) -> None:
        self._core = Core(addresses, timeout, **arguments)
        self._core.close_with(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drains this client's consumers, and disconnects. Calls that still await an answer fail."""
        self._core.close()

    def ping(self) -> None:
        """Returns once a server answers, so that a wrong address, certificate or token fails at start-up."""
        self._core.ping()

    def schedule(self, queue: str, id: str, **arguments: Unpack[types.ScheduleArguments]) -> Result:
        """Creates a timer, and returns once it would survive a crash."""
        request = self._core.schedule_request({"queue": queue, "id": id, **arguments})
        return self._core.change("schedules", "Schedule", request)

    def reschedule(self, queue: str, id: str, **arguments: Unpack[types.RescheduleArguments]) -> Result:
        """Moves a timer's deadline, and revives a dead one. A missing or stopped timer is the outcome "not_found"."""
        request = reschedule_request({"queue": queue, "id": id, **arguments})
        return self._core.change("reschedules", "Reschedule", request)

    def stop(self, queue: str, id: str, **arguments: Unpack[types.StopArguments]) -> Outcome:
        """Cancels a timer. "in_time": nothing is delivered. "too_late": its firing is delivered, and then it ends."""
        return self._core.change("stops", "Stop", stop_request({"queue": queue, "id": id, **arguments})).outcome

    def schedule_many(self, items: Iterable[types.Schedule]) -> builtins.list[Result]:
        """Each item succeeds or fails alone, in any order. If any fails, this raises BulkError."""
        return self._many(Bulk("schedules", items, self._core.schedule_request))

    def reschedule_many(self, items: Iterable[types.Reschedule]) -> builtins.list[Result]:
        return self._many(Bulk("reschedules", items, reschedule_request))

    def stop_many(self, items: Iterable[types.Stop]) -> builtins.list[Result]:
        return self._many(Bulk("stops", items, stop_request))

    def restore(self, timers: Iterable[Timer]) -> builtins.list[Result]:
        """Re-creates listed timers with their state, as schedule_many does. One that exists is kept."""
        return self._many(Bulk("restores", timers, restore_request))

    def _many(self, bulk: Bulk) -> builtins.list[Result]:
        for calls in bulk.windows():
            self._core.run(calls)
        return bulk.results()

    def get(self, queue: str, id: str) -> Timer:
        """Returns one timer, or raises NotFoundError."""
        return self._core.get(queue, id)

    def preview(
        self, queue: str, id: str, *, count: int = 5, **arguments: Unpack[types.ScheduleArguments]
    ) -> builtins.list[datetime]:
        """Returns the ticks that schedule would give a timer, and schedules nothing."""
        return self._core.preview(count, {"queue": queue, "id": id, **arguments})

    def list(self, queue: str, **arguments: Unpack[types.ListArguments]) -> Iterator[Timer]:
        """Yields a queue's timers, fetching pages as it goes."""
        for page in self._core.pages(queue, arguments):
            yield from page

    def purge(self, queue: str, **arguments: Unpack[types.PurgeArguments]) -> int:
        """Removes the timers that match, in any state, and returns how many."""
        return self._core.purge(queue, arguments)

    def pause(self, queue: str) -> None:
        """Holds back a queue's firings, across restarts, until resume."""
        self._core.pause(queue, True)

    def resume(self, queue: str) -> None:
        self._core.pause(queue, False)

    def configure(self, queue: str, **settings: Unpack[Settings]) -> Settings:
        """Changes the settings that are given, and returns them all. None returns one to its default."""
        return self._core.configure(queue, settings)

    def stats(self) -> Stats:
        return self._core.stats()

    def consume(
        self,
        queue: str,
        handler: Callable[[Firing], object],
        *,
        stop: threading.Event | None = None,
        **arguments: Unpack[types.ConsumeArguments],
    ) -> None:
        """Calls handler, on threads, for each firing. Returning acks it, and raising is a failed attempt.

        It drains and ends once stop is set, the client is closed, or this thread gets an exception
        such as KeyboardInterrupt. It raises only for what retrying cannot mend, such as a bad token.
        """
        self._consume(queue, handler, lambda: stop is not None and stop.is_set(), arguments)

    def wait(self, queue: str, id: str, *, timeout: Duration | None = None) -> Firing:
        """Returns one timer's firing once its ack is confirmed, or raises TimeoutError. It need not exist yet."""
        if not id:
            raise InvalidArgumentError("id is required")
        fired: builtins.list[Firing] = []
        began = time.monotonic()

        def late() -> bool:
            return timeout is not None and time.monotonic() - began >= seconds(timeout)

        consumer = self._consume(queue, fired.append, late, {"id": id, **ONE_FIRING})
        if not fired and late():
            raise TimeoutError(f"timer {id!r} has not fired")
        return waited(fired, consumer)

    def _consume(
        self,
        queue: str,
        handler: Callable[[Firing], object],
        should_stop: Callable[[], bool],
        arguments: types.ConsumeArguments,
    ) -> Consumer:
        threads = _Threads(handler, self._core.around_handler, arguments.get("concurrency", CONCURRENCY))
        consumer = Consumer(self._core.pipe, threads, queue, **arguments)
        with self._core.consuming(consumer):
            try:
                while not should_stop() and not consumer.ended.wait(0.05):
                    pass
            finally:
                consumer.drain()
                consumer.ended.wait()
        return consumer


class _Threads:
    """Runs handlers on threads."""

    def __init__(
        self,
        handler: Callable[[Firing], object],
        around: Callable[[Firing], AbstractContextManager[object]],
        concurrency: int,
    ) -> None:
        self._handler, self._around = handler, around
        self._pool = ThreadPoolExecutor(max(concurrency, 1), "timerd handler")

    def start(self, firing: Firing, finished: Callable[[BaseException | None], None]) -> None:
        self._pool.submit(self._handle, firing, finished)

    def _handle(self, firing: Firing, finished: Callable[[BaseException | None], None]) -> None:
        try:
            with self._around(firing):
                returned = self._handler(firing)
                if inspect.iscoroutine(returned):  # or work that was never done would be acked
                    returned.close()
                    raise TypeError("the handler is async; give it to AsyncClient.consume")
        except BaseException as raised:
            finished(raised)
        else:
            finished(None)

    def cancel(self, firing: Firing) -> None:
        pass  # a thread can only look at firing.cancelled

    def done(self) -> None:
        self._pool.shutdown(wait=False)
