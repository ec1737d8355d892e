"""One experiment as the ledger knows it: its arms, their counters and the evidence."""

from dataclasses import dataclass, field

import numpy as np

from upperhand.config import Experiment
from upperhand.ledger.counters.facets import BY_USER, MAIN, Facet, metric_code
from upperhand.ledger.counters.journal import COUNTERS, FacetSnapshot, Rows, Snapshot, Table, Tally
from upperhand.ledger.rules.events import AMOUNTS, CLICKS, RATINGS
from upperhand.policies import Counter, Evidence, Rules, Statistics
from upperhand.runtime import limits
from upperhand.store.catalog import ArmState, Place, Scale

_REWARD_TYPES = {"click": CLICKS, "amount": AMOUNTS, "rating": RATINGS}
FLOOR_TO_CONCLUDE = 0.1
_IMPORTED = slice(Counter.IMPORTED_PULLS, Counter.IMPORTED_REWARD_SQUARES + 1)


def scale_row(scale: Scale) -> tuple[int, float]:
    """What the judge needs to know of an experiment."""
    return _REWARD_TYPES[scale[0]], scale[2]


@dataclass(eq=False)
class Roster:
    """Arm number n is `arms[n - 1]`, and row n - 1 of `totals` and of `closed`.

    A free place has the empty name, until another arm takes it.
    """

    name: str
    number: int
    scale: Scale
    since: int = 0
    """The position in the journal at which it got its number."""
    arms: list[str] = field(default_factory=list)
    names: list[str | None] = field(default_factory=lambda: [None])
    """The arms by their numbers. Number 0 is no arm."""
    numbers: dict[str, int] = field(default_factory=dict)
    states: dict[int, ArmState] = field(default_factory=dict)
    retired: dict[int, int] = field(default_factory=dict)
    """When each arm was retired whose place is not yet free."""
    leaving: set[int] = field(default_factory=set)
    """Those, and the arms that were removed a moment ago. They do not count toward the limit."""
    tallies: Rows = field(default_factory=lambda: np.zeros(len(Tally)))
    evidence: Evidence = field(default_factory=Evidence)
    facets: dict[int, Facet] = field(default_factory=dict)
    snapshot_at: int = 0
    """The position in the journal that the snapshot read last had reached."""
    changed_at: int = 0
    """The position of the last entry of the journal that changed the arms' counters."""
    reviewed_at: int = -1
    """What `changed_at` was at the last review."""
    renamed: int = 0
    """Rises when a place is freed or taken again, so what was cached by row is no longer true."""
    edition: int = 0
    """Rises when anything changes but the numbers in the counters and the evidence."""

    def __post_init__(self) -> None:
        self.rules = Rules(
            low=self.scale[1], high=self.scale[2], silence_is_zero=self.scale[0] != "rating"
        )
        """Whoever knows the experiment's settings replaces these, with `configure`."""
        self.metric_rules: dict[int, Rules] = {}
        """By the metric's code."""
        self._counters = np.zeros((2, 0, len(Counter)))
        self._make_room()

    def _make_room(self) -> None:
        count = len(self.arms)
        if count > self._counters.shape[1]:
            self._counters = np.pad(self._counters, ((0, 0), (0, count + count // 2), (0, 0)))
        self.totals: Rows = self._counters[0, :count]
        self.closed: Rows = self._counters[1, :count]
        """The part of the totals that is from closed decisions and from imports."""
        for facet in self.facets.values():
            facet.make_room(count)

    def configure(self, experiment: Experiment) -> None:
        self.rules = rules_of(experiment)
        # A guardrail's test needs the whole record, which only `even` never drops.
        self.metric_rules = {
            metric_code(name): Rules("even", high=metric.high)
            for name, metric in experiment.metrics.items()
        }

    def facet(self, code: int) -> "Facet | Roster":
        if code == MAIN:
            return self
        if code not in self.facets:
            self.facets[code] = Facet(code, len(self.arms))
        return self.facets[code]

    def tally(self, which: Tally) -> int:
        return int(self.tallies[which])

    @property
    def outcomes(self) -> int:
        live = self.tally(Tally.OUTCOMES) + self.tally(Tally.UNPROMPTED)
        return live + int(self.totals[:, Counter.IMPORTED_PULLS].sum())

    def add_arms(self, names: list[str]) -> None:
        self.numbers.update(zip(names, range(len(self.arms) + 1, 1 << 31), strict=False))
        self.numbers.pop("", None)
        self.arms += names
        self.names += names
        self._make_room()
        self.edition += 1

    def place(self, arm: int) -> Place:
        return Place(self.states.get(arm, ArmState(0)), self.retired.get(arm, 0))

    def set_place(self, arm: int, name: str, place: Place) -> None:
        if (old := self.arms[arm - 1]) != name:
            if self.numbers.get(old) == arm:
                del self.numbers[old]
            self.arms[arm - 1] = self.names[arm] = name
            self.numbers.update({name: arm} if name else {})
            self.renamed += 1
        self.states.pop(arm, None)
        self.retired.pop(arm, None)
        self.leaving.discard(arm)
        if place.state & (ArmState.REMOVED | ArmState.RETIRED):
            self.leaving.add(arm)
        if place.state:
            self.states[arm] = place.state
        if place.retired_at:
            self.retired[arm] = place.retired_at
        self.edition += 1

    def clear(self, arms: list[int]) -> None:
        """Forgets all that was counted for the arms that had these numbers."""
        rows = [arm - 1 for arm in arms]
        for facet in map(self.facet, (MAIN, *self.facets)):
            facet.totals[rows] = facet.closed[rows] = 0
            facet.evidence.forget(rows)
        self.edition += 1

    @property
    def arms_in_use(self) -> int:
        return len(self.numbers) - len(self.leaving)

    @property
    def has_room(self) -> bool:
        return self.arms_in_use < limits.ARMS_IN_EXPERIMENT

    def lacks(self, arm: str) -> bool:
        """Also if it was retired unseen, since naming it brings it back."""
        return arm not in self.numbers or self.states.get(self.numbers[arm]) is ArmState.RETIRED

    def is_paused(self, arm: int) -> bool:
        return arm in self.states and ArmState.PAUSED in self.states[arm]

    def review(self, now: int) -> None:
        self.reviewed_at = self.changed_at
        if self.arms:
            self.evidence.review(self.rules, self.totals, now)
        if BY_USER in self.facets:
            self.facets[BY_USER].totals[:, _IMPORTED] = self.totals[:, _IMPORTED]
        for code, facet in self.facets.items():
            rules = self.rules if code == BY_USER else self.metric_rules.get(code % BY_USER)
            if rules and self.arms:
                facet.evidence.review(rules, facet.totals, now)

    def replace_evidence(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.edition += 1

    def snapshot(self, position: int, now: int) -> Snapshot:
        self.review(now)
        totals, closed = Table.of(COUNTERS, self.totals), Table.of(COUNTERS, self.closed)
        return Snapshot(position, totals, closed, self.evidence.to_bytes(), self.facet_snapshots())

    def facet_snapshots(self) -> dict[int, FacetSnapshot]:
        return {code: facet.snapshot() for code, facet in self.facets.items()}

    def restore(self, snapshot: Snapshot) -> None:
        for counters, table in (self.totals, snapshot.totals), (self.closed, snapshot.closed):
            rows = table.read(COUNTERS)
            counters[: len(rows)], counters[len(rows) :] = rows, 0
        self.facets = {}
        for code, stored in snapshot.facets.items():
            self.facets[code] = Facet(code, len(self.arms))
            self.facets[code].restore(stored)
        self.snapshot_at = self.changed_at = snapshot.position
        self.reviewed_at = snapshot.position
        self.replace_evidence(Evidence.from_bytes(snapshot.evidence))

    def statistics(self, experiment: Experiment, metric: str | None = None) -> Statistics:
        """Of the reward or a metric. They are views, which are good until `edition` changes.

        In a sticky experiment they count users. The exact counts of decisions are in `facet`.
        """
        code = MAIN if metric is None else metric_code(metric)
        facet = self.facet(code + BY_USER * bool(experiment.sticky))
        unit_reward = np.ones(len(self.arms))
        in_play = np.full(len(self.arms), experiment.arms is None)
        for arm in experiment.arms or ():
            if number := self.numbers.get(arm.name):
                unit_reward[number - 1], in_play[number - 1] = arm.unit_reward, True
        if self.states:  # Any state but this one alone takes an arm out of play.
            is_added = [state is ArmState.ADDED for state in self.states.values()]
            in_play[np.array(list(self.states)) - 1] = is_added
        return Statistics(facet.totals, facet.evidence, unit_reward, in_play)


def _floor_of(experiment: Experiment) -> float | None:
    """A policy alone shows a poor arm too seldom for it to be ruled out soon."""
    is_ending = experiment.floor is None and experiment.conclude_within
    return FLOOR_TO_CONCLUDE if is_ending else experiment.floor


def rules_of(experiment: Experiment) -> Rules:
    return Rules(
        policy=experiment.policy,
        low=experiment.low,
        high=experiment.high,
        silence_is_zero=experiment.reward_type != "rating",
        floor=_floor_of(experiment),
        half_life=experiment.half_life,
        history_weight=float(experiment.history_weight),
        pull_at_selection=experiment.count_on == "selection",
    )
