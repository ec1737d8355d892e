"""When messages last named each experiment and arm, by which idle ones are found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.experiments.served import ServedExperiment

REQUESTED = "requested"
"""The experiment had a request or an impression."""
ALL_OFFERED = "all"
"""It had a request that lists no arms, and so offers them all."""
_LONGEST_DELAY = 60.0


def noting_delay(seconds: float | None) -> int:
    """For a rule with this period, how many ms may pass before Redis hears of a message."""
    return round(1000 * min((seconds or 0) / 20, _LONGEST_DELAY))


@dataclass(slots=True)
class _Unnoted:
    """What one experiment has seen that Redis has not been told."""

    due: int
    arms: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)


class Activity:
    """Gathers what this selector sees, and tells Redis as seldom as the rules allow."""

    def __init__(self) -> None:
        self._unnoted: dict[ServedExperiment, _Unnoted] = {}

    def add(
        self, experiment: ServedExperiment, now: int, word: str = "", arms: Iterable[str] = ()
    ) -> None:
        if not (own := self._unnoted.get(experiment)):
            settings = experiment.settings
            shortest = min(settings.retire_after, settings.archive_after or settings.retire_after)
            own = self._unnoted[experiment] = _Unnoted(now + noting_delay(shortest))
        own.arms.update(arms)
        own.words.update([word] if word else ())

    async def note(self, mirror: Mirror, now: int) -> None:
        for experiment in [e for e, own in self._unnoted.items() if own.due <= now]:
            own, roster = self._unnoted.pop(experiment), experiment.roster
            members: list[int | str] = [
                *own.words,
                *filter(None, map(roster.numbers.get, own.arms)),
            ]
            note = partial(mirror.catalog.note_seen, roster, members, now)
            await mirror.store.patiently(note, "activity")
