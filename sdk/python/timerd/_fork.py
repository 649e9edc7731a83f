"""Lets clients be used on both sides of a fork.

A child cannot use gRPC if gRPC was running in its parent, and gRPC's own fork support stalls the
parent's open streams. But gRPC stops when its last channel closes. So before a fork every client lets
its calls finish and disconnects, and afterwards each process connects for itself.

A consumer cannot disconnect, since its firings would go to others while their handlers run. Then the
parent goes on untouched, and the child gets an error in place of a hang.
"""

import os
import threading
import time
import weakref
from pathlib import Path

import grpc

from . import _connection
from ._pipe import Pipe
from .errors import ClosedError

_TIMEOUT = 5.0
_TASKS = Path("/proc/self/task")
_GRPC_THREADS = (b"grpc", b"event_engine", b"lifeguard", b"timer_manager", b"default-execut", b"resolver-execut")

pipes: weakref.WeakSet[Pipe] = weakref.WeakSet()
consumers: set[object] = set()
lock = threading.RLock()
"""Is held throughout a fork. Hold it to add to the two sets."""

_grpc_was_running = False
_unusable = False


def check() -> None:
    if _unusable:
        raise ClosedError(
            "this process was forked while a consumer or another user of gRPC was running, so it cannot use gRPC; "
            "fork before consuming, or use multiprocessing's spawn or forkserver"
        )


def _before() -> None:
    global _grpc_was_running
    lock.acquire()
    _grpc_was_running = _unusable or bool(consumers) or not _stop_grpc()


def _stop_grpc() -> bool:
    if not all(pipe.suspend(_TIMEOUT) for pipe in list(pipes)):
        return False
    if not _connection.dialled.is_set():
        return True
    for thread in list(_connection.threads):
        thread.join(_TIMEOUT)
    # gRPC finishes stopping in the background, and shows that only by the end of its threads.
    if not _TASKS.exists():
        time.sleep(0.1)
    ends = time.monotonic() + _TIMEOUT
    while _TASKS.exists() and any(_is_grpcs(task / "comm") for task in _TASKS.iterdir()):
        if time.monotonic() > ends:
            return False
        time.sleep(0.001)
    _connection.dialled.clear()
    return True


def _is_grpcs(thread_name: Path) -> bool:
    try:
        return thread_name.read_bytes().startswith(_GRPC_THREADS)
    except OSError:  # it has just ended
        return False


def _in_parent() -> None:
    for pipe in list(pipes):
        pipe.resume()
    lock.release()


def _in_child() -> None:
    global _unusable, lock
    _unusable, lock = _grpc_was_running, threading.RLock()
    for pipe in list(pipes):
        _inherited.append(dict(vars(pipe)))
        pipe.reset()


_inherited: list[object] = []  # never freed, since gRPC would act on the parent's sockets

if hasattr(os, "register_at_fork"):
    # Older versions keep their epoll set when they stop, and the two processes would take each other's events.
    if [int(part) for part in grpc.__version__.split(".")[:2]] < [1, 80]:
        os.environ.setdefault("GRPC_POLL_STRATEGY", "poll")
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
