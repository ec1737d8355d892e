"""The types of value that settings have."""

import re
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
)
from pydantic_settings import NoDecode

from upperhand.runtime import limits

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: object) -> float:
    """Seconds, from a number and a unit such as "10m"."""
    match = re.fullmatch(r"\s*(\d{1,10}(?:\.\d{1,9})?)\s*([smhd])\s*", str(text))
    if not match or float(match[1]) == 0:
        raise ValueError('expected a positive number and s, m, h or d, such as "10m"')
    return float(match[1]) * _UNITS[match[2]]


def format_duration(seconds: float) -> str:
    """As `parse_duration` reads it."""
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"


class Address(NamedTuple):
    """A parsed `HOST:PORT`."""

    host: str
    port: int


def parse_address(text: str) -> Address:
    match = re.fullmatch(r"\[([0-9a-fA-F:.]+)\]:(\d{1,5})|([\w.-]+):(\d{1,5})", text)
    if not match or int(match[2] or match[4]) > 65535:
        raise ValueError('expected HOST:PORT, such as "127.0.0.1:9092"')
    return Address(match[1] or match[3], int(match[2] or match[4]))


def _checked_address(text: str) -> str:
    parse_address(text)
    return text


def _as_origin(text: str) -> str:
    """As a browser spells it: in lower case, and without the scheme's usual port."""
    if re.fullmatch(r"[\w+.-]+://[^/?#@*]+/?", text):
        with suppress(ValueError):
            return str(AnyUrl(text)).removesuffix("/")
    raise ValueError('expected an origin with no path and no *, such as "https://shop.example"')


def _as_list(value: object) -> object:
    """An environment variable holds a list as `a,b` or as `["a", "b"]`."""
    return re.findall(r"[^\s,\"]+", value.strip("[]")) if isinstance(value, str) else value


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    Field(le=36500 * 86400),
]
HostPort = Annotated[str, AfterValidator(_checked_address)]
HostPorts = Annotated[list[HostPort], NoDecode, BeforeValidator(_as_list)]
Origin = Annotated[str, AfterValidator(_as_origin)]
Origins = Annotated[list[Origin], NoDecode, BeforeValidator(_as_list)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Bound = Annotated[float, Field(ge=-limits.REWARD, le=limits.REWARD)]
FieldPath = Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+){0,15}$")]


class Section(BaseModel):
    """A table of the file. It refuses unknown keys, and its errors never quote a value."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )
