"""The fields that callers give, and their way into JSON."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat, TypedDict
from uuid import UUID

import msgspec

Name = str | int | UUID
Context = Mapping[str, str | float | bool | Sequence[str] | None]
Message = dict[str, Any]


class RankOptions(TypedDict, total=False):
    """Whom a choice is for, and what it is made from. `deadline` is in seconds."""

    user: Name | None
    context: Context | None
    arms: Iterable[Name] | None
    exclude: Iterable[Name] | None
    count: int | None
    deadline: float | None


class SelectOptions(RankOptions, total=False):
    """`fallback` is the arm or slate to show if the service gives none; else it is `default`."""

    id: Name | None
    default: Name | None
    fallback: Name | Sequence[Name] | None


class RewardOptions(TypedDict, total=False):
    """A reward on a slate needs its `position` or its `arm`."""

    metric: str | None
    position: int | None
    arm: Name | None
    reward_id: Name | None


class Report(NamedTuple):
    """A piece of feedback, and the route that takes it."""

    route: str
    message: Message
    is_repeatable: bool = True
    """A second copy would change nothing."""
    then: "Report | None" = None
    """It is sent only once the service has accepted this one."""


def message_of(options: Mapping[str, Any], known: Any, **fields: Any) -> Message:
    """Leaves out what is None. `known` is the TypedDict that the options must fit."""
    if unknown := options.keys() - known.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name in "arms", "exclude":
        if isinstance(options.get(name), str):
            raise TypeError(f"`{name}` takes a list of arms, not one string")
    return without_none(**fields, **options)


def without_none(**fields: Any) -> Message:
    return {name: value for name, value in fields.items() if value is not None}


def names_of(arms: Name | Iterable[Name]) -> tuple[str, ...]:
    is_one = isinstance(arms, str) or not isinstance(arms, Iterable)
    return (str(arms),) if is_one else tuple(map(str, arms))  # type: ignore[arg-type]


def finite(value: SupportsFloat | None) -> float | None:
    """JSON would spell NaN as null, which the service would count as a click."""
    if value is not None and not math.isfinite(value):
        raise ValueError(f"a reward must be a finite number, not {value}")
    return None if value is None else float(value)


def fallback_of(arms: Sequence[str], **fields: Any) -> Message:
    """It is a copy, so that the caller may go on to change its context."""
    shown = {"arm": arms[0], "slate": arms if len(arms) > 1 else None}
    copy: Message = decode(encode(without_none(**fields, **shown, time=time.time())))
    return copy


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's and pandas's numbers and arrays
        return value.tolist()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
decode = msgspec.json.Decoder(Message).decode
