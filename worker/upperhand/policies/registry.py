"""The policies by name. A new one is a module in this package and a line in `POLICIES`."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from upperhand.policies.inputs import Curves, Floats, Ints, Rules, Statistics

if TYPE_CHECKING:
    from upperhand.policies.menus import Menus


class PolicyModule(Protocol):
    """What a policy's module defines. The floor and the holdout are not its concern."""

    def shares(
        self, rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
    ) -> tuple[Ints, Floats]:
        """How to split the next decisions if all arms in play are eligible: arms and weights."""

    def pick(
        self,
        rules: Rules,
        statistics: Statistics,
        menus: "Menus",
        crowd: float,
        rng: np.random.Generator,
    ) -> None:
        """Settles each open request in turn, with `menus.candidates` and `menus.settle`."""

    def scores(
        self,
        rules: Rules,
        statistics: Statistics,
        arms: Ints,
        decisions: float,
        bias: Floats,
        rng: np.random.Generator,
    ) -> Curves | Floats:
        """What slates are filled by: curves, or equally likely rows of a score for each arm.

        Only the scores of `arms` are read.
        """


@dataclass(frozen=True)
class Policy:
    """A registered policy, whose module is imported when it is first used."""

    module_name: str
    floor: float = 0.0
    """The floor of an experiment that sets none."""
    personal: bool = False
    """Whether it uses the model's affinities."""
    watchful: bool = False
    """Whether a review plans probes for it, and drops the record of an arm that has changed."""

    @cached_property
    def module(self) -> PolicyModule:
        return cast(PolicyModule, import_module(f"{__package__}.{self.module_name}"))


POLICIES = {
    "ucb": Policy("ucb", floor=0.001, personal=True, watchful=True),
    "ucb1": Policy("ucb1"),
    "thompson": Policy("thompson", floor=0.001),
    "even": Policy("even"),
}
