"""A real timerd for your tests."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from typing import IO, Self

from .client import Client


class Server:
    """Runs `timerd serve` on a port of its own, with its data in a temporary folder, until it is closed.

    The program is the one given, or else $TIMERD_BINARY, or else timerd on PATH. flags are added to its own.
    """

    def __init__(self, *flags: str, program: str | os.PathLike[str] | None = None) -> None:
        found = shutil.which(program or os.environ.get("TIMERD_BINARY") or "timerd")
        if not found:
            raise FileNotFoundError("there is no timerd program: put it on PATH, or name it in TIMERD_BINARY")
        self._data = tempfile.TemporaryDirectory(prefix="timerd-")
        self._command = [found, "serve", "--http=", "--log-format=json", "--data", self._data.name, *flags]
        self._process: subprocess.Popen[str] | None = None
        self.address = "127.0.0.1:0"
        try:
            self.restart()
        except BaseException:
            self.stop(kill=True)
            self._data.cleanup()
            raise
        self.client = Client(self.address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def restart(self) -> None:
        """Stops the server if it is running, and starts it on the same address and data."""
        self.stop()
        # timerd's own variables could point it at a real deployment.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TIMERD_")}
        self._process = subprocess.Popen(
            [*self._command, "--listen", self.address], env=environment, stderr=subprocess.PIPE, encoding="utf-8"
        )
        log, lines = self._process.stderr, []
        assert log is not None
        for line in log:
            lines.append(line)
            entry = json.loads(line) if line.startswith("{") else {}
            if entry.get("msg") == "listening":
                self.address = entry["grpc"]
            elif entry.get("msg") == "ready":
                threading.Thread(target=_discard, args=[log], daemon=True).start()
                return
        log.close()
        raise RuntimeError("timerd did not start:\n" + "".join(lines))

    def stop(self, *, kill: bool = False) -> None:
        """Stops the server as a deploy would or, with kill, as a crash would."""
        if process := self._process:
            process.kill() if kill else process.terminate()
            process.wait()
            self._process = None

    def close(self) -> None:
        self.client.close()
        self.stop(kill=True)
        self._data.cleanup()


def _discard(log: IO[str]) -> None:
    with log:
        for _ in log:
            pass
