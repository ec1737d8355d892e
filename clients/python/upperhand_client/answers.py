"""What `select` and `rank` return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

FALLBACK = "fallback"
# With any other reason the service opens no decision, so feedback would only be unmatched.
_RECORDED = None, "unavailable", FALLBACK


@dataclass(frozen=True, slots=True)
class Decision:
    """What to show. Pass it back to the client to report its impression and rewards.

    It survives `pickle`, and JSON through `dataclasses.asdict`. Where only the id was kept,
    `Decision(experiment, id)` stands for it.
    """

    experiment: str
    id: str
    arm: str | None = None
    slate: Sequence[str] = ()
    """Every arm to show, best position first. Without a slate it holds `arm` alone."""
    reason: str | None = None
    """The selection's `reason`, or "fallback" if the service gave no selection."""
    ticket: str | None = field(default=None, repr=False)
    selection: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """The service's whole answer, with `propensity`, `holdout`, `suggested` and the rest."""
    error: str | None = None
    """Why the service gave no selection."""
    fallback: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """What the client tells the service in that case."""

    @property
    def is_recorded(self) -> bool:
        return self.reason in _RECORDED


class ScoredArm(NamedTuple):
    """An arm and its expected reward."""

    arm: str
    score: float


class Ranking(NamedTuple):
    """Arms, best first, the model that scored them if one did, and whether it knew the user."""

    arms: list[ScoredArm]
    model: int | None
    known_user: bool
