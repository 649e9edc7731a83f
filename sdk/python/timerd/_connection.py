"""Connections to one address, and what their failures mean."""

import ipaddress
import random
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc

from .errors import InvalidArgumentError, TimerdError, UnavailableError, from_reason
from .types import TLS
from .v1 import status_pb2

SERVICE = "/timerd.v1.TimerService/"
GREET_TIMEOUT = 10.0

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A fixed window spares the pings with which gRPC would size it.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.min_reconnect_backoff_ms", 5000),  # despite its name, the time allowed for connecting
    ("grpc.use_local_subchannel_pool", 1),  # or channels would share connections, and their backoff
    ("grpc.enable_channelz", 0),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),  # never, which spares each call some bookkeeping
    ("grpc.service_config_disable_resolution", 1),  # no retry policy but ours
]

_REASONS = {
    grpc.StatusCode.ABORTED: "NOT_SERVING",
    grpc.StatusCode.UNAUTHENTICATED: "UNAUTHENTICATED",
    grpc.StatusCode.PERMISSION_DENIED: "PERMISSION_DENIED",
}

threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
"""Those that have been inside gRPC for us, its own included. A fork waits for them."""
dialled = threading.Event()
"""We have started gRPC since a fork last saw it stop."""


def note_thread(_: object = None) -> None:
    threads.add(threading.current_thread())


class Dialer:
    """The addresses of a server or cluster, and how to connect to them."""

    def __init__(self, addresses: str | Sequence[str], tls: TLS | None, token: str | None, plaintext: bool) -> None:
        self.addresses = [a.strip() for a in (addresses.split(",") if isinstance(addresses, str) else addresses)]
        if not self.addresses:
            raise InvalidArgumentError("there is no address")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InvalidArgumentError("the token has a space, a line break or a character outside ASCII")
        for address in self.addresses:
            parts = re.fullmatch(r"([^\s/:]+|\[[^\s/]+\]):\d+", address)
            if not parts:
                raise InvalidArgumentError(f"address {address!r} is not host:port, such as 127.0.0.1:7070")
            if token and not tls and not plaintext and not _is_loopback(parts[1].strip("[]")):
                raise InvalidArgumentError(
                    f"the token would travel to {address} unencrypted; give tls, or else plaintext_token=True"
                )
        if tls and (tls.cert is None) != (tls.key is None):
            raise InvalidArgumentError("mutual TLS needs both a certificate and its key")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        self.current = random.randrange(len(self.addresses))  # spreads clients over a cluster
        self._tls = tls
        self._read_tls()  # a wrong path fails at once

    def _read_tls(self) -> list[bytes | None]:
        tls = self._tls
        return [Path(file).read_bytes() if file else None for file in (tls.ca, tls.key, tls.cert)] if tls else []

    def dial(self, skip: int = 0) -> "Connection":
        """Each stream gets a new connection, so that names are looked up and certificates are read again."""
        address = self.addresses[(self.current + skip) % len(self.addresses)]
        try:
            pems = self._read_tls()
        except OSError as error:  # they may be being renewed
            raise UnavailableError(f"cannot read the TLS files: {error}") from None
        dialled.set()
        if pems:
            channel = grpc.secure_channel(f"dns:///{address}", grpc.ssl_channel_credentials(*pems), _CHANNEL_OPTIONS)
        else:
            channel = grpc.insecure_channel(f"dns:///{address}", _CHANNEL_OPTIONS)
        return Connection(address, channel)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Connection:
    def __init__(self, address: str, channel: grpc.Channel) -> None:
        self.address, self.channel = address, channel

    def explain(self, failure: Any) -> TimerdError:
        """Translates a grpc.RpcError, for an exchange that can have changed nothing."""
        code, message = failure.code(), failure.details() or ""
        for key, value in failure.trailing_metadata() or ():
            if key == "grpc-status-details-bin":
                for detail in status_pb2.Status.FromString(value).details:
                    if detail.type_url.endswith("/google.rpc.ErrorInfo"):
                        return from_reason(status_pb2.ErrorInfo.FromString(detail.value).reason, message)
        if code in _REASONS:
            return from_reason(_REASONS[code], message)
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:  # gRPC's own check
            return from_reason("REQUEST_TOO_LARGE", message)
        # timerd gives a reason with every refusal, so this is the connection or a proxy, whatever the code.
        return UnavailableError(f"cannot reach timerd at {self.address}: {message}")


@contextmanager
def greeting(rpc: Any) -> Iterator[None]:
    """Ends a new stream if its first response takes too long."""
    rpc.add_done_callback(note_thread)
    timer = threading.Timer(GREET_TIMEOUT, rpc.cancel)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Backoff:
    """Longer pauses each time, with jitter so that a fleet of clients does not return as one."""

    def __init__(self) -> None:
        self._pause = 0.0

    def next(self, longest: float = 0.25) -> float:
        self._pause = min(max(2 * self._pause, 0.002), longest)
        return self._pause * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._pause = 0.0
