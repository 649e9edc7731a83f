import queue
import threading
import time
import unittest
from collections.abc import Callable
from typing import Any

import recipes

import timerd
from timerd.testing import Server


class Recipes(unittest.TestCase):
    def setUp(self) -> None:
        self.timers = self.enterContext(Server()).client
        self.seen: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()

    def consume(self, recipe: Callable[..., None], *arguments: object) -> None:
        threading.Thread(target=recipe, args=[self.timers, *arguments, lambda *seen: self.seen.put(seen)]).start()

    def test_only_the_unpaid_order_is_cancelled(self) -> None:
        settle = dict[str, str]().setdefault
        recipes.place_order(self.timers, "paid", 3600)
        recipes.place_order(self.timers, "unpaid", 0)
        self.consume(recipes.cancel_unpaid, settle)
        self.assertEqual(self.seen.get(timeout=30), ("unpaid",))
        self.assertEqual([recipes.pay_order(self.timers, settle, o) for o in ("paid", "unpaid")], [True, False])
        self.assertRaises(timerd.NotFoundError, self.timers.get, "unpaid", "paid")

    def test_only_the_silent_device_is_reported(self) -> None:
        for device, timeout in ("alive", 0), ("alive", 3600), ("silent", 0.01):
            recipes.heartbeat(self.timers, device, timeout)
        self.consume(recipes.report_silent)
        self.assertEqual(self.seen.get(timeout=30), ("silent",))

    def test_the_last_edit_is_saved_by_the_cap(self) -> None:
        for text in "one", "two":
            recipes.edited(self.timers, "doc", text, 3600, 0.05)
        self.consume(recipes.save_edits)
        self.assertEqual(self.seen.get(timeout=30)[::2], ("doc", "two"))

    def test_a_dead_letter_is_redriven(self) -> None:
        def refuse(_: timerd.Firing) -> None:
            raise timerd.GiveUp("gone")

        self.timers.schedule("webhooks", "event")
        self.timers.consume("webhooks", refuse, max_firings=1)
        recipes.redrive(self.timers)
        self.assertEqual(self.timers.wait("webhooks", "event", timeout=30).attempt, 1)

    def test_a_declared_cron_runs(self) -> None:
        self.consume(recipes.run_reports)
        while (moved := self.timers.reschedule("reports", "morning")).outcome == "not_found":
            time.sleep(0.01)
        self.assertEqual(self.seen.get(timeout=30), (moved.deadline,))

    def test_a_sleep_waits_out_only_the_rest(self) -> None:
        self.timers.schedule("sleeps", "nap", delay=0.05)
        recipes.sleep(self.timers, "nap", 3600)
        self.assertEqual(list(self.timers.list("sleeps")), [])
