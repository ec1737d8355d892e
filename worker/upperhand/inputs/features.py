"""Reads the fields of a message whose meaning depends on its experiment's settings.

A feature's fields are read only where it is turned on, since programs that were written before it
may send a field of that name with anything in it.
"""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from upperhand.config import Experiment, Metric
from upperhand.inputs.checks import Unusable
from upperhand.messages import (
    Context,
    Impression,
    Message,
    Name,
    Position,
    Positions,
    Request,
    Reward,
    Slate,
)
from upperhand.runtime import limits
from upperhand.runtime.user_keys import NO_USER_NAMES

_SCALARS = frozenset({str, int, float, bool, type(None)})
_OF_REQUESTS = attrgetter("context", "default", "count")
_OF_IMPRESSIONS = attrgetter("context", "positions", "slate")
_encode = msgspec.json.Encoder().encode


def need_reading(
    requests: list[Request], impressions: list[Impression], experiments: Iterable[Experiment]
) -> bool:
    """False if `read_features` would do nothing to any of them."""
    fields = list(chain(map(_OF_REQUESTS, requests), map(_OF_IMPRESSIONS, impressions)))
    if fields.count((None, None, None)) < len(fields):
        return True
    return any(e.slate or e.baseline == "request" for e in experiments)


def read_features(message: Message, experiment: Experiment, is_answered: bool = False) -> None:
    """Afterwards each such field is None or of its type. Raises `Unusable`.

    A request that `is_answered` already needs no `default`.
    """
    if isinstance(message, Reward):
        _read_reward(message, experiment)
        return
    if message.context is not None:
        message.context = read_context(message.context, experiment.context)
    if isinstance(message, Impression):
        _read_impression(message, experiment)
        return
    message.count = _read(message.count, Position, "count") if experiment.slate else None
    if experiment.baseline != "request" or is_answered:
        message.default = None
    elif (default := _read(message.default, Name, "default")) is None:
        raise Unusable("malformed", 'missing field `default`, which baseline = "request" needs')
    else:
        message.default = str(default)


def _read_impression(impression: Impression, experiment: Experiment) -> None:
    if not experiment.slate:
        impression.positions = impression.slate = None
        return
    impression.positions = _read(impression.positions, Positions, "positions")
    if impression.slate is None and max(impression.positions or [1]) > 1:
        impression.arm = None  # One arm cannot fill these positions, so they are the selection's.
    arms = _read(impression.slate, Slate, "slate") or [impression.arm]
    if arms != [None]:
        impression.slate = list(map(str, arms))
        impression.arm = impression.slate[0]
        if len(set(impression.slate)) < len(arms):
            raise Unusable("malformed", "`slate` names an arm twice")
        if len(arms) > experiment.slate:
            raise Unusable("too_large", f"`slate` has more than {experiment.slate} arms")


def _read_reward(reward: Reward, experiment: Experiment) -> None:
    metric = _read(reward.metric, Name, "metric") if experiment.metrics else None
    reward.metric = None if metric is None else str(metric)
    if reward.metric is not None and reward.metric not in experiment.metrics:
        known = ", ".join(experiment.metrics)
        raise Unusable(
            "bad_reward", f"unknown metric {reward.metric!r}; the experiment has {known}"
        )
    reward.position = _read(reward.position, Position, "position") if experiment.slate else None
    if experiment.slate and reward.position is None and reward.arm is None:
        raise Unusable("malformed", "a reward for a slate needs `position` or `arm`")
    if reward.id is None:
        _check_user(reward, experiment)
    scale = experiment if reward.metric is None else experiment.metrics[reward.metric]
    reward.reward = _value(reward.reward, scale)


def _check_user(reward: Reward, experiment: Experiment) -> None:
    """Of a reward with no `id`."""
    has_user = reward.user is not None and reward.user not in NO_USER_NAMES
    if experiment.rewards_by == "user":
        if not has_user:
            raise Unusable("malformed", "a reward needs either `id` or `user`")
    elif experiment.reward_type != "rating" or reward.metric is not None:
        raise Unusable("malformed", "Object missing required field `id`")
    elif not has_user or reward.arm is None:
        raise Unusable("malformed", "a rating needs either `id`, or `user` and `arm`")


def _value(value: float | None, scale: Experiment | Metric) -> float:
    reward_type = scale.reward_type
    if value is None:
        if reward_type != "click":
            raise Unusable("bad_reward", f"missing field `reward`, which each {reward_type} needs")
        return 1.0
    if reward_type == "rating" and value < scale.low:
        raise Unusable("bad_reward", f"`reward` {value:g} is below min {scale.low:g}")
    if reward_type == "rating" and value > scale.high:
        raise Unusable("bad_reward", f"`reward` {value:g} is above max {scale.high:g}")
    return value


def read_context(value: Any, wanted: bool | list[str]) -> Context | None:
    """With only the `wanted` keys. Raises `Unusable`."""
    if not wanted or value is None:
        return None
    if wanted is not True and type(value) is dict:
        value = {key: value[key] for key in wanted if key in value}
    # Converting costs more than twice what the model does, and most contexts need none.
    is_plain = type(value) is dict and _SCALARS.issuperset(map(type, value.values()))
    context: Context = value if is_plain else _read(value, Context, "context", strict=True)
    if len(context) > limits.CONTEXT_KEYS:
        raise Unusable("too_large", f"`context` has more than {limits.CONTEXT_KEYS} keys")
    if len(_encode(context)) > limits.CONTEXT_BYTES:
        raise Unusable("too_large", f"`context` is larger than {limits.CONTEXT_BYTES} bytes")
    return context or None


def _read(value: Any, field_type: Any, field: str, strict: bool = False) -> Any:
    try:
        return None if value is None else msgspec.convert(value, field_type, strict=strict)
    except msgspec.ValidationError as error:
        raise Unusable("malformed", f"`{field}`: {error}") from None
