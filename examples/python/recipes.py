"""The Python code of docs/recipes.md."""

import contextlib
from collections.abc import Callable
from datetime import datetime

import timerd

Settle = Callable[[str, str], str]


def place_order(timers: timerd.Client, order: str, pay_within: float) -> None:
    timers.schedule("unpaid", order, delay=pay_within, if_exists="keep")


def pay_order(timers: timerd.Client, settle: Settle, order: str) -> bool:
    if settle(order, "paid") != "paid":
        return False
    with contextlib.suppress(timerd.TimerdError):  # then the timer fires, and finds the order paid
        timers.stop("unpaid", order)
    return True


def cancel_unpaid(timers: timerd.Client, settle: Settle, restock: Callable[[str], None]) -> None:
    def cancel(firing: timerd.Firing) -> None:
        if settle(firing.id, "cancelled") == "cancelled":
            restock(firing.id)

    timers.consume("unpaid", cancel)


def heartbeat(timers: timerd.Client, device: str, timeout: float) -> None:
    timers.schedule("heartbeats", device, delay=timeout, grace=timeout, if_exists="replace")


def report_silent(timers: timerd.Client, alert: Callable[[str], None]) -> None:
    timers.consume("heartbeats", lambda firing: alert(firing.id))


def edited(timers: timerd.Client, doc: str, text: str, quiet: float, at_most: float) -> None:
    timers.schedule("saves", doc, payload=text, delay=quiet, max_delay=at_most, if_exists="replace")


def save_edits(timers: timerd.Client, save: Callable[[str, int, str], None]) -> None:
    timers.consume("saves", lambda firing: save(firing.id, firing.generation, firing.text))


def redrive(timers: timerd.Client) -> None:
    timers.reschedule_many({"queue": t.queue, "id": t.id} for t in timers.list("webhooks", state="dead"))


def run_reports(timers: timerd.Client, report: Callable[[datetime], None]) -> None:
    timers.schedule("reports", "morning", cron="0 9 * * MON-FRI", time_zone="Europe/Berlin", if_exists="update")
    timers.consume("reports", lambda firing: report(firing.deadline))


def sleep(timers: timerd.Client, name: str, seconds: float) -> None:
    timers.schedule("sleeps", name, delay=seconds, if_exists="keep")
    timers.wait("sleeps", name)
