"""What is particular to Python. The scenarios in sdk/conformance cover the rest."""

import asyncio
import dataclasses
import gc
import os
import signal
import threading
import time
import unittest
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import timerd
from timerd import types
from timerd._convert import millis, unix_millis
from timerd.testing import Server
from timerd.v1 import timerd_pb2 as pb


def in_child(function: Callable[[], object]) -> int:
    """Returns the status of a forked child that runs function."""
    with warnings.catch_warnings(action="ignore"):  # about threads
        pid = os.fork()
    if pid == 0:
        signal.alarm(20)
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1]


class Values(unittest.TestCase):
    def test_times_round_up_but_not_for_a_floats_error(self) -> None:
        self.assertEqual([millis(d) for d in (1.1, 0.0001, timedelta(microseconds=1001), -0.0001)], [1100, 1, 2, -1])
        self.assertEqual(unix_millis(datetime(2030, 1, 1, microsecond=1, tzinfo=UTC)), 1893456000001)

    def test_every_field_of_the_api_has_a_name_here(self) -> None:
        cases: list[tuple[Any, Any, set[str]]] = [
            (pb.Options, types.Options, set()),
            (pb.ScheduleRequest, types.Schedule, {"options"}),
            (pb.RescheduleRequest, types.Reschedule, set()),
            (pb.StopRequest, types.Stop, set()),
            (pb.Filter, types.Filter, set()),
            (pb.QueueSettings, types.Settings, set()),
            (pb.Webhook, types.Webhook, set()),
            (pb.Timer, types.Timer, set()),
            (pb.Firing, types.Firing, {"delivery"}),
            (pb.QueueStats, types.QueueStats, set()),
            (pb.NodeStats, types.NodeStats, set()),
        ]
        for message, cls, hidden in cases:
            names = {field.name.removesuffix("_ms") for field in message.DESCRIPTOR.fields}
            self.assertEqual(names - set(cls.__annotations__), hidden, cls)


class WithServer(unittest.TestCase):
    def setUp(self) -> None:
        self.server = self.enterContext(Server())
        self.client = self.server.client

    def test_bad_arguments_are_named(self) -> None:
        cases: list[tuple[str, dict[str, Any]]] = [
            ("no time zone", {"at": datetime(2099, 1, 1)}),  # noqa: DTZ001
            ("dealy", {"dealy": 5}),
            ("delay", {"delay": "5s"}),
            ("delay", {"delay": float("inf")}),
            ("payload", {"payload": 7}),
            ("payload", {"payload": {"a": 1}}),
            ("keep, replace", {"if_exists": "KEEP"}),
            ("headers", {"headers": {"a": 1}}),
            ("id", {"id": "\ud800"}),
        ]
        for named, arguments in cases:
            with self.subTest(named), self.assertRaisesRegex(timerd.InvalidArgumentError, named):
                self.client.schedule(**{"queue": "q", "id": "a", **arguments})
        self.assertEqual(list(self.client.list("q")), [])

    def test_a_listed_timer_and_a_webhook_come_back_whole(self) -> None:
        until = datetime(2099, 1, 1, tzinfo=UTC)
        self.client.schedule("q", "a", every_days=2, until=until, jitter=5, headers={"k": "v"}, payload=b"\xff")
        timer = self.client.get("q", "a")
        self.assertEqual(timer.options, {"every_days": 2, "until": until, "jitter": timedelta(seconds=5)})
        self.client.stop("q", "a")
        self.client.restore([timer])
        self.assertEqual(dataclasses.replace(self.client.get("q", "a"), generation=timer.generation), timer)

        self.client.configure("hooks", webhook={"url": f"http://{self.server.address}/", "raw": True, "timeout": 5})
        webhook = self.client.configure("hooks", webhook={"concurrency": 2})["webhook"] or {}
        self.assertEqual((webhook["raw"], webhook["timeout"], webhook["concurrency"]), (True, timedelta(seconds=5), 2))

    def test_both_sides_of_a_fork_go_on_while_threads_make_calls(self) -> None:
        stop = threading.Event()

        def keep_calling(name: int) -> int:
            count = 0
            while not stop.is_set():
                self.client.schedule("threads", f"{name}-{count}", delay=3600)
                count += 1
            return count

        def child() -> None:
            self.client.schedule("children", str(os.getpid()))
            self.client.wait("children", str(os.getpid()))

        with ThreadPoolExecutor(4) as pool:
            counts = pool.map(keep_calling, range(4))
            try:
                for i in range(10):
                    self.client.schedule("parent", str(i))
                    self.client.wait("parent", str(i))
                    self.assertEqual(in_child(child), 0)
            finally:
                stop.set()
            self.assertEqual(sum(counts), self.client.purge("threads", all=True))

    def test_a_handler_can_fork_and_its_child_is_told_that_it_cannot_call(self) -> None:
        statuses = []

        def handler(_: timerd.Firing) -> None:
            statuses.append(in_child(lambda: self.assertRaises(timerd.ClosedError, self.client.stop, "q", "a")))

        self.client.schedule_many({"queue": "q", "id": id} for id in "ab")
        self.client.consume("q", handler, concurrency=1, max_firings=2)
        self.assertEqual((statuses, list(self.client.list("q"))), ([0, 0], []))

    def test_an_async_handler_is_not_acked_unrun(self) -> None:
        async def handler(_: timerd.Firing) -> None: ...

        self.client.schedule("q", "a")
        with self.assertLogs("timerd"):
            self.client.consume("q", handler, max_firings=1)
        self.assertIn("AsyncClient", self.client.get("q", "a").last_error)

    def test_closing_from_a_handler_does_not_hang(self) -> None:
        self.client.schedule("q", "a")
        with self.assertLogs("timerd"):  # its ack has nowhere to go
            self.client.consume("q", lambda _: self.client.close(), drain_timeout=0)

    def test_a_call_that_timed_out_or_was_cancelled_is_not_sent_later(self) -> None:
        blocking = self.enterContext(timerd.Client(self.server.address, timeout=0.05))

        async def main() -> None:
            async with timerd.AsyncClient(self.server.address) as client:
                for call in client.schedule("q", "cancelled"), client.pause("q"):
                    with self.assertRaises(TimeoutError):
                        await asyncio.wait_for(call, 0.05)
                self.server.restart()
                await client.schedule("q", "later")

        self.server.stop()
        self.assertRaises(timerd.UnavailableError, blocking.schedule, "q", "timed out")
        asyncio.run(main())
        self.assertEqual([timer.id for timer in self.client.list("q")], ["later"])
        self.assertFalse(self.client.stats().queues[0].paused)
        self.assertRaises(TimeoutError, self.client.wait, "q", "never", timeout=0.05)

    def test_a_forgotten_client_ends_its_threads(self) -> None:
        before = set(threading.enumerate())
        timerd.Client(self.server.address).ping()
        ends = time.monotonic() + 30
        while set(threading.enumerate()) - before and time.monotonic() < ends:
            gc.collect()
            time.sleep(0.01)
        self.assertEqual(set(threading.enumerate()) - before, set())

    def test_a_server_that_cannot_start_says_why(self) -> None:
        self.assertRaisesRegex(RuntimeError, "no-such-flag", Server, "--no-such-flag")
