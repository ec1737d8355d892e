"""Why a message cannot be used. Kafka's input and HTTP's go through the same checks."""

import re
from collections.abc import Mapping
from typing import Literal, TypeVar

import msgspec
import numpy as np

from upperhand.config import Experiment
from upperhand.messages import Reward
from upperhand.runtime import limits

T = TypeVar("T")

Cause = Literal["malformed", "too_large", "unknown_experiment", "unknown_arm", "bad_reward"]
# Anything shorter is within every limit on size and nesting.
SURELY_SMALL = 2 * limits.NESTING
DECODING_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)

_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_DEPTH = np.zeros(256, np.int8)
_DEPTH[list(b"[{")], _DEPTH[list(b"]}")] = 1, -1


class Unusable(Exception):
    """A message cannot be used. `place` is its index, where a list of messages was checked."""

    def __init__(self, cause: Cause, reason: str, place: int = 0) -> None:
        super().__init__(reason[:1000])
        self.cause, self.place = cause, place


def check_shape(value: bytes, most_bytes: int = limits.MESSAGE_BYTES) -> None:
    if len(value) > most_bytes:
        raise Unusable("too_large", f"the message is larger than {most_bytes} bytes")
    if value.count(b"[") + value.count(b"{") > limits.NESTING:
        bare = np.frombuffer(_STRINGS.sub(b"", value), np.uint8)
        if _DEPTH[bare].cumsum(dtype=np.int32).max(initial=0) > limits.NESTING:
            raise Unusable("too_large", f"the message is nested deeper than {limits.NESTING}")


def decode_one(decoder: msgspec.json.Decoder[T], value: bytes | None) -> T:
    if not value:
        raise Unusable("malformed", "the message is empty, or its batch is too large or unreadable")
    if len(value) > SURELY_SMALL:
        check_shape(value)
    try:
        return decoder.decode(value)
    except DECODING_ERRORS as error:
        raise Unusable("malformed", str(error)) from None


def known(experiments: Mapping[str, T], name: str | int) -> T:
    try:
        return experiments[str(name)]
    except KeyError:
        raise Unusable("unknown_experiment", f"unknown experiment {name!r}") from None


def reward_value(reward: Reward, experiment: Experiment) -> float:
    kind = experiment.reward_type
    if reward.id is None:
        if kind != "rating":
            raise Unusable("malformed", "Object missing required field `id`")
        if reward.user in (None, "") or reward.arm is None:
            raise Unusable("malformed", "a rating needs either `id`, or `user` and `arm`")
    if reward.reward is None:
        if kind != "click":
            raise Unusable("bad_reward", f"missing field `reward`, which each {kind} needs")
        return 1.0
    if kind != "click" and reward.reward < experiment.low:
        raise Unusable("bad_reward", f"`reward` {reward.reward:g} is below min {experiment.low:g}")
    if kind == "rating" and reward.reward > experiment.high:
        raise Unusable("bad_reward", f"`reward` {reward.reward:g} is above max {experiment.high:g}")
    return reward.reward
