"""The asyncio client."""

import asyncio
import builtins
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack

from . import _fork, types
from ._consumer import Consumer
from ._core import (
    ONE_FIRING,
    Bulk,
    Core,
    caller_gone,
    reschedule_request,
    restore_request,
    result,
    stop_request,
    waited,
)
from ._pipe import Call, Pipe
from .errors import InvalidArgumentError
from .types import Firing, Outcome, Result, Settings, Stats, Timer

T = TypeVar("T")


class AsyncClient:
    """Client, for asyncio. Its methods are described there.

    Bound a call with asyncio.timeout. One that is cancelled may or may not have been applied.
    """

    def __init__(
        self, addresses: str | Sequence[str] = "127.0.0.1:7070", **arguments: Unpack[types.ClientArguments]
    ) -> None:
        self._core = Core(addresses, None, **arguments)
        self._bridge: _Bridge | None = None
        self._core.close_with(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._core.close)

    async def ping(self) -> None:
        await _in_thread(self._core.ping)

    def _submit(self, call: Call) -> "asyncio.Future[Any]":
        loop, bridge = asyncio.get_running_loop(), self._bridge
        if bridge is None or bridge.loop is not loop:
            _fork.check()
            bridge = self._bridge = _Bridge(loop, self._core.pipe)
        return bridge.submit(call)

    async def schedule(self, queue: str, id: str, **arguments: Unpack[types.ScheduleArguments]) -> Result:
        request = self._core.schedule_request({"queue": queue, "id": id, **arguments})
        return result(await self._submit(Call("schedules", request)))

    async def reschedule(self, queue: str, id: str, **arguments: Unpack[types.RescheduleArguments]) -> Result:
        request = reschedule_request({"queue": queue, "id": id, **arguments})
        return result(await self._submit(Call("reschedules", request)))

    async def stop(self, queue: str, id: str, **arguments: Unpack[types.StopArguments]) -> Outcome:
        request = stop_request({"queue": queue, "id": id, **arguments})
        return result(await self._submit(Call("stops", request))).outcome

    async def schedule_many(self, items: Iterable[types.Schedule]) -> builtins.list[Result]:
        return await self._many(Bulk("schedules", items, self._core.schedule_request))

    async def reschedule_many(self, items: Iterable[types.Reschedule]) -> builtins.list[Result]:
        return await self._many(Bulk("reschedules", items, reschedule_request))

    async def stop_many(self, items: Iterable[types.Stop]) -> builtins.list[Result]:
        return await self._many(Bulk("stops", items, stop_request))

    async def restore(self, timers: Iterable[Timer]) -> builtins.list[Result]:
        return await self._many(Bulk("restores", timers, restore_request))

    async def _many(self, bulk: Bulk) -> builtins.list[Result]:
        for calls in bulk.windows():
            await asyncio.gather(*map(self._submit, calls))
        return bulk.results()

    async def get(self, queue: str, id: str) -> Timer:
        return await _in_thread(self._core.get, queue, id)

    async def preview(
        self, queue: str, id: str, *, count: int = 5, **arguments: Unpack[types.ScheduleArguments]
    ) -> builtins.list[datetime]:
        return await _in_thread(self._core.preview, count, {"queue": queue, "id": id, **arguments})

    async def list(self, queue: str, **arguments: Unpack[types.ListArguments]) -> AsyncIterator[Timer]:
        pages = self._core.pages(queue, arguments)
        while (page := await _in_thread(lambda: next(pages, None))) is not None:
            for timer in page:
                yield timer

    async def purge(self, queue: str, **arguments: Unpack[types.PurgeArguments]) -> int:
        return await _in_thread(self._core.purge, queue, arguments)

    async def pause(self, queue: str) -> None:
        await _in_thread(self._core.pause, queue, True)

    async def resume(self, queue: str) -> None:
        await _in_thread(self._core.pause, queue, False)

    async def configure(self, queue: str, **settings: Unpack[Settings]) -> Settings:
        return await _in_thread(self._core.configure, queue, settings)

    async def stats(self) -> Stats:
        return await _in_thread(self._core.stats)

    async def consume(
        self, queue: str, handler: Callable[[Firing], object], **arguments: Unpack[types.ConsumeArguments]
    ) -> None:
        """Runs handler in a task for each firing. It drains when it is cancelled, or the client is closed."""
        await self._consume(queue, handler, arguments)

    async def wait(self, queue: str, id: str) -> Firing:
        if not id:
            raise InvalidArgumentError("id is required")
        fired: builtins.list[Firing] = []
        return waited(fired, await self._consume(queue, fired.append, {"id": id, **ONE_FIRING}))

    async def _consume(
        self, queue: str, handler: Callable[[Firing], object], arguments: types.ConsumeArguments
    ) -> Consumer:
        tasks = _Tasks(handler, self._core.around_handler)
        consumer = Consumer(self._core.pipe, tasks, queue, **arguments)
        with self._core.consuming(consumer):
            try:
                await tasks.ended.wait()
            finally:
                consumer.drain()
                await tasks.ended.wait()
        return consumer


async def _in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Makes one of the core's blocking calls, which stops trying if this is cancelled."""
    cancelled, context = threading.Event(), contextvars.copy_context()
    context.run(caller_gone.set, cancelled.is_set)
    try:
        return await asyncio.get_running_loop().run_in_executor(None, context.run, function, *arguments)
    finally:
        cancelled.set()


def _call_soon(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody is waiting
        loop.call_soon_threadsafe(function, *arguments)


class _Bridge:
    """Carries calls between an event loop and the pipe's threads, one turn of the loop at a time."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pipe: Pipe) -> None:
        self.loop, self._pipe = loop, pipe
        self._gathered: list[Call] = []
        self._notify = functools.partial(_call_soon, loop, self._resolve)

    def submit(self, call: Call) -> "asyncio.Future[Any]":
        future = call.waiter = self.loop.create_future()
        call.notify, call.abandoned = self._notify, future.cancelled
        if not self._gathered:
            self.loop.call_soon(self._flush)
        self._gathered.append(call)
        return future

    def _flush(self) -> None:
        calls, self._gathered = self._gathered, []
        self._pipe.submit(calls)

    @staticmethod
    def _resolve(calls: list[Call]) -> None:
        for call in calls:
            if not call.waiter.done():
                call.waiter.set_result(call.answer)


class _Tasks:
    """Runs each handler in a task of its own."""

    def __init__(
        self, handler: Callable[[Firing], object], around: Callable[[Firing], AbstractContextManager[object]]
    ) -> None:
        self._handler, self._around = handler, around
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self.ended = asyncio.Event()

    def start(self, firing: Firing, finished: Callable[[BaseException | None], None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            del self._tasks[id(firing)]
            finished(asyncio.CancelledError() if task.cancelled() else task.exception())

        def spawn() -> None:
            task = self._tasks[id(firing)] = self._loop.create_task(self._handle(firing), context=self._context.copy())
            task.add_done_callback(ended)

        _call_soon(self._loop, spawn)

    async def _handle(self, firing: Firing) -> None:
        with self._around(firing):
            returned = self._handler(firing)
            if inspect.isawaitable(returned):
                await returned

    def cancel(self, firing: Firing) -> None:
        _call_soon(self._loop, lambda: id(firing) in self._tasks and self._tasks[id(firing)].cancel())

    def done(self) -> None:
        _call_soon(self._loop, self.ended.set)
