"""Between Python's values and the API's messages.

The protobuf descriptors drive both ways: a field `x_ms` is `x` here, and an enum value `STATE_DEAD` is "dead".
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from . import types
from .errors import InvalidArgumentError
from .types import EPOCH, Duration

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_MILLISECOND = timedelta(milliseconds=1)
# Every other field in milliseconds is a duration.
_INSTANTS = {
    *("at", "deadline", "tick", "anchor", "not_before", "until", "due_before"),
    *("last_failed", "last_success", "ended", "previous_secret_until"),
}
_DATACLASSES = {cls.__name__: cls for cls in (types.Timer, types.QueueStats, types.ShardStats, types.NodeStats)}


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def millis(duration: Duration) -> int:
    """Rounds away from zero: up so that nothing is early, and down so that a negative period is still refused."""
    if type(duration) is int:
        return duration * 1000
    if not isinstance(duration, timedelta | float | int):
        raise TypeError(f"{duration!r} is neither a timedelta nor a number of seconds")
    ms = round(seconds(duration) * 1000, 4)  # 1.1 s is not to become 1101 ms
    return math.ceil(ms) if ms > 0 else math.floor(ms)


def unix_millis(instant: datetime) -> int:
    if not isinstance(instant, datetime):
        raise TypeError(f"{instant!r} is not a datetime")
    if instant.utcoffset() is None:
        raise ValueError(f"{instant} has no time zone; give it a tzinfo, or call its astimezone()")
    return -((EPOCH - instant) // _MILLISECOND) or 1  # rounded up; zero would mean "not set"


def instant(ms: int) -> datetime:
    return EPOCH + ms * _MILLISECOND


def enum_names(enum: Any) -> dict[int, Any]:
    prefix = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", enum.name) + "_"
    return {value.number: value.name[len(prefix) :].lower() for value in enum.values if value.number}


def _is_map(field: FieldDescriptor) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _encoder(field: FieldDescriptor) -> Callable[[Any], Any] | None:
    if field.name.endswith("_ms"):
        return unix_millis if field.name[:-3] in _INSTANTS else millis
    if field.type == field.TYPE_BYTES:
        return lambda value: value.encode() if isinstance(value, str) else bytes(memoryview(value))
    if field.enum_type is not None:
        numbers = {name: number for number, name in enum_names(field.enum_type).items()}

        def number(name: str) -> int:
            if name not in numbers:
                raise ValueError(f"{name!r} is not one of {', '.join(numbers)}")
            return numbers[name]

        return number
    if field.message_type is not None and not _is_map(field):
        return functools.partial(_fields, field.message_type)
    return None


@functools.cache
def _encoders(message: Descriptor) -> dict[str, tuple[str, Callable[[Any], Any] | None]]:
    return {field.name.removesuffix("_ms"): (field.name, _encoder(field)) for field in message.fields}


def _fields(message: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    encoders, fields = _encoders(message), {}
    for name, value in values.items():
        if name not in encoders:
            raise InvalidArgumentError(f"there is no argument {name!r}")
        if value is not None:
            field, encode = encoders[name]
            try:
                fields[field] = encode(value) if encode else value
            except (TypeError, ValueError, OverflowError) as error:
                raise InvalidArgumentError(f"{name}: {error}") from None
    return fields


def to_message(cls: type[M], values: Mapping[str, Any]) -> M:
    """Refuses only what cannot be encoded. The rest is the server's to judge."""
    fields = _fields(cls.DESCRIPTOR, values)
    try:
        return cls(**fields)
    except (TypeError, ValueError, AttributeError):
        for name, value in fields.items():  # protobuf does not say which it was
            try:
                cls(**{name: value})
            except (TypeError, ValueError, AttributeError) as error:
                raise InvalidArgumentError(f"{name.removesuffix('_ms')}: {error}") from None
        raise


def _decoder(field: FieldDescriptor) -> Callable[[Any], Any]:
    if field.name.endswith("_ms"):
        if field.name[:-3] in _INSTANTS:
            return lambda ms: instant(ms) if ms else None
        return _MILLISECOND.__mul__
    if field.enum_type is not None:
        return enum_names(field.enum_type).get
    if _is_map(field):
        return dict
    if field.message_type is None:
        return lambda value: value if isinstance(value, str | bytes | int | float) else list(value)
    if cls := _DATACLASSES.get(field.message_type.name):
        return lambda messages: [to_dataclass(cls, message) for message in messages]
    return to_dict


@functools.cache
def _decoders(message: Any) -> dict[str, tuple[str, Callable[[Any], Any]]]:
    return {field.name: (field.name.removesuffix("_ms"), _decoder(field)) for field in message.fields}


def to_dict(message: Message) -> Any:
    """Returns the fields that are set."""
    decoders = _decoders(message.DESCRIPTOR)
    return {decoders[field.name][0]: decoders[field.name][1](value) for field, value in message.ListFields()}


@functools.cache
def _names(cls: Any) -> frozenset[str]:
    return frozenset(field.name for field in dataclasses.fields(cls))


def to_dataclass(cls: type[T], message: Message, **more: object) -> T:
    decoders, wanted = _decoders(message.DESCRIPTOR), _names(cls)  # type: ignore[arg-type]
    fields = {name: decode(getattr(message, field)) for field, (name, decode) in decoders.items() if name in wanted}
    return cls(**fields, **more)
