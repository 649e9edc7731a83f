"""The driver of the Python clients. Its argument is blocking or asyncio."""

import asyncio
import contextlib
import dataclasses
import inspect
import json
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import timerd

BLOCKING = sys.argv[1] == "blocking"
client: Any = None
verdicts: dict[str, "queue.SimpleQueue[dict[str, Any]]"] = {}
draining = threading.Event()
consumers: list["asyncio.Task[Any]"] = []
printing = threading.Lock()


def decode(fields: dict[str, Any]) -> Any:
    if "date" in fields:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=fields["date"])
    if "if_generation" in fields:
        fields["if_generation"] = int(fields["if_generation"])
    return {
        name.removesuffix("_ms"): timedelta(milliseconds=value) if name.endswith("_ms") and value is not None else value
        for name, value in fields.items()
    }


def encode(value: Any) -> Any:
    if isinstance(value, timerd.TimerdError):
        return {"reason": value.reason}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name != "cancelled"]
        names += ["deadline"] if isinstance(value, timerd.Result) else []
        value = {name: str(value.generation) if name == "generation" else getattr(value, name) for name in names}  # type: ignore[union-attr]
    if isinstance(value, dict):
        return {name + "_ms" if isinstance(item, timedelta) else name: encode(item) for name, item in value.items()}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, timedelta):
        return value // timedelta(milliseconds=1)
    if isinstance(value, datetime):
        return round(value.timestamp() * 1000)
    return value.decode() if isinstance(value, bytes) else value


def say(**message: Any) -> None:
    with printing:
        print(json.dumps(encode(message)), flush=True)


def act(verdict: dict[str, Any]) -> None:
    match verdict["verdict"]:
        case "fail":
            raise RuntimeError("it broke")
        case "retry":
            raise timerd.RetryAfter(verdict["delay"], "it broke")
        case "give_up":
            raise timerd.GiveUp("it broke")
        case "snooze":
            raise timerd.Snooze(verdict.get("at") or verdict["delay"], verdict.get("payload"))


def begin(firing: timerd.Firing) -> "queue.SimpleQueue[dict[str, Any]]":
    inbox = verdicts[firing.id] = queue.SimpleQueue()
    say(event="started", value=firing)
    return inbox


def handle(firing: timerd.Firing) -> None:
    inbox = begin(firing)
    while inbox.empty():
        if firing.cancelled.wait(0.005):
            say(event="cancelled", value=firing)
            raise RuntimeError("cancelled")
    act(inbox.get())


async def handle_async(firing: timerd.Firing) -> None:
    inbox = begin(firing)
    try:
        while inbox.empty():
            await asyncio.sleep(0.005)
    except asyncio.CancelledError:
        say(event="cancelled", value=firing)
        raise
    act(inbox.get())


@contextlib.contextmanager
def traced(firing: timerd.Firing) -> Iterator[None]:
    say(event="traced", value=firing)
    yield


async def call(method: str, **arguments: Any) -> Any:
    function = getattr(client, method)
    if method == "list":
        timers = function(**arguments)
        return await asyncio.to_thread(list, timers) if BLOCKING else [timer async for timer in timers]
    return await (
        function(**arguments) if inspect.iscoroutinefunction(function) else asyncio.to_thread(function, **arguments)
    )


async def perform(op: str, args: dict[str, Any]) -> Any:
    global client
    match op:
        case "connect":
            if "tls" in args:
                args["tls"] = timerd.TLS(**args["tls"])
            if args.pop("trace", False):
                args |= {"inject": lambda headers: headers.update(traceparent="injected"), "around_handler": traced}
            client = (timerd.Client if BLOCKING else timerd.AsyncClient)(**args)
        case "consume":
            handler = handle if BLOCKING else handle_async
            args["handler"] = (lambda f: say(event="started", value=f)) if args.pop("auto", False) else handler
            if BLOCKING:
                return await call(op, stop=draining, **args)
            consumers.append(asyncio.create_task(call(op, **args)))
            with contextlib.suppress(asyncio.CancelledError):
                await consumers[-1]
        case "finish":
            verdicts[args["id"]].put(args)
        case "drain":
            draining.set()
            for consumer in consumers:
                if not consumer.cancelling():  # a second cancellation would not wait for the drain
                    consumer.cancel()
        case "copy":
            timers = await call("list", queue=args["queue"])
            return await call("restore", timers=[dataclasses.replace(timer, queue=args["to"]) for timer in timers])
        case "stop":
            return {"outcome": await call(op, **args)}
        case _:
            return await call(op, **args)


async def answer(line: str) -> None:
    request = json.loads(line, object_hook=decode)
    try:
        say(n=request["n"], value=await perform(request["op"], request["args"] or {}))
    except timerd.BulkError as error:
        say(n=request["n"], reason="BULK", value=error.results)
    except Exception as error:
        say(n=request["n"], reason=getattr(error, "reason", "CRASH"), message=repr(error))


async def main() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(100))
    async with asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            tasks.create_task(answer(line))


asyncio.run(main())
