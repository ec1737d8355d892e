"""The JSON messages on the topics and over HTTP. The schemas are generated from these types."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)] | int
User = Annotated[str, Meta(max_length=limits.NAME_LENGTH)] | int
Arms = Annotated[list[Name], Meta(max_length=limits.ARMS_IN_REQUEST)]
Propensity = Annotated[float, Meta(gt=0, le=1)]
RewardValue = Annotated[float, Meta(ge=-limits.REWARD, le=limits.REWARD)]
Position = Annotated[int, Meta(ge=1, le=limits.SLATE)]
Positions = Annotated[list[Position], Meta(max_length=limits.SLATE)]
Slate = Annotated[list[Name], Meta(min_length=1, max_length=limits.SLATE)]
Context = dict[str, str | int | float | bool | list[str | int] | None]


def _opt_in(field_type: Any) -> Meta:
    """Such a field may hold anything, until `inputs.features` finds its feature turned on."""
    return Meta(extra_json_schema=msgspec.json.schema(field_type | None))


OptInName = Annotated[Any, _opt_in(Name)]
OptInPosition = Annotated[Any, _opt_in(Position)]
OptInPositions = Annotated[Any, _opt_in(Positions)]
OptInSlate = Annotated[Any, _opt_in(Slate)]
OptInContext = Annotated[Any, _opt_in(Context)]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def check_name(text: str, what: str) -> None:
    """For a name that comes from the command line, and so through no decoder."""
    if not 0 < len(text) <= limits.NAME_LENGTH or text.encode(errors="replace").decode() != text:
        raise BadInput(f"{what} is 1 to {limits.NAME_LENGTH} characters of UTF-8")


def to_time(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND


def to_milliseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MILLISECOND


class Request(Struct, omit_defaults=True, gc=False):
    """Asks for an arm. `id` is fresh for each decision; `arms` and `exclude` narrow the choice.

    `context`, `default` and `count` are read only in an experiment that has `context`,
    `baseline = "request"` and `slate`.
    """

    experiment: Name
    id: Name
    user: User | None = None
    arms: Arms | None = None
    exclude: Arms | None = None
    context: OptInContext = None
    default: OptInName = None
    count: OptInPosition = None


class Place(Struct, omit_defaults=True, gc=False):
    """One position of a slate, and the chance that this arm had of being drawn for it."""

    arm: str
    propensity: float
    affinity: float | None = None


class Selection(Struct, omit_defaults=True, gc=False):
    """The arm to show, and the true probability with which it was drawn.

    With no arm to offer, `arm` and `propensity` are null and `reason` says why. `model` is the
    version that personalised the choice, and `affinity` its estimate of this user's taste for the
    arm, where 1 is average. `eligible` is the number of arms that could have been drawn.
    `sticky` marks an arm that the user kept. `suggested` is what the policy would have shown in
    place of the baseline. Where rewards are by user, `requested` is when the request reached Kafka,
    if that was before `time`. In a `slate`, `arm` and `propensity` repeat the first place. `arms`,
    `exclude` and `context` stand on the topic for a request over HTTP, which Kafka does not have.
    With `http.origins` set, `ticket` lets a web page report the impression and the click.
    """

    experiment: str
    id: str
    arm: str | None
    propensity: float | None
    policy: str
    time: datetime
    user: str | None = None
    model: int | None = None
    holdout: bool = False
    eligible: int | None = None
    affinity: float | None = None
    reason: str | None = None
    arms: list[str] | None = None
    exclude: list[str] | None = None
    context: Context | None = None
    sticky: bool = False
    suggested: str | None = None
    slate: list[Place] | None = None
    requested: datetime | None = None
    ticket: str | None = None


class Impression(Struct, omit_defaults=True, gc=False):
    """Says that a decision was shown. One that names its `arm` or `slate` needs no request.

    `positions` are the places of a slate that were shown, counted from 1. Absent means all.
    """

    experiment: Name
    id: Name
    arm: Name | None = None
    user: User | None = None
    propensity: Propensity | None = None
    context: OptInContext = None
    positions: OptInPositions = None
    slate: OptInSlate = None


class Reward(Struct, omit_defaults=True, gc=False):
    """What a decision earned. For clicks `reward` is optional and defaults to 1.

    In a rating experiment, `user`, `arm` and `reward` with no `id` are a rating with no decision.
    With `rewards_by = "user"`, a `user` may stand in place of the `id`. A reward with a `metric`
    counts toward that metric alone. In a slate, a reward names its `position` or its `arm`.
    """

    experiment: Name
    id: Name | None = None
    reward: RewardValue | None = None
    reward_id: Name | None = None
    user: User | None = None
    arm: Name | None = None
    metric: OptInName = None
    position: OptInPosition = None


Message = Request | Impression | Reward
MESSAGE_TYPES: dict[str, type[Message]] = {
    "request": Request,
    "impression": Impression,
    "reward": Reward,
}


class Fallback(Impression, kw_only=True):
    """Says that a caller had no answer to a request, and used this `arm` or `slate` instead.

    It counts as an impression if it was `shown`, or if the experiment counts on selection. `age`
    is the seconds since the request; a fallback that is older than the window is ignored.
    """

    age: Annotated[float, Meta(ge=0)]
    shown: bool = False


class PageEvent(Struct, omit_defaults=True, gc=False):
    """What a web page reports with a selection's `ticket`. A slate's click needs a `position`."""

    ticket: str
    event: Literal["impression", "click"]
    position: Position | None = None


PageEvents = Annotated[list[PageEvent], Meta(max_length=limits.TRACK_EVENTS)]


class Outcome(Struct, omit_defaults=True, gc=False):
    """A closed pull, identified by `experiment`, `id`, `time` and, in a slate, `position`.

    `reward` is null for a rating that never came. `policy` is absent when the arm was chosen
    elsewhere; `selected` then names the arm that was selected, if there was one. `eligible` is
    the number of arms that could have been drawn, and `arms` and `exclude` are the request's.
    `unprompted` marks a rating with no decision. A metric that `metrics` lacks was 0.
    """

    experiment: str
    id: str
    arm: str
    reward: float | None
    time: datetime
    user: str | None = None
    propensity: float | None = None
    policy: str | None = None
    model: int | None = None
    holdout: bool = False
    eligible: int | None = None
    affinity: float | None = None
    arms: list[str] | None = None
    exclude: list[str] | None = None
    selected: str | None = None
    imported: bool = False
    unprompted: bool = False
    context: Context | None = None
    sticky: bool = False
    suggested: str | None = None
    metrics: dict[str, float] | None = None
    position: int | None = None


class RankRequest(Struct, omit_defaults=True, gc=False):
    """Asks for the best arms. `count` defaults to 10, or to all of `arms` if those are listed."""

    experiment: Name
    user: User | None = None
    arms: Arms | None = None
    exclude: Arms | None = None
    count: Annotated[int, Meta(ge=1, le=limits.ARMS_IN_REQUEST)] | None = None
    context: OptInContext = None


class ScoredArm(Struct, gc=False):
    """An arm, and the reward that it is expected to earn."""

    arm: str
    score: float


class Ranking(Struct):
    """Arms by expected reward, best first.

    `model` is the version that scored them, or null if the arms' means did. `known_user` says
    whether that model has learned this user's tastes.
    """

    arms: list[ScoredArm]
    model: int | None
    known_user: bool


class Rejected(Struct, omit_defaults=True, gc=False):
    """A message that could not be used. `truncated` marks a payload that was cut to fit."""

    reason: str
    topic: str
    partition: int
    offset: int
    payload_base64: str
    truncated: bool = False
