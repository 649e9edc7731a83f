"""python race.py JOB ADDRESS TIMERS does one job of the sdk suite, and prints its rate."""

import asyncio
import json
import platform
import sys
import time
from collections.abc import Awaitable, Callable

import grpc
import hiredis
import redis.asyncio
import uvloop

import timerd
from timerd.v1 import timerd_pb2 as pb

job, address, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
WARM_UP, HOUR = count // 10, 3600


async def from_tasks(call: Callable[[str], Awaitable[object]]) -> float:
    async def task(numbers: range) -> None:
        for i in numbers:
            await call(f"timer-{i}")

    await asyncio.gather(*(task(range(count + i, count + WARM_UP, 64)) for i in range(64)))
    began = time.perf_counter()
    await asyncio.gather(*(task(range(i, count, 64)) for i in range(64)))
    return count / (time.perf_counter() - began)


def one_at_a_time(call: Callable[[str], object]) -> float:
    for i in range(count, count + WARM_UP):
        call(f"timer-{i}")
    began = time.perf_counter()
    for i in range(count):
        call(f"timer-{i}")
    return count / (time.perf_counter() - began)


def held() -> int:
    with timerd.Client(address) as client:
        return client.stats().queues[0].pending


async def schedule() -> tuple[float, int]:
    async with timerd.AsyncClient(address) as client:
        return await from_tasks(lambda id: client.schedule("bench", id, delay=HOUR)), held()


async def zadd() -> tuple[float, int]:
    """With no payload a timer is one command, which is the peer's best case."""
    client = redis.asyncio.from_url(f"redis://{address}")
    return await from_tasks(lambda id: client.zadd("bench", {id: time.time() + HOUR})), await client.zcard("bench")


async def schedule_blocking() -> tuple[float, int]:
    with timerd.Client(address) as client:
        return one_at_a_time(lambda id: client.schedule("bench", id, delay=HOUR)), held()


async def unary() -> tuple[float, int]:
    """This is the callable that a generated stub holds."""
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary(
            "/timerd.v1.TimerService/Schedule",
            pb.ScheduleRequest.SerializeToString,
            pb.ScheduleResponse.FromString,
            _registered_method=True,
        )
        return one_at_a_time(lambda id: call(pb.ScheduleRequest(queue="bench", id=id, delay_ms=HOUR * 1000))), held()


rate, stored = uvloop.run(globals()[job]())
assert stored == count + WARM_UP, f"the server holds {stored} timers"
modules = {"grpcio": grpc, "redis-py": redis, "hiredis": hiredis, "uvloop": uvloop}
software = [f"Python {platform.python_version()}", *(f"{name} {m.__version__}" for name, m in modules.items())]
print(json.dumps({"rate": rate, "software": software}))
